// Trains a candidate, and gives a reviewer its report. docs/review.md tells the whole story.
IMPORT model, Datasets FROM DeepLearning.ECL;
IMPORT $.customers;

prepared(UNSIGNED month) := Datasets.fromRecords(customers.labelled(month), 'churned', exclude := 'id');

trained := model.fit(model.init(), prepared(1));
// A needless offer costs 10, and a customer who leaves without one costs 40.
cheapest := model.bestThreshold(trained, prepared(2), falsePositiveCost := 10, falseNegativeCost := 40);
candidate := model.withThreshold(trained, cheapest.threshold);

OUTPUT(model.report(candidate, prepared(3)), NAMED('report__html'));
model.save(candidate, '~retention::candidate');
