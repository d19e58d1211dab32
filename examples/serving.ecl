// A Roxie query that scores the customers of a request with the model of churn.ecl.
// Publish it with `ecl publish roxie serving.ecl --name=churn`. docs/serving.md has the other steps.
IMPORT model FROM DeepLearning.ECL;

customerRec := RECORD
    UNSIGNED8 id;
    STRING plan;
    UNSIGNED4 joined;
    DECIMAL7_2 monthlyBill;
    UNSIGNED1 complaints;
END;

customers := DATASET([], customerRec) : STORED('customers', FEW);
BOOLEAN why := FALSE : STORED('why');

// serving.pkg says which saved model this name stands for.
churn := model.serve('~live::churn');

OUTPUT(churn.version, NAMED('version'));
IF(why,
   OUTPUT(model.explain(churn, customers, most := 3, badRows := 'keep', seconds := 5), NAMED('explained'), ALL),
   OUTPUT(model.score(churn, customers, badRows := 'keep', seconds := 5), NAMED('scored'), ALL));
