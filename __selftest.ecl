IMPORT $.ECL.Datasets;
IMPORT $.ECL.model;

points := DATASET(400, TRANSFORM({REAL x, REAL y, BOOLEAN isAbove},
                                 SELF.x := COUNTER % 20,
                                 SELF.y := COUNTER DIV 20 + 0.5,
                                 SELF.isAbove := SELF.y > SELF.x));
prepared := Datasets.fromRecords(points, 'isAbove');
trained := model.fit(model.mlp([16]), prepared, epochs := 20, batchSize := 32, learningRate := 0.02);
accuracy := model.evaluate(trained, prepared).accuracy;

/** What `ecl bundle selftest DeepLearning` runs: it trains a tiny model on this node. */
EXPORT __selftest := IF(accuracy > 0.9,
                        OUTPUT('DeepLearning trained a model on ' + trained.device + '. Accuracy: ' + ROUND(accuracy, 3)),
                        FAIL('DeepLearning: expected an accuracy above 0.9, reached ' + accuracy + '.'));
