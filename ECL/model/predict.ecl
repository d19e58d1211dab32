/**
 * model.score as one-hot rows.
 *
 * @param trained  A classifier.
 * @param records  Records of any layout.
 * @return         A DATASET(data_types.oneHot): a row for each record, in order.
 */
EXPORT predict(trained, records) := FUNCTIONMACRO
    IMPORT #$.^.Internal AS dlInternal;
    RETURN dlInternal.scoring.oneHots(trained.parts, dlInternal.pack(records, U8''));
ENDMACRO;
