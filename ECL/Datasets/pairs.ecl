/**
 * Prepares rows that each hold two records, for a model that says whether they match. See
 * docs/matching.md.
 *
 * Fields are paired by what follows the prefixes, in any letter case: left_name with right_name. Any
 * other field is used as it is. Arguments that name fields must be constants, and name them in full.
 *
 * @param records      The rows.
 * @param target       The field that says whether the two records match.
 * @param leftPrefix   What the first record's fields start with. For a nested record `a`, it is 'a.'.
 * @param rightPrefix  What the second record's fields start with.
 * @param features     The fields to learn from. By default, all but the target and the weight.
 * @param exclude      Fields to leave out.
 * @param weight       A field that says how much each row counts.
 * @param roles        Roles that overrule the inferred ones, as in 'left_zip: category'. One
 *                     side's role says how both are compared.
 * @param unknown      Values that mean "unknown", as in 'left_price, right_price: 0'.
 * @param classes      The target's two classes, of which the second means a match.
 * @return             A DATASET(data_types.np).
 */
EXPORT pairs(records, target, leftPrefix = '\'left_\'', rightPrefix = '\'right_\'', features = '\'\'',
             exclude = '\'\'', weight = '\'\'', roles = '\'\'', unknown = '\'\'', classes = '\'\'') := FUNCTIONMACRO
    IMPORT #$.^.Internal AS dlInternal;
    LOCAL dlNamed := target + ',' + features + ',' + exclude + ',' + weight + ',' +
                     dlInternal.layouts.namesIn((STRING)(roles + ';' + unknown));
    LOCAL dlSound := dlInternal.checkFields(records, dlNamed);
    LOCAL dlWishes := dlInternal.selection(target, features, exclude, weight, roles, unknown, U8'', classes, U8'') +
                      dlInternal.json.text('pairs', '"' + leftPrefix + '", "' + rightPrefix + '"');
    RETURN dlInternal.pack(dlSound, dlWishes);
ENDMACRO;
