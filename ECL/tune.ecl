IMPORT $.Datasets.data_types AS types;
IMPORT $.Internal.json;
IMPORT $.Internal.runtime;
IMPORT $.Internal.sharding;

/** Finds the best model, and says how good a way of training is. Trainings run side by side. */
EXPORT tune := MODULE
    /**
     * Some values to try. Join choices and ranges with + to make a space.
     *
     * @param name     hidden, filters, members, activation or dropout, of a ready-made network; network;
     *                 or epochs, batchSize, optimizer, learningRate, schedule, decay, augment, weightDecay,
     *                 clipNorm, warmup, labelSmoothing, weightAverage or an optimizer's own option.
     * @param choices  As text, such as ['64', '256, 128'] for hidden. One choice fixes a setting.
     */
    EXPORT UTF8 choice(STRING name, SET OF STRING choices) :=
        U8', ' + json.object(json.text('name', name) + json.texts('choices', choices));

    /**
     * A range of numbers to try.
     *
     * @param name         As for choice.
     * @param low          The least.
     * @param high         The greatest.
     * @param logarithmic  Tries each order of magnitude alike, as suits a learning rate.
     */
    EXPORT UTF8 between(STRING name, REAL low, REAL high, BOOLEAN logarithmic = FALSE) :=
        U8', ' + json.object(json.text('name', name) + json.number('low', low) +
                             json.number('high', high) + json.flag('logarithmic', logarithmic));

    /**
     * Trains many models, and returns the one that does best on the validation rows.
     *
     * @param space       From choice and between. '' searches the usual space of model.tabular.
     * @param prepared    From Datasets.fromRecords, or a data set's LoadTrainData.
     * @param network     The ready-made network whose arguments are searched. By default an MLP.
     * @param validation  Prepared rows to compare trials on, in place of a share of `prepared`.
     * @param method      tpe, random or grid.
     * @param trials      How many. By default 20, or the whole grid.
     * @param minutes     A time budget for the whole search.
     * @param finishAll   Lets weak trials run to their end.
     * @param monitor     The validation metric that ranks the trials.
     * @param checkpoint  A name to save the trials under. A search of that name resumes.
     * @param sampleRows  Of more rows, the trials get a sample of about so many. By default a million, within 8 GB.
     * @param epochs      This and the rest are as in model.fit.
     * @return            A data_types.trainedModel, whose leaderboard has a trialRec for each trial.
     */
    EXPORT types.trainedModel search(
        UTF8 space, DATASET(types.np) prepared, STRING network = '',
        DATASET(types.np) validation = DATASET([], types.np), STRING method = '',
        INTEGER trials = json.unset, REAL minutes = json.unset, BOOLEAN finishAll = FALSE,
        STRING monitor = '', STRING checkpoint = '', INTEGER epochs = json.unset,
        INTEGER seed = json.unset, STRING split = '', STRING splitBy = '',
        REAL validationShare = json.unset, UTF8 classWeights = U8'', INTEGER workers = json.unset,
        STRING device = '', REAL timeout = json.unset, INTEGER sampleRows = json.unset,
        STRING loss = '', REAL variancePower = json.unset) := FUNCTION
        searching := json.text('method', method) + json.whole('trials', trials) + json.flag('finish_all', finishAll) +
                     json.whole('sample_rows', sampleRows);
        options :=
            json.raw('space', U8'[' + space[3..] + U8']') + json.raw('search', json.object(searching)) +
            json.number('minutes', minutes) + json.text('monitor', monitor) +
            json.text('checkpoint', checkpoint) + json.whole('epochs', epochs) + json.whole('seed', seed) +
            json.text('split', split) + json.text('split_by', splitBy) +
            json.number('validation_share', validationShare) + json.text('class_weights', classWeights) +
            json.whole('workers', workers) + json.text('device', device) + json.number('timeout', timeout) +
            json.text('loss', loss) + json.number('power', variancePower);
        events := runtime.together('search', options, blocks := sharding.shard(prepared, 0),
                                   validation := sharding.shard(validation, 0), network := network);
        RETURN runtime.modelOf(events);
    END;

    /**
     * Trains on all but one part of the rows and measures on that part, for each part in turn.
     * Encoders are fitted inside each fold.
     *
     * @param network   As in model.fit.
     * @param prepared  From Datasets.fromRecords, or a data set's LoadTrainData.
     * @param folds     How many. By default 5.
     * @param split     stratified (the default for classes), random, grouped or time.
     * @param splitBy   The field of grouped or time folds.
     * @param epochs    This and the rest are as in model.fit, but for sampleRows, which is as in search.
     * @return          A data_types.foldRec for each fold.
     */
    EXPORT DATASET(types.foldRec) crossValidate(
        STRING network, DATASET(types.np) prepared, INTEGER folds = json.unset, STRING split = '',
        STRING splitBy = '', INTEGER epochs = json.unset, INTEGER batchSize = json.unset,
        STRING optimizer = '', REAL learningRate = json.unset, INTEGER seed = json.unset,
        REAL validationShare = json.unset, STRING monitor = '', INTEGER patience = json.unset,
        UTF8 classWeights = U8'', STRING augment = '', INTEGER workers = json.unset,
        STRING device = '', REAL timeout = json.unset,
        REAL weightDecay = json.unset, REAL clipNorm = json.unset, REAL warmup = json.unset,
        REAL labelSmoothing = json.unset, REAL weightAverage = json.unset,
        INTEGER sampleRows = json.unset, STRING loss = '', REAL variancePower = json.unset) := FUNCTION
        options :=
            json.whole('folds', folds) + json.text('split', split) + json.text('split_by', splitBy) +
            json.whole('epochs', epochs) + json.whole('batch_size', batchSize) +
            json.text('optimizer', optimizer) + json.number('learning_rate', learningRate) +
            json.whole('seed', seed) + json.number('validation_share', validationShare) +
            json.text('monitor', monitor) + json.whole('patience', patience) +
            json.text('class_weights', classWeights) + json.text('augment', augment) +
            json.whole('workers', workers) + json.text('device', device) + json.number('timeout', timeout) +
            json.number('weight_decay', weightDecay) + json.number('clip_norm', clipNorm) +
            json.number('warmup', warmup) + json.number('label_smoothing', labelSmoothing) +
            json.number('weight_average', weightAverage) + json.whole('sample_rows', sampleRows) +
            json.text('loss', loss) + json.number('power', variancePower);
        events := runtime.together('folds', options, blocks := sharding.shard(prepared, 0), network := network);
        RETURN FROMJSON({DATASET(types.foldRec) folds {XPATH('folds')}}, runtime.resultOf(events)).folds;
    END;
END;
