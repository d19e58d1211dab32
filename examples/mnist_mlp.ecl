// Reads handwritten digits with a multi-layer perceptron.
// It needs `hpcc-dl datasets spray mnist`. Run as a standalone program, it takes the files' paths.
IMPORT model, Datasets FROM DeepLearning.ECL;

STRING trainFile := '~mnist::train' : STORED('trainFile');
STRING testFile := '~mnist::test' : STORED('testFile');
INTEGER epochs := 20 : STORED('epochs');
INTEGER seed := 0 : STORED('seed');

training := Datasets.mnist.read(trainFile);
testing := Datasets.mnist.read(testFile);

network := model.mlp([512, 512], ['relu', 'softmax'], [784, 10]);
trained := model.fit(network, Datasets.mnist.makeNumpy(training),
                     epochs := epochs, batchSize := 128, seed := seed);

OUTPUT(trained.performanceMetrics, NAMED('training'));
OUTPUT(model.test(trained, Datasets.mnist.makeNumpy(testing)), NAMED('test'));
OUTPUT(model.predict(trained, CHOOSEN(testing, 10)), NAMED('predictions'));
