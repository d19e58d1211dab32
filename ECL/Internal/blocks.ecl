IMPORT $.sharding;
IMPORT $.json;
IMPORT $.^.Datasets.data_types AS types;

/**
 * Joins packed rows into prepared data, with a header at the front of each worker's share.
 *
 * @param packed       One row a record.
 * @param layout       The ECL text of the rows' layout.
 * @param isConverted  Whether the records had another, so that a file of them cannot be read with it.
 * @param selection    The JSON members that say what the fields are for.
 */
EXPORT DATASET(types.np) blocks(DATASET({DATA bytes}) packed, STRING layout, BOOLEAN isConverted,
                                UTF8 selection) := FUNCTION
    // Large enough that Python sees few rows, and small enough that appending to one stays cheap.
    blockBytes := 16384;

    headerText := json.object(json.whole('format', 2) + json.text('layout', layout) +
                              json.flag('is_converted', isConverted) + json.raw('selection', json.object(selection)));
    header := DATASET(1, TRANSFORM(types.np,
                                   SELF.ordinal := 0,
                                   SELF.sizes := D'',
                                   SELF.bytes := FROMUNICODE(headerText, 'utf-8')), LOCAL);
    singles := PROJECT(packed, TRANSFORM(types.np,
                                         SELF.ordinal := COUNTER,
                                         SELF.sizes := TRANSFER((UNSIGNED4)LENGTH(LEFT.bytes), DATA4),
                                         SELF.bytes := LEFT.bytes));
    RETURN header & ROLLUP(singles, LENGTH(LEFT.bytes) < blockBytes AND sharding.runOf(LEFT.ordinal) = sharding.runOf(RIGHT.ordinal),
                           TRANSFORM(types.np,
                                     SELF.ordinal := LEFT.ordinal,
                                     SELF.sizes := LEFT.sizes + RIGHT.sizes,
                                     SELF.bytes := LEFT.bytes + RIGHT.bytes), LOCAL);
END;
