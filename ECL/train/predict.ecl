/** model.predict, under the name that programs for GPU-Deep-Learning use. */
EXPORT predict(trained, records, allowUnseen = '\'\'') := FUNCTIONMACRO
    IMPORT #$.^.model AS dlModel;
    RETURN dlModel.predict(trained, records, allowUnseen);
ENDMACRO;
