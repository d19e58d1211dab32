// Trains the live model further on newer customers, and sets the two side by side on a month that neither has seen.
IMPORT model, Datasets FROM DeepLearning.ECL;
IMPORT $.customers;

prepared(UNSIGNED month) := Datasets.fromRecords(customers.labelled(month), 'churned', exclude := 'id');

live := model.load('~retention::live');
candidate := model.fit(model.init(), prepared(7), startFrom := live, threshold := live.threshold);

OUTPUT(model.compare(live, candidate, prepared(8)), NAMED('comparison'));
OUTPUT(model.report(candidate, prepared(8)), NAMED('report__html'));
model.save(candidate, '~retention::candidate');
