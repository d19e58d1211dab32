/**
 * Prepares rows in any order as series, for model.fit, model.evaluate and model.forecast. See
 * docs/forecasting.md.
 *
 * Arguments that name fields must be constants, and lists have commas between their items. A field
 * that is not named is not used.
 *
 * @param records  The records: at most one for each series and time.
 * @param target   The number to forecast.
 * @param time     A field of dates such as 20240131 or '2024-01-31', timestamps, or step numbers.
 * @param series   The fields that tell series apart. By default, all the rows are one series.
 * @param horizon  How many steps to forecast. Only training needs it.
 * @param season   The steps in a season. By default it follows from the dates, and is 1 for step numbers.
 * @param known    Fields that are known in advance, such as a planned price.
 * @param past     Fields that are known only for the past, such as visitors.
 * @param fixed    Fields that stay the same throughout a series, such as a region.
 * @param roles    Roles that overrule the inferred ones, as in 'campaign: category'.
 * @param unknown  Values that mean "unknown". With 'sales: -1', rows can give known fields for the future.
 * @return         A DATASET(data_types.np).
 */
EXPORT series(records, target, time, series = '\'\'', horizon = -2147483648, season = -2147483648,
              known = '\'\'', past = '\'\'', fixed = '\'\'', roles = '\'\'', unknown = '\'\'') := FUNCTIONMACRO
    IMPORT #$.^.Internal AS dlInternal;
    LOCAL dlUsed := dlInternal.layouts.topFields(target + ',' + time + ',' + series + ',' + known + ',' + past + ',' + fixed);
    LOCAL dlSound := dlInternal.checkFields(records, target + ',' + time + ',' + series + ',' + known + ',' + past + ',' + fixed);
    LOCAL dlWishes := dlInternal.selection(target, U8'', U8'', U8'', roles, unknown, U8'', U8'', U8'') +
                      dlInternal.json.text('time', time) + dlInternal.json.text('series', series) +
                      dlInternal.json.whole('horizon', horizon) + dlInternal.json.whole('season', season) +
                      dlInternal.json.text('known', known) + dlInternal.json.text('past', past) +
                      dlInternal.json.text('fixed', fixed);
    LOCAL dlSeries := dlInternal.bySeries(TABLE(dlSound, {#EXPAND(dlUsed)}), series);
    RETURN dlInternal.pack(dlSeries, dlWishes);
ENDMACRO;
