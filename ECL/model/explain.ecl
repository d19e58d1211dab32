/**
 * model.score, with the fields that pushed each row's `value` most.
 *
 * An effect is a Shapley value against a typical row: training's median for a number or date, its
 * commonest category, and a blank text, image or set. The baseline and all the effects add up to
 * `value`. A row takes 2^n forward passes for n fields up to seven, and about 16 n for more.
 *
 * For a model of pairs, a field is both its sides, and is named without a prefix. Its effect is
 * positive where they agree, and negative where they differ.
 *
 * Given a model that forecasts and rows from Datasets.series, it adds the same two fields to the rows
 * of model.forecast. The baseline is then what the series' own history foretells.
 *
 * @param trained      The model.
 * @param records      Records of any layout. Fields are matched by name.
 * @param most         How many reasons to give for a row. The default is 5.
 * @param prefix       A constant to put before each added field's name.
 * @param badRows      'fail', or 'keep' to return a bad row with its problem and no reasons.
 * @param device       auto, cpu or gpu.
 * @param seconds      Fails the call if it takes longer than this.
 * @param allowUnseen  Fields whose values may nearly all be new. '*' also answers a row with none known.
 * @param target       Which of several targets. By default, the first.
 * @return             The rows that model.score gives, with these fields added:
 *                     REAL8 baseline, the typical row's value;
 *                     DATASET({UTF8 field, REAL8 effect}) reasons, the strongest first. A positive
 *                     effect raised `value`. A field that has the typical value is left out.
 */
EXPORT explain(trained, records, most = -2147483648, prefix = '\'\'', badRows = '\'\'', device = '\'\'',
               seconds = -2147483648, allowUnseen = '\'\'', target = '\'\'') := FUNCTIONMACRO
    IMPORT #$.^.Internal AS dlInternal;
    LOCAL dlOptions := dlInternal.scoring.usual(badRows, device, seconds, allowUnseen) +
                       dlInternal.json.whole('most', most) + dlInternal.json.text('target', target);
    #IF(dlInternal.layouts.isPrepared(records))
        #IF(prefix != '')
            #ERROR('prefix: a forecast has none of the records\' own fields, so it takes no prefix.')
        #END
        RETURN dlInternal.scoring.forecastReasons(trained.parts, records, dlOptions + dlInternal.json.flag('explain', TRUE));
    #ELSE
        LOCAL dlRows := NOFOLD(records);
        LOCAL dlAnswers := dlInternal.scoring.reasons(trained.parts, dlInternal.pack(dlRows, U8''), dlOptions);
        RETURN dlInternal.withAnswers(dlRows, dlAnswers, prefix,
            'UTF8 prediction; REAL8 value; REAL8 confidence; SET OF REAL8 outputs; UTF8 problem; ' +
            'REAL8 baseline; DATASET({UTF8 field, REAL8 effect}) reasons;');
    #END
ENDMACRO;
