// One network says who will leave and what each will spend. It makes its own records.
IMPORT model, Datasets FROM DeepLearning.ECL;

customerRec := RECORD
    UNSIGNED8 id;
    STRING plan;
    UNSIGNED1 seats;
    UNSIGNED1 complaints;
    BOOLEAN churned;
    REAL spend;  // -1 where the year's accounts are not yet in
END;

customerRec invented(UNSIGNED8 n) := TRANSFORM
    SELF.id := n;
    SELF.plan := CHOOSE(1 + HASH32(n, 'plan') % 3, 'basic', 'family', 'business');
    SELF.seats := 1 + HASH32(n, 'seats') % 19;
    SELF.complaints := HASH32(n, 'complaints') % 5;
    SELF.churned := HASH32(n, 'luck') % 101 < SELF.complaints * IF(SELF.plan = 'business', 8, 20);
    price := CASE(SELF.plan, 'basic' => 100, 'family' => 150, 400);
    SELF.spend := IF(n % 4 = 0, -1, SELF.seats * price + HASH32(n, 'extras') % 499);
END;

customers := DATASET(5000, invented(COUNTER), DISTRIBUTED);
prepare(DATASET(customerRec) some) := Datasets.fromRecords(some, 'churned, spend', exclude := 'id', unknown := 'spend: -1');
trained := model.fit(model.init(), prepare(customers(id <= 4000)), epochs := 10);

later := customers(id > 4000);
OUTPUT(model.evaluate(trained, prepare(later)), NAMED('evaluation'));

// outputs has the chance of leaving, and then the spend.
atRisk := TABLE(model.score(trained, later), {id, plan, REAL spendAtRisk := outputs[1] * outputs[2]});
OUTPUT(TOPN(atRisk, 10, -spendAtRisk), NAMED('worth_a_call'));
OUTPUT(model.explain(trained, later(id <= 4003), target := 'spend'), NAMED('why_they_spend'));
