/**
 * model.score as one-hot rows.
 *
 * @param trained      A classifier.
 * @param records      Records of any layout.
 * @param allowUnseen  Fields whose values may nearly all be new. '*' also answers a row with none known.
 * @return             A DATASET(data_types.oneHot): a row for each record, in order.
 */
EXPORT predict(trained, records, allowUnseen = '\'\'') := FUNCTIONMACRO
    IMPORT #$.^.Internal AS dlInternal;
    RETURN dlInternal.scoring.oneHots(trained.parts, dlInternal.pack(records, U8''), allowUnseen);
ENDMACRO;
