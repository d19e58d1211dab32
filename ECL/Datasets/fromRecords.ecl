/**
 * Prepares records of any layout for model.fit and model.evaluate.
 *
 * Arguments that name fields must be constants, so that a misspelt name fails to compile. Lists
 * have commas between their items. A nested record's field is `parent.field`. Write an argument as
 * U8'...' if it holds characters beyond Latin-1.
 *
 * @param records   The records.
 * @param target    The field to predict, or several. '' for the task 'reconstruction'.
 * @param features  The fields to learn from. By default, all but the target, the weight, the
 *                  exposure, and a `filename` beside a DATA field.
 * @param exclude   Fields to leave out.
 * @param weight    A field that says how much each row counts.
 * @param roles     Roles that overrule the inferred ones, as in
 *                  'postcode: category; notes: text; scan: float32[64, 64]; photo: image[96, 96]'.
 * @param unknown   Values that mean "unknown", as in 'age: 0, -1; town: "n/a"', or '*: -1'.
 * @param task      binary, multiclass, multilabel, regression, poisson, gamma, tweedie or
 *                  reconstruction, or one for each target. By default it follows from the target.
 * @param classes   The classes in order. Of two, the second is the positive one. For several
 *                  targets, as in 'churned: stayed, left; tier: low, mid, high'.
 * @param exposure  A field, such as the years insured, that a count or an amount is in proportion to.
 *                  It implies poisson for whole numbers, and otherwise tweedie.
 * @return          A DATASET(data_types.np).
 */
EXPORT fromRecords(records, target, features = '\'\'', exclude = '\'\'', weight = '\'\'',
                   roles = '\'\'', unknown = '\'\'', task = '\'\'', classes = '\'\'',
                   exposure = '\'\'') := FUNCTIONMACRO
    IMPORT #$.^.Internal AS dlInternal;
    LOCAL dlNamed := target + ',' + features + ',' + exclude + ',' + weight + ',' + exposure + ',' +
                     dlInternal.layouts.namesIn((STRING)(roles + ';' + unknown));
    LOCAL dlSound := dlInternal.checkFields(records, dlNamed);
    LOCAL dlWishes := dlInternal.selection(target, features, exclude, weight, roles, unknown, task, classes, exposure);
    RETURN dlInternal.pack(dlSound, dlWishes);
ENDMACRO;
