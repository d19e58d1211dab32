// Classifies pictures of clothes with a multi-layer perceptron.
// It needs `hpcc-dl datasets spray fashionmnist`.
IMPORT model, Datasets FROM DeepLearning.ECL;

INTEGER epochs := 20 : STORED('epochs');

trained := model.fit(model.mlp([512, 512]), Datasets.fashion_mnist.LoadTrainData(), epochs := epochs);
OUTPUT(model.evaluate(trained, Datasets.fashion_mnist.LoadTestData()), NAMED('evaluation'));
