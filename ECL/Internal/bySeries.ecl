/**
 * Makes one row of each series, on one worker, with its own rows as the child dataset `steps`.
 *
 * @param dlRecords  The records.
 * @param dlKeys     A constant: the fields that tell series apart, with commas between. With none,
 *                   all the records are one series.
 */
EXPORT bySeries(dlRecords, dlKeys) := FUNCTIONMACRO
    LOCAL dlFlat := UNGROUP(dlRecords);
    #IF(TRIM(dlKeys, ALL) = '')
        LOCAL dlGroups := GROUP(DISTRIBUTE(dlFlat, 0), NOFOLD(0), LOCAL);
    #ELSE
        // A global SORT would fail as skewed where there are few series.
        LOCAL dlSorted := SORT(DISTRIBUTE(dlFlat, HASH32(#EXPAND(dlKeys))), #EXPAND(dlKeys), LOCAL);
        LOCAL dlGroups := GROUP(dlSorted, #EXPAND(dlKeys), LOCAL);
    #END
    RETURN ROLLUP(dlGroups, GROUP, TRANSFORM({DATASET(RECORDOF(dlFlat)) steps}, SELF.steps := ROWS(LEFT)));
ENDMACRO;
