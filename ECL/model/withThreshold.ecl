IMPORT $.^.Datasets.data_types AS types;
IMPORT $.^.Internal.json;
IMPORT $.^.Internal.runtime;

/**
 * Gives a binary or multilabel model another threshold, which is saved with it.
 *
 * @param trained    The model.
 * @param threshold  The least probability that counts as positive.
 */
EXPORT types.trainedModel withThreshold(types.trainedModel trained, REAL threshold) := FUNCTION
    events := runtime.run('threshold', json.number('threshold', threshold), trained.parts);
    RETURN runtime.modelOf(events);
END;
