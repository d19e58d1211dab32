/**
 * The model with an index of some records inside it, for model.neighbours. model.save and model.serve
 * take it as they take any model. Over 50,000 candidates, its search is approximate.
 *
 * @param trained      A trained model, or an encoder from model.pretrained that has had no training.
 * @param candidates   The records to index. Only their keys and their vectors are kept.
 * @param key          A constant: the field that tells which record a neighbour is.
 * @param most         How many neighbours a query will usually want. The default is 10.
 * @param metric       This and the rest are as in model.nearest, and the index remembers them.
 * @return             A data_types.trainedModel.
 */
EXPORT withIndex(trained, candidates, key, most = -2147483648, metric = '\'\'', exact = FALSE, layer = '\'\'',
                 fields = '\'\'', queryFields = '\'\'', badRows = '\'\'', device = '\'\'',
                 allowUnseen = '\'\'') := FUNCTIONMACRO
    IMPORT #$.^.Internal AS dlInternal;
    LOCAL dlSearching := dlInternal.matching.searching;
    LOCAL dlGiven := dlInternal.matching.given(trained);
    LOCAL dlSound := dlInternal.checkFields(candidates, key);
    LOCAL dlOptions := dlSearching.usual(most, metric, exact, (STRING)(layer), fields, queryFields, badRows, device, allowUnseen);
    RETURN dlSearching.withIndex(dlGiven.dlModel, dlGiven.dlNetwork, dlInternal.pack(dlSound, U8''),
                                 dlOptions + dlInternal.json.text('key', key));
ENDMACRO;
