/**
 * model.score, with a range that is likely to hold each row's true value, or a set of classes that
 * is likely to hold its class. They are calibrated on the validation rows, so the model must have
 * been trained with some, as it is by default.
 *
 * @param trained      A regression, or a classifier that gives a row one class.
 * @param records      Records of any layout. Fields are matched by name.
 * @param coverage     The share of rows whose true value is to be inside, such as 0.9.
 * @param prefix       A constant to put before each added field's name.
 * @param badRows      'fail', or 'keep' to return a bad row with its problem and no interval.
 * @param device       auto, cpu or gpu.
 * @param seconds      Fails the call if it takes longer than this.
 * @param allowUnseen  Fields whose values may nearly all be new. '*' also answers a row with none known.
 * @param target       Which of several targets. It is needed if their tasks differ.
 * @return             The rows that model.score gives, with these fields added:
 *                     REAL8 low and high, the range round a regression's `value`;
 *                     SET OF REAL8 lows and highs, the range round each of its `outputs`;
 *                     SET OF UTF8 classes, a classifier's set, the likeliest first.
 */
EXPORT interval(trained, records, coverage, prefix = '\'\'', badRows = '\'\'', device = '\'\'',
                seconds = -2147483648, allowUnseen = '\'\'', target = '\'\'') := FUNCTIONMACRO
    IMPORT #$.^.Internal AS dlInternal;
    LOCAL dlOptions := dlInternal.scoring.usual(badRows, device, seconds, allowUnseen) +
                       dlInternal.json.number('interval', coverage) + dlInternal.json.text('target', target);
    LOCAL dlRows := NOFOLD(records);
    LOCAL dlAnswers := dlInternal.scoring.intervals(trained.parts, dlInternal.pack(dlRows, U8''), dlOptions);
    RETURN dlInternal.withAnswers(dlRows, dlAnswers, prefix,
        'UTF8 prediction; REAL8 value; REAL8 confidence; SET OF REAL8 outputs; UTF8 problem; ' +
        'REAL8 low; REAL8 high; SET OF REAL8 lows; SET OF REAL8 highs; SET OF UTF8 classes;');
ENDMACRO;
