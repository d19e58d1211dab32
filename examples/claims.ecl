// Prices motor policies: how often each claims in a year, and what it costs. It makes its own records.
IMPORT model, Datasets FROM DeepLearning.ECL;

policyRec := RECORD
    UNSIGNED8 id;
    UNSIGNED1 age;
    STRING5 area;
    REAL years;
    UNSIGNED1 claims;
    DECIMAL9_2 cost;
END;

policyRec invented(UNSIGNED8 n) := TRANSFORM
    SELF.id := n;
    SELF.age := 18 + HASH32(n, 'age') % 60;
    SELF.area := IF(HASH32(n, 'area') % 7 < 3, 'town', 'rural');
    months := 1 + HASH32(n, 'months') % 12;
    SELF.years := months / 12;
    yearlyRate := IF(SELF.age < 25, 0.6, 0.1) * IF(SELF.area = 'town', 2, 1);
    eachMonth := DATASET(months, TRANSFORM({REAL luck}, SELF.luck := HASH32(HASHMD5(n, COUNTER)) % 10000 / 10000));
    SELF.claims := COUNT(eachMonth(luck < yearlyRate / 12));
    SELF.cost := SELF.claims * (500 + HASH32(n, 'cost') % 200000 / 100);
END;

policies := DATASET(10000, invented(COUNTER), DISTRIBUTED);
known := policies(id <= 8000);

// With an exposure, whole numbers are Poisson counts, and other numbers are Tweedie amounts.
counts := Datasets.fromRecords(known, 'claims', features := 'age, area', exposure := 'years');
costs := Datasets.fromRecords(known, 'cost', features := 'age, area', exposure := 'years');
frequency := model.fit(model.init(), counts, epochs := 6);
premium := model.fit(model.init(), costs, epochs := 6);

OUTPUT(model.evaluate(frequency, Datasets.fromRecords(policies(id > 8000), 'claims')), NAMED('evaluation'));
OUTPUT(TABLE(model.score(premium, known), {REAL actual := SUM(GROUP, cost), REAL expected := SUM(GROUP, value)}), NAMED('totals'));

quotes := DATASET([{20, 'town', 1}, {20, 'town', 0.5}, {50, 'rural', 1}], {UNSIGNED1 age; STRING5 area; REAL years});
OUTPUT(model.score(premium, quotes), {age, area, years, value}, NAMED('quotes'));
