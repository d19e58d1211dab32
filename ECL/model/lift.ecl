IMPORT $.^.Datasets.data_types AS types;
IMPORT $.^.Internal.json;
IMPORT $.^.Internal.runtime;

/**
 * Ranks labelled rows by their scores, and shows the gains and the calibration of each tenth.
 *
 * @param trained      The model.
 * @param prepared     From Datasets.fromRecords.
 * @param groups       How many groups of equal weight, up to 1,000. By default, 10.
 * @param label        A class or a target to rank by, in the place of the scored field `value`.
 * @param device       auto, cpu or gpu.
 * @param allowUnseen  Fields whose values may nearly all be new, or '*' for any.
 * @param target       Which of several targets. By default, the first.
 * @return             A data_types.liftRec for each, the highest scores first: decile, rowCount, minimum,
 *                     maximum, predicted, actual, low, high, lift, gain, cumulativeLift, ks and gini.
 */
EXPORT DATASET(types.liftRec) lift(
    types.trainedModel trained, DATASET(types.np) prepared, INTEGER groups = json.unset, UTF8 label = U8'',
    STRING device = '', STRING allowUnseen = '', UTF8 target = U8'') := FUNCTION
    options := json.whole('groups', groups) + json.text('label', label) + json.text('device', device) +
               json.text('allow_unseen', allowUnseen) + json.text('target', target);
    RETURN FROMJSON({DATASET(types.liftRec) deciles {XPATH('deciles')}},
                    runtime.measureOnce('lift', options, trained.parts, prepared)).deciles;
END;
