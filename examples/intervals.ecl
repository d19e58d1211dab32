// Prices houses, each with a range that holds its true price nine times in ten. It makes its own records.
IMPORT model, Datasets FROM DeepLearning.ECL;

houseRec := RECORD
    UNSIGNED8 id;
    STRING district;
    UNSIGNED2 area;
    REAL8 price;
END;

houseRec invented(UNSIGNED8 n) := TRANSFORM
    SELF.id := n;
    SELF.district := CHOOSE(1 + HASH32(n, 'district') % 3, 'harbour', 'old town', 'suburb');
    SELF.area := 40 + HASH32(n, 'area') % 200;
    // Houses in the old town are the hardest to price.
    luck := (HASH32(n, 'luck') % 2001 / 1000 - 1) * IF(SELF.district = 'old town', 0.4, 0.1);
    SELF.price := SELF.area * 3000 * (1 + luck);
END;

houses := DATASET(12000, invented(COUNTER), DISTRIBUTED);
pricer := model.fit(model.mlp([32]), Datasets.fromRecords(houses(id <= 10000), 'price', exclude := 'id'));

priced := model.interval(pricer, houses(id > 10000), 0.9);
OUTPUT(CHOOSEN(TABLE(priced, {id, district, area, price, low, value, high}), 10), NAMED('priced'));
OUTPUT(TABLE(priced, {REAL8 coverage := AVE(GROUP, IF(price BETWEEN low AND high, 1, 0))}), NAMED('overall'));
OUTPUT(SORT(TABLE(priced, {district, REAL8 coverage := AVE(GROUP, IF(price BETWEEN low AND high, 1, 0)),
                           REAL8 width := AVE(GROUP, high - low)}, district, FEW), district), NAMED('by_district'));
