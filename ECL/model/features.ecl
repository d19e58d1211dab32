/**
 * A hidden layer's vector for each record: an embedding to search, cluster or train on.
 *
 * @param trained      The model. An ensemble gives its members' vectors end to end.
 * @param records      Records of any layout. Fields are matched by name.
 * @param layer        A name or position in trained.layers. The default is what feeds the last layer.
 * @param prefix       A constant to put before each added field's name.
 * @param badRows      'fail', or 'keep' to return a bad row with its problem and no vector.
 * @param device       auto, cpu or gpu.
 * @param seconds      Fails the call if it takes longer than this.
 * @param allowUnseen  Fields whose values may nearly all be new. '*' also answers a row with none known.
 * @return             The same rows in the same order and groups, with these fields added:
 *                     SET OF REAL4 features, the layer's output, flattened;
 *                     UTF8 problem, empty unless the row is bad.
 */
EXPORT features(trained, records, layer = '\'\'', prefix = '\'\'', badRows = '\'\'', device = '\'\'',
                seconds = -2147483648, allowUnseen = '\'\'') := FUNCTIONMACRO
    IMPORT #$.^.Internal AS dlInternal;
    LOCAL dlOptions := dlInternal.scoring.usual(badRows, device, seconds, allowUnseen) +
                       dlInternal.json.text('layer', (UTF8)(STRING)(layer));
    LOCAL dlRows := NOFOLD(records);
    LOCAL dlAnswers := dlInternal.scoring.features(trained.parts, dlInternal.pack(dlRows, U8''), dlOptions);
    RETURN dlInternal.withAnswers(dlRows, dlAnswers, prefix, 'SET OF REAL4 features; UTF8 problem;');
ENDMACRO;
