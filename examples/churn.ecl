// Learns from a table of customers, with only the target named. It makes its own records.
IMPORT model, Datasets FROM DeepLearning.ECL;

customerRec := RECORD
    UNSIGNED8 id;
    STRING plan;
    UNSIGNED4 joined;
    DECIMAL7_2 monthlyBill;
    UNSIGNED1 complaints;
    STRING3 churned;
END;

customerRec invented(UNSIGNED8 n) := TRANSFORM
    SELF.id := n;
    SELF.plan := CHOOSE(1 + HASH32(n, 'plan') % 3, 'basic', 'family', 'business');
    SELF.joined := 20200101 + 10000 * (HASH32(n, 'year') % 5) + HASH32(n, 'day') % 28;
    SELF.monthlyBill := 20 + HASH32(n, 'bill') % 8000 / 100;
    SELF.complaints := HASH32(n, 'complaints') % 5;
    SELF.churned := IF(SELF.complaints * SELF.monthlyBill > IF(SELF.plan = 'business', 250, 150), 'yes', 'no');
END;

customers := DATASET(5000, invented(COUNTER), DISTRIBUTED);
known := Datasets.fromRecords(customers(id <= 4000), 'churned', exclude := 'id');
OUTPUT(Datasets.describe(known), NAMED('fields'));

churn := model.fit(model.mlp([64, 32]), known);
OUTPUT(model.evaluate(churn, Datasets.fromRecords(customers(id > 4000), 'churned')), NAMED('evaluation'));
OUTPUT(TOPN(model.score(churn, customers(id > 4000)), 10, -value), NAMED('likeliest_to_leave'));
