// Searches for the best settings of a multi-layer perceptron on Fashion-MNIST, and then measures
// the winner on rows that the search never saw.
// It needs `hpcc-dl datasets spray fashionmnist`.
IMPORT model, tune, Datasets FROM DeepLearning.ECL;

INTEGER epochs := 20 : STORED('epochs');

space := tune.choice('hidden', ['256', '512', '512, 256']) +
         tune.choice('activation', ['relu', 'gelu']) +
         tune.between('dropout', 0, 0.4) +
         tune.between('learningRate', 0.0003, 0.01, logarithmic := TRUE) +
         tune.choice('batchSize', ['64', '128', '256']);
best := tune.search(space, Datasets.fashion_mnist.LoadTrainData(), trials := 20, epochs := epochs,
                    monitor := 'accuracy');

OUTPUT(best.leaderboard, NAMED('leaderboard'));
OUTPUT(model.evaluate(best, Datasets.fashion_mnist.LoadTestData()), NAMED('evaluation'));
