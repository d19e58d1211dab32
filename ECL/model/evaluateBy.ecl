IMPORT $.^.Datasets.data_types AS types;
IMPORT $.^.Internal.json;
IMPORT $.^.Internal.runtime;

/**
 * Measures a model in each segment of a field: its values, bands of a number, or periods of a date.
 *
 * @param trained      The model.
 * @param prepared     From Datasets.fromRecords.
 * @param field        Any field of those records. It need not be a feature.
 * @param most         The most segments, up to 200. By default, 50 values, 10 bands or 24 periods.
 * @param label        A class or a target for `predicted` and `actual`, in the place of `value`.
 * @param threshold    Overrules the model's own.
 * @param device       auto, cpu or gpu.
 * @param allowUnseen  Fields whose values may nearly all be new, or '*' for any.
 * @param target       Which of several targets. By default, the first.
 * @return             A data_types.segmentRec for each: segment, kind, minimum, maximum, rowCount, the
 *                     mean predicted, the mean actual with its low and high, and model.evaluate's metrics.
 */
EXPORT DATASET(types.segmentRec) evaluateBy(
    types.trainedModel trained, DATASET(types.np) prepared, UTF8 field, INTEGER most = json.unset, UTF8 label = U8'',
    REAL threshold = json.unset, STRING device = '', STRING allowUnseen = '', UTF8 target = U8'') := FUNCTION
    options := json.text('by', field) + json.whole('most', most) + json.text('label', label) +
               json.number('threshold', threshold) + json.text('device', device) + json.text('allow_unseen', allowUnseen) +
               json.text('target', target);
    cut := runtime.measureOnce('survey', options, trained.parts, prepared);
    RETURN FROMJSON({DATASET(types.segmentRec) segments {XPATH('segments')}},
                    runtime.measureOnce('evaluate by', options + json.text('cut', cut), trained.parts, prepared)).segments;
END;
