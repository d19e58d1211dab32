// Predicts a number, the price of a house. It needs `hpcc-dl datasets spray bostonhousing`.
IMPORT model, Datasets FROM DeepLearning.ECL;

housing := Datasets.boston_housing;

trained := model.fit(model.mlp([64, 32]), Datasets.fromRecords(housing.trainRecords, 'price', exclude := 'b'));
OUTPUT(model.evaluate(trained, housing.LoadTestData()), NAMED('evaluation'));
OUTPUT(model.score(trained, housing.testRecords), {price, value}, NAMED('scored'));
