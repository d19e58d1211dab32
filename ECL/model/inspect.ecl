IMPORT $.^.Datasets.data_types AS types;
IMPORT $.^.Internal.runtime;

/**
 * Says what a model is, and what it was trained on. It runs none of the model's code.
 *
 * @param trained  The model.
 * @return         A data_types.inspection: version, created, wuid and parents; task, target, classes
 *                 and threshold; networks, carriesCode and hasSummaries; the data's rowCount,
 *                 trainingRows, validationRows and fingerprint; origin; and the child datasets
 *                 fields, options and libraries.
 */
EXPORT types.inspection inspect(types.trainedModel trained) :=
    FROMJSON(types.inspection, runtime.resultOf(runtime.run('inspection', parts := trained.parts)));
