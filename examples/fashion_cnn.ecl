// Classifies pictures of clothes with a convolutional network.
// It needs `hpcc-dl datasets spray fashionmnist`.
IMPORT model, Datasets FROM DeepLearning.ECL;

INTEGER epochs := 12 : STORED('epochs');

network := model.cnn([32, 64], shape := [28, 28, 1]);
trained := model.fit(network, Datasets.fashion_mnist.LoadTrainData(), epochs := epochs, learningRate := 0.002);
OUTPUT(model.evaluate(trained, Datasets.fashion_mnist.LoadTestData()), NAMED('evaluation'));
