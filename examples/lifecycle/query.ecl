// A Roxie query that scores a request's customers with whichever model is live.
IMPORT model FROM DeepLearning.ECL;
IMPORT $.customers;

asked := DATASET([], customers.layout) : STORED('customers', FEW);
live := model.serve('~retention::live');

OUTPUT(live.version, NAMED('version'));
OUTPUT(model.score(live, asked, badRows := 'keep', seconds := 5), NAMED('scored'), ALL);
