/**
 * Looks records up in the index that model.withIndex put in a model, which stays loaded as for model.score.
 *
 * @param trained      The model, from model.withIndex, model.load or model.serve.
 * @param queries      Records of any layout. Fields are matched by name.
 * @param most         How many neighbours a query. For more than the index's own `most`, the search is exact.
 * @param exact        Try every candidate.
 * @param prefix       A constant to put before each added field's name.
 * @param badRows      'fail', or 'keep' to return a bad row with its problem and no neighbours. A row that
 *                     holds nothing that the model knows is always kept.
 * @param device       auto, cpu or gpu.
 * @param seconds      Fails the call if it takes longer than this, as a Roxie query should.
 * @param allowUnseen  Fields whose values may nearly all be new. '*' also answers a row with none known.
 * @return             The same rows in the same order and groups, with these fields added:
 *                     DATASET({UTF8 key, UNSIGNED4 ranking, REAL8 distance}) neighbours, the nearest first;
 *                     UTF8 problem, empty unless the row could not be looked up.
 */
EXPORT neighbours(trained, queries, most = -2147483648, exact = FALSE, prefix = '\'\'', badRows = '\'\'',
                  device = '\'\'', seconds = -2147483648, allowUnseen = '\'\'') := FUNCTIONMACRO
    IMPORT #$.^.Internal AS dlInternal;
    LOCAL dlOptions := dlInternal.scoring.usual(badRows, device, seconds, allowUnseen) +
                       dlInternal.json.whole('most', most) + dlInternal.json.flag('exact', exact);
    LOCAL dlRows := NOFOLD(queries);
    LOCAL dlAnswers := dlInternal.scoring.neighbours(trained.parts, dlInternal.pack(dlRows, U8''), dlOptions);
    RETURN dlInternal.withAnswers(dlRows, dlAnswers, prefix,
        'DATASET({UTF8 key, UNSIGNED4 ranking, REAL8 distance}) neighbours; UTF8 problem;');
ENDMACRO;
