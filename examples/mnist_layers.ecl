// Builds a network layer by layer, and saves it. It needs `hpcc-dl datasets spray mnist`.
IMPORT model, Datasets FROM DeepLearning.ECL;

INTEGER epochs := 5 : STORED('epochs');

hidden := model.add.dense(model.init(), 'relu', 256, [784]);
thinned := model.add.dropout(hidden, 0.1);
network := model.add.dense(thinned, 'softmax', 10);
OUTPUT(model.summary(network), NAMED('layers'));

trained := model.fit(network, Datasets.mnist.LoadTrainData(), epochs := epochs);
OUTPUT(model.evaluate(trained, Datasets.mnist.LoadTestData()), NAMED('evaluation'));

// A later workunit gets it back with model.load('~models::digits').
model.save(trained, '~models::digits');
