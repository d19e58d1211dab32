IMPORT $.^.Datasets.data_types AS types;
IMPORT $.^.Internal.json;
IMPORT $.^.Internal.runtime;

/**
 * Measures a model on labelled rows. Each of Thor's workers measures a share of them.
 *
 * @param trained      The model.
 * @param prepared     From Datasets.fromRecords, or a data set's LoadTestData.
 * @param threshold    Overrules the model's own.
 * @param device       auto, cpu or gpu.
 * @param allowUnseen  Fields whose values may nearly all be new, or '*' for any.
 * @param target       Which of several targets. By default, `metrics` lists the figures of them all.
 * @return             A data_types.evaluation: summary, task, rowCount and loss; a classifier's
 *                     accuracy, precision, recall, f1, rocAuc, prAuc, classes and confusion; a
 *                     regression's mae, rmse and r2; and for a count or an amount, deviance and gini.
 */
EXPORT types.evaluation evaluate(types.trainedModel trained, DATASET(types.np) prepared,
                                 REAL threshold = json.unset, STRING device = '',
                                 STRING allowUnseen = '', UTF8 target = U8'') := FUNCTION
    options := json.number('threshold', threshold) + json.text('device', device) +
               json.text('allow_unseen', allowUnseen) + json.text('target', target);
    RETURN FROMJSON(types.evaluation, runtime.measure('evaluate', options, trained.parts, prepared));
END;
