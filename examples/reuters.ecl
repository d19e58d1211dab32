// Classifies news wires by topic, of which there are 46.
// It needs `hpcc-dl datasets spray reuters`.
IMPORT model, Datasets FROM DeepLearning.ECL;

// With no hidden layers, this is a linear model on the mean of the words' embeddings.
trained := model.fit(model.mlp([]), Datasets.reuters.LoadTrainData());
OUTPUT(model.evaluate(trained, Datasets.reuters.LoadTestData()), NAMED('evaluation'));
