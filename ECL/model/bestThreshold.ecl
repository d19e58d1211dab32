IMPORT $.^.Datasets.data_types AS types;
IMPORT $.^.Internal.json;
IMPORT $.^.Internal.runtime;

/**
 * Finds a classifier's best threshold for one goal, which is F1 if none is given. model.withThreshold keeps it.
 *
 * @param trained            The model.
 * @param prepared           From Datasets.fromRecords.
 * @param metric             f1, accuracy or balanced_accuracy, to make the most of.
 * @param precision          The least that is wanted, with as much recall as can be had.
 * @param recall             The least that is wanted, with as much precision as can be had.
 * @param falsePositiveCost  The cost of a false alarm. Give both costs, to make the least of their total.
 * @param falseNegativeCost  The cost of a positive row that is missed.
 * @param label              The class, if it is not the positive one of two.
 * @param device             auto, cpu or gpu.
 * @param allowUnseen        Fields whose values may nearly all be new, or '*' for any.
 * @param target             Which of several targets. By default, the first that has classes.
 * @return                   A data_types.thresholdRec: threshold, and the precision, recall, f1, accuracy,
 *                           balancedAccuracy, chosenShare and cost that it gives on these rows.
 */
EXPORT types.thresholdRec bestThreshold(
    types.trainedModel trained, DATASET(types.np) prepared, STRING metric = '', REAL precision = json.unset,
    REAL recall = json.unset, REAL falsePositiveCost = json.unset, REAL falseNegativeCost = json.unset,
    UTF8 label = U8'', STRING device = '', STRING allowUnseen = '', UTF8 target = U8'') := FUNCTION
    options := json.text('metric', metric) + json.number('precision', precision) + json.number('recall', recall) +
               json.number('false_positive_cost', falsePositiveCost) + json.number('false_negative_cost', falseNegativeCost) +
               json.text('label', label) + json.text('device', device) + json.text('allow_unseen', allowUnseen) +
               json.text('target', target);
    RETURN FROMJSON(types.thresholdRec, runtime.measureOnce('best threshold', options, trained.parts, prepared));
END;
