IMPORT $.^.Datasets.data_types AS types;
IMPORT $.^.Internal;
IMPORT $.^.Internal.json;
IMPORT $.^.Internal.runtime;

/**
 * Measures two models of one target on the same rows, each with its own fields and threshold.
 *
 * @param champion     The model in use.
 * @param challenger   The one that may replace it.
 * @param prepared     From Datasets.fromRecords, of rows that neither was trained on.
 * @param device       auto, cpu or gpu.
 * @param allowUnseen  Fields whose values may nearly all be new, or '*' for any.
 * @param target       Which of several targets. By default, every one, under names such as 'spend rmse'.
 * @return             A data_types.comparisonRec for each metric: metric, champion, challenger, their
 *                     difference with the low and high of a paired 95% interval, better and rowCount.
 */
EXPORT DATASET(types.comparisonRec) compare(
    types.trainedModel champion, types.trainedModel challenger, DATASET(types.np) prepared,
    STRING device = '', STRING allowUnseen = '', UTF8 target = U8'') := FUNCTION
    options := json.text('device', device) + json.text('allow_unseen', allowUnseen) + json.text('target', target);
    parts := Internal.partsAt(champion, 0) + Internal.partsAt(challenger, 1);
    RETURN FROMJSON({DATASET(types.comparisonRec) metrics {XPATH('metrics')}},
                    runtime.measureOnce('compare', options, parts, prepared)).metrics;
END;
