// Reads handwritten digits with a convolutional network. It needs `hpcc-dl datasets spray mnist`.
IMPORT model, Datasets FROM DeepLearning.ECL;

INTEGER epochs := 8 : STORED('epochs');
shape := [28, 28, 1];

trained := model.fit(model.cnn([32, 64]), Datasets.mnist.LoadTrainData(shape), epochs := epochs);

OUTPUT(trained.layers, NAMED('layers'));
OUTPUT(trained.history, NAMED('history'));
OUTPUT(model.evaluate(trained, Datasets.mnist.LoadTestData(shape)), NAMED('evaluation'));
