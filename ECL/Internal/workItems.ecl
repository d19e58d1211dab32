IMPORT ML_Core.Types AS ml;
IMPORT $.json;
IMPORT $.requests;
IMPORT $.runtime;
IMPORT $.^.Datasets.data_types AS types;

/**
 * Trains and answers on ML_Core's cells. Only the learners may import this, as it needs ML_Core.
 *
 * Nothing here is INDEPENDENT. NFoldCV draws its folds with RANDOM(), and a workflow item of our
 * own would draw them again, and so train on the rows that are then tested.
 */
EXPORT workItems := MODULE(runtime)
    SHARED cellRec := {UNSIGNED2 wi, UNSIGNED8 id, UNSIGNED4 number, REAL8 value};
    SHARED answerRec := {cellRec, INTEGER4 class};

    SHARED DATASET(types.np) blocksOf(DATASET(cellRec) cells) := FUNCTION
        singles := PROJECT(NOFOLD(UNGROUP(cells)), TRANSFORM(types.np,
                           SELF.bytes := TRANSFER(DATASET(LEFT), DATA), SELF := []));
        RETURN ROLLUP(singles, LENGTH(LEFT.bytes) < 4096,
                      TRANSFORM(types.np, SELF.bytes := LEFT.bytes + RIGHT.bytes, SELF := LEFT), LOCAL);
    END;

    /** Each worker runs a job of its own, on the blocks that lie with it. */
    SHARED DATASET(answerRec) apart(STRING job, UTF8 options, STRING network,
                                    DATASET(types.np) given, DATASET(types.np) independents) := FUNCTION
        events := embeddedRun(DATASET([], addressRec), DATASET([], types.modelPart), given, independents,
                              TRUE, requests.of(job, options, network), requests.missing);
        parts := logged(events);
        size := SIZEOF(answerRec);
        RETURN NORMALIZE(parts, LENGTH(LEFT.bytes) DIV size, TRANSFORM(answerRec,
                         SELF := TRANSFER(LEFT.bytes[(COUNTER - 1) * size + 1..COUNTER * size], answerRec)));
    END;

    EXPORT DATASET(ml.Layout_Model2) learnt(
        STRING task, DATASET(ml.NumericField) independents, DATASET(ml.NumericField) dependents,
        STRING network, INTEGER epochs, INTEGER batchSize, REAL learningRate, INTEGER seed,
        STRING badRows, STRING optimizer, REAL weightDecay, REAL clipNorm, REAL warmup,
        REAL labelSmoothing, REAL weightAverage) := FUNCTION
        options := json.text('task', task) + json.whole('epochs', epochs) + json.whole('batch_size', batchSize) +
                   json.number('learning_rate', learningRate) + json.whole('seed', seed) +
                   json.text('bad_rows', badRows) + json.text('optimizer', optimizer) +
                   json.number('weight_decay', weightDecay) + json.number('clip_norm', clipNorm) +
                   json.number('warmup', warmup) + json.number('label_smoothing', labelSmoothing) +
                   json.number('weight_average', weightAverage);
        byWorkItem(DATASET(ml.NumericField) cells) := blocksOf(PROJECT(DISTRIBUTE(cells, wi), cellRec));
        numbers := apart('learn', options, network, byWorkItem(dependents), byWorkItem(independents));
        RETURN PROJECT(numbers, TRANSFORM(ml.Layout_Model2, SELF.indexes := [LEFT.id], SELF := LEFT));
    END;

    /** `wanted` is classes, probabilities or values. */
    EXPORT DATASET(answerRec) answers(STRING wanted, DATASET(ml.Layout_Model2) model,
                                      DATASET(ml.NumericField) observations, STRING network) := FUNCTION
        numbers := PROJECT(model, TRANSFORM(cellRec,
                           SELF.id := LEFT.indexes[1], SELF.number := COUNT(LEFT.indexes), SELF := LEFT));
        byRow := PROJECT(DISTRIBUTE(observations, HASH32(wi, id)), cellRec);
        RETURN apart('apply', json.text('wanted', wanted), network,
                     DISTRIBUTE(blocksOf(numbers), ALL), blocksOf(byRow));
    END;
END;
