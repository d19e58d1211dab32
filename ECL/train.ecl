IMPORT $.model;
IMPORT $.Datasets.data_types AS types;

/** The names that programs written for GPU-Deep-Learning use. Each is model's call of that name. */
EXPORT train := MODULE
    EXPORT train(STRING network, DATASET(types.optimizerRec) optimizer,
                 DATASET(types.parameterRec) parameters, DATASET(types.np) prepared) :=
        model.train(network, optimizer, parameters, prepared);

    EXPORT STRING test(types.trainedModel trained, DATASET(types.np) prepared) :=
        model.test(trained, prepared);

    EXPORT predict(trained, records) := FUNCTIONMACRO
        RETURN #$.model.predict(trained, records);
    ENDMACRO;
END;
