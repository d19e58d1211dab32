// Tells good film reviews from bad ones, given as they were written.
// It needs `hpcc-dl datasets spray imdb`.
IMPORT model, Datasets FROM DeepLearning.ECL;

// With no hidden layers, this is a linear model on the mean of the words' embeddings.
trained := model.fit(model.mlp([]), Datasets.imdb_text.LoadTrainData());
OUTPUT(model.evaluate(trained, Datasets.imdb_text.LoadTestData()), NAMED('evaluation'));
