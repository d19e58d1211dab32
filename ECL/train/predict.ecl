/** model.predict, under the name that programs for GPU-Deep-Learning use. */
EXPORT predict(trained, records) := FUNCTIONMACRO
    IMPORT #$.^.model AS dlModel;
    RETURN dlModel.predict(trained, records);
ENDMACRO;
