// Forecasts two weeks of sales for each shop, given the planned promotions. It makes its own records.
IMPORT Std;
IMPORT model, Datasets FROM DeepLearning.ECL;

shops := 20;
today := 20240630;

saleRec := RECORD
    STRING shop;
    UNSIGNED4 day;
    BOOLEAN promotion;
    REAL8 sales;  // -1 where the day is yet to come
END;

saleRec invented(UNSIGNED8 n) := TRANSFORM
    size := 10 * POWER(1.5, n % shops);
    SELF.shop := 'shop ' + (1 + n % shops);
    SELF.day := Std.Date.AdjustDate(20240101, 0, 0, (n - 1) DIV shops);
    SELF.promotion := HASH32(n, 'promotion') % 7 = 0;
    busyness := IF(Std.Date.DayOfWeek(SELF.day) = 7, 1.6, 1) + IF(SELF.promotion, 0.5, 0);
    SELF.sales := IF(SELF.day > today, -1, ROUND(size * (busyness + HASH32(n, 'noise') % 100 / 500)));
END;

sales := DATASET(shops * 196, invented(COUNTER), DISTRIBUTED);

prepared(DATASET(saleRec) given) := Datasets.series(
    given, 'sales', time := 'day', series := 'shop', horizon := 14, known := 'promotion', unknown := 'sales: -1');

// A backtest forecasts each series' last two weeks, so this model must not have seen them.
trial := model.fit(model.init(), prepared(sales(day <= 20240616)));
OUTPUT(model.evaluate(trial, prepared(sales)), NAMED('backtest'));

// The same model forecasts from any later history.
OUTPUT(SORT(model.forecast(trial, prepared(sales)), series, step), NAMED('forecasts'), ALL);
