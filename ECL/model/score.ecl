/**
 * Predicts for records of any layout, on every worker at once. Fields are matched by name, and
 * the target need not be among them.
 *
 * @param trained      The model.
 * @param records      The records.
 * @param prefix       A constant to put before each added field's name.
 * @param badRows      'fail', or 'keep' to return a bad row with its problem and no prediction.
 * @param threshold    Overrules the model's own.
 * @param device       auto, cpu or gpu.
 * @param seconds      Fails the call if it takes longer than this, as a Roxie query should.
 * @param allowUnseen  Fields whose values may nearly all be new. '*' also answers a row with none known.
 * @param target       Which of several targets. By default, `prediction` and `outputs` hold them all.
 * @return             The same rows in the same order and groups, with these fields added:
 *                     UTF8 prediction, the target's own label or value;
 *                     REAL8 value, a regression's result or the positive class's probability;
 *                     REAL8 confidence, the probability of the prediction;
 *                     SET OF REAL8 outputs, every class's probability or every value;
 *                     UTF8 problem, empty unless the row is bad.
 */
EXPORT score(trained, records, prefix = '\'\'', badRows = '\'\'', threshold = -2147483648,
             device = '\'\'', seconds = -2147483648, allowUnseen = '\'\'', target = '\'\'') := FUNCTIONMACRO
    IMPORT #$.^.Internal AS dlInternal;
    LOCAL dlOptions := dlInternal.scoring.usual(badRows, device, seconds, allowUnseen) +
                       dlInternal.json.number('threshold', threshold) + dlInternal.json.text('target', target);
    LOCAL dlRows := NOFOLD(records);
    LOCAL dlAnswers := dlInternal.scoring.answers(trained.parts, dlInternal.pack(dlRows, U8''), dlOptions);
    RETURN dlInternal.withAnswers(dlRows, dlAnswers, prefix,
        'UTF8 prediction; REAL8 value; REAL8 confidence; SET OF REAL8 outputs; UTF8 problem;');
ENDMACRO;
