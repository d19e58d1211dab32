IMPORT $.^.Datasets.data_types AS types;
IMPORT $.^.Internal.json;
IMPORT $.^.Internal.runtime;

/**
 * Gives a binary or multilabel model another threshold, which is saved with it.
 *
 * @param trained    The model.
 * @param threshold  The least probability that counts as positive.
 * @param target     Which of several targets. By default, each that has two classes.
 */
EXPORT types.trainedModel withThreshold(types.trainedModel trained, REAL threshold, UTF8 target = U8'') := FUNCTION
    events := runtime.run('threshold', json.number('threshold', threshold) + json.text('target', target), trained.parts);
    RETURN runtime.modelOf(events);
END;
