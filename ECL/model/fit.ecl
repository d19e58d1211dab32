IMPORT $.^.Datasets.data_types AS types;
IMPORT $.^.Internal.sharding;
IMPORT $.^.Internal.json;
IMPORT $.^.Internal.runtime;

/**
 * Trains a network, once, however often the result is used. Each epoch reaches the workunit's log.
 *
 * Pass options by name. One that is left out takes the default that docs/training.md gives.
 *
 * @param network          From model.tabular, model.cnn, model.add and the like, or Keras's to_json().
 * @param prepared         From Datasets.fromRecords, or a data set's LoadTrainData.
 * @param validation       Prepared rows to validate on, in place of a share of `prepared`.
 * @param startFrom        A trained model whose weights and preprocessing to start from.
 * @param epochs           Passes over the data.
 * @param batchSize        Rows a step.
 * @param optimizer        adam, adamw, muon, sgd, rmsprop, adagrad, adadelta, adamax or nadam. By
 *                         default muon for model.tabular, and otherwise adam.
 * @param learningRate     The rate at the start, or after the warm-up.
 * @param seed             Decides the split, the shuffle and the first weights.
 * @param schedule         How the rate falls: cosine, linear, plateau or constant.
 * @param loss             poisson, gamma or tweedie for a count or an amount, or the name of a Keras loss.
 * @param split            How validation rows are chosen: random, stratified, grouped or time.
 * @param splitBy          The field of a grouped or time split.
 * @param validationShare  The share of rows that is held out.
 * @param monitor          The validation metric that early stopping watches.
 * @param patience         Stop after this many epochs that are no better, and keep the best.
 * @param minutes          A time budget.
 * @param classWeights     'balanced', or weights such as 'yes: 10, no: 1'.
 * @param threshold        The least probability that counts as positive.
 * @param device           auto, cpu or gpu.
 * @param decay            Divides the rate by 1 + decay * step.
 * @param momentum         This and those up to scheduleDecay are the optimizer's own, as in Keras.
 * @param freeze           Layers to leave as they are: names, positions, or 'body'.
 * @param backend          What Keras runs on: torch or tensorflow.
 * @param augment          Random changes to images in training, such as 'flip, rotate: 15'.
 * @param badRows          'fail', 'skip' to leave bad rows out and count them, or 'keep' to train on outlying targets.
 * @param hold             How the rows are held: auto, stream, cache, preload or shared.
 * @param workers          How many train. By default, as many as make it faster.
 * @param strategy         How they combine their updates: sync, local, elastic or server.
 * @param compress         Under sync, sends gradients in 16 bits.
 * @param syncEvery        Under local and elastic, the steps between exchanges.
 * @param staleness        Under server, the most steps by which a gradient may lag.
 * @param timeout          Seconds after which a silent worker fails the workunit.
 * @param checkpoint       A name to save the run under. A run of that name resumes.
 * @param checkpointSteps  Steps between checkpoints.
 * @param checkpointMinutes  Minutes between checkpoints.
 * @param precision        auto, float32, bfloat16 or float16.
 * @param weightDecay      Each step shrinks the weights by this times the learning rate.
 * @param clipNorm         The greatest length of all the gradients together.
 * @param warmup           The share of the run over which the rate rises from 0.
 * @param labelSmoothing   The share of each row's target that is spread evenly over the classes.
 * @param weightAverage    Keeps a moving average of the weights as the model, with a decay such as 0.99.
 * @param variancePower    Under tweedie, the variance grows as the mean to this power, between 1 and 2.
 * @return                 A data_types.trainedModel.
 */
EXPORT types.trainedModel fit(
    STRING network, DATASET(types.np) prepared, DATASET(types.np) validation = DATASET([], types.np),
    types.trainedModel startFrom = ROW([], types.trainedModel),
    INTEGER epochs = json.unset, INTEGER batchSize = json.unset, STRING optimizer = '',
    REAL learningRate = json.unset, INTEGER seed = json.unset, STRING schedule = '', STRING loss = '',
    STRING split = '', STRING splitBy = '', REAL validationShare = json.unset, STRING monitor = '',
    INTEGER patience = json.unset, REAL minutes = json.unset, UTF8 classWeights = U8'',
    REAL threshold = json.unset, STRING device = '', REAL decay = json.unset, REAL momentum = json.unset,
    BOOLEAN nesterov = FALSE, REAL rho = json.unset, REAL epsilon = json.unset, REAL beta1 = json.unset,
    REAL beta2 = json.unset, BOOLEAN amsgrad = FALSE, REAL scheduleDecay = json.unset,
    STRING freeze = '', STRING backend = '', STRING augment = '', STRING badRows = '', STRING hold = '',
    INTEGER workers = json.unset, STRING strategy = '', BOOLEAN compress = FALSE,
    INTEGER syncEvery = json.unset, INTEGER staleness = json.unset, REAL timeout = json.unset,
    STRING checkpoint = '', INTEGER checkpointSteps = json.unset, REAL checkpointMinutes = json.unset,
    STRING precision = '',
    REAL weightDecay = json.unset, REAL clipNorm = json.unset, REAL warmup = json.unset,
    REAL labelSmoothing = json.unset, REAL weightAverage = json.unset, REAL variancePower = json.unset) := FUNCTION
    options :=
        json.whole('epochs', epochs) + json.whole('batch_size', batchSize) +
        json.text('optimizer', optimizer) + json.number('learning_rate', learningRate) +
        json.whole('seed', seed) + json.text('schedule', schedule) + json.text('loss', loss) +
        json.text('split', split) + json.text('split_by', splitBy) +
        json.number('validation_share', validationShare) + json.text('monitor', monitor) +
        json.whole('patience', patience) + json.number('minutes', minutes) +
        json.text('class_weights', classWeights) + json.number('threshold', threshold) +
        json.text('device', device) + json.number('decay', decay) +
        json.number('momentum', momentum) + json.flag('nesterov', nesterov) +
        json.number('rho', rho) + json.number('epsilon', epsilon) + json.number('beta1', beta1) +
        json.number('beta2', beta2) + json.flag('amsgrad', amsgrad) +
        json.number('schedule_decay', scheduleDecay) + json.text('freeze', freeze) +
        json.text('backend', backend) + json.text('augment', augment) +
        json.text('bad_rows', badRows) + json.text('hold', hold) + json.whole('workers', workers) +
        json.text('strategy', strategy) + json.flag('compress', compress) +
        json.whole('sync_every', syncEvery) + json.whole('staleness', staleness) +
        json.number('timeout', timeout) + json.text('checkpoint', checkpoint) +
        json.whole('checkpoint_steps', checkpointSteps) + json.number('checkpoint_minutes', checkpointMinutes) +
        json.text('precision', precision) +
        json.number('weight_decay', weightDecay) + json.number('clip_norm', clipNorm) +
        json.number('warmup', warmup) + json.number('label_smoothing', labelSmoothing) +
        json.number('weight_average', weightAverage) + json.number('power', variancePower);
    events := runtime.together('fit', options, startFrom.parts, sharding.shard(prepared, workers),
                               sharding.shard(validation, workers), network);
    RETURN runtime.modelOf(events);
END;
