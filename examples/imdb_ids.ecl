// Tells good film reviews from bad ones, given as word ids.
// It needs `hpcc-dl datasets spray imdb`.
IMPORT model, Datasets FROM DeepLearning.ECL;

// With no hidden layers, this is a linear model on the mean of the words' embeddings.
trained := model.fit(model.mlp([]), Datasets.imdb.LoadTrainData());
OUTPUT(model.evaluate(trained, Datasets.imdb.LoadTestData()), NAMED('evaluation'));
