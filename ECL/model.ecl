IMPORT $.Datasets.data_types AS types;
IMPORT $.Internal.description;
IMPORT $.Internal.json;
IMPORT $.Internal.runtime;
IMPORT $.Internal.storage;

/** Describes networks, trains them, and uses what they have learnt. */
EXPORT model := MODULE
    SHARED unset := json.unset;
    SHARED noData := DATASET([], types.np);

    // Within this module, a bare `evaluate` would be ECL's own action.
    SHARED measured(types.trainedModel trained, DATASET(types.np) prepared, UTF8 options) :=
        FROMJSON(types.evaluation, runtime.resultOf(runtime.run('evaluate', options, trained.parts, prepared)));

    /** An empty network, to add layers to. Given one, model.fit picks a network that suits the data. */
    EXPORT STRING init() := description.empty;

    /** The layers, as in model.add.dense(network, 'relu', 512). */
    EXPORT add := $.layers;

    /**
     * A multi-layer perceptron: dense layers, each followed by dropout, and then the output.
     *
     * @param shape        The hidden layers' sizes.
     * @param activations  [hidden, final]. By default relu, and whatever suits the task.
     * @param IOshape      [inputs, outputs]. By default, or where one is 0, it follows from the data.
     * @param dropout      The share to drop. By default 0.2.
     */
    EXPORT STRING mlp(SET OF INTEGER shape, SET OF STRING activations = [], SET OF INTEGER IOshape = [],
                      REAL dropout = unset) :=
        description.append(init(), 'mlp',
            json.numbers('hidden', shape) + json.texts('activations', activations) +
            json.numbers('sizes', IOshape) + json.number('dropout', dropout));

    /**
     * A convolutional network for images: blocks of a 3 by 3 convolution and 2 by 2 pooling, then
     * dense layers with dropout, and then the output.
     *
     * @param filters  How many filters each block has.
     * @param hidden   The dense layers' sizes. By default [128].
     * @param shape    An image's [height, width, channels]. By default, the data's own.
     * @param dropout  The share to drop. By default 0.3.
     */
    EXPORT STRING cnn(SET OF INTEGER filters, SET OF INTEGER hidden = [], SET OF INTEGER shape = [],
                      REAL dropout = unset) :=
        description.append(init(), 'cnn',
            json.numbers('filters', filters) + json.numbers('hidden', hidden) +
            json.numbers('shape', shape) + json.number('dropout', dropout));

    /**
     * Lists a network's layers without training it. A trained model has its own, as `layers`.
     *
     * @param network   The network.
     * @param prepared  The data, where the network takes its sizes from it.
     * @return          A row a layer: position, name, kind, shape and parameters.
     */
    EXPORT DATASET(types.layerRec) summary(STRING network, DATASET(types.np) prepared = noData) :=
        FROMJSON({DATASET(types.layerRec) layers {XPATH('layers')}},
                 runtime.resultOf(runtime.run('summary', blocks := prepared, network := network))).layers;

    /**
     * Trains a network, once, however often the result is used. Each epoch reaches the workunit's log.
     *
     * Pass options by name. One that is left out takes the default that docs/training.md gives.
     *
     * @param network          From model.mlp, model.cnn or model.add, or Keras's to_json().
     * @param prepared         From Datasets.fromRecords, or a data set's LoadTrainData.
     * @param validation       Prepared rows to validate on, in place of a share of `prepared`.
     * @param startFrom        A trained model whose weights and preprocessing to carry on from.
     * @param epochs           Passes over the data.
     * @param batchSize        Rows a step.
     * @param optimizer        adam, sgd, rmsprop, adagrad, adadelta, adamax or nadam.
     * @param learningRate     The starting rate.
     * @param seed             Decides the split, the shuffle and the first weights.
     * @param schedule         How the rate falls: cosine, linear, plateau or constant.
     * @param loss             The name of a Keras loss.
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
     * @param momentum         This and the rest are the optimizer's own, as Keras defines them.
     * @return                 A data_types.trainedModel.
     */
    EXPORT types.trainedModel fit(
        STRING network, DATASET(types.np) prepared, DATASET(types.np) validation = noData,
        types.trainedModel startFrom = ROW([], types.trainedModel),
        INTEGER epochs = unset, INTEGER batchSize = unset, STRING optimizer = '',
        REAL learningRate = unset, INTEGER seed = unset, STRING schedule = '', STRING loss = '',
        STRING split = '', STRING splitBy = '', REAL validationShare = unset, STRING monitor = '',
        INTEGER patience = unset, REAL minutes = unset, UTF8 classWeights = U8'',
        REAL threshold = unset, STRING device = '', REAL decay = unset, REAL momentum = unset,
        BOOLEAN nesterov = FALSE, REAL rho = unset, REAL epsilon = unset, REAL beta1 = unset,
        REAL beta2 = unset, BOOLEAN amsgrad = FALSE, REAL scheduleDecay = unset) := FUNCTION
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
            json.number('schedule_decay', scheduleDecay);
        events := runtime.run('fit', options, startFrom.parts, prepared, validation, network);
        RETURN runtime.trained(events, runtime.partsOf(events));
    END;

    /**
     * Measures a model on labelled rows, exactly, wherever on the cluster they are.
     *
     * @param trained    The model.
     * @param prepared   From Datasets.fromRecords, or a data set's LoadTestData.
     * @param threshold  Overrules the model's own.
     * @param device     auto, cpu or gpu.
     * @return           A data_types.evaluation: summary, task, rowCount and loss; a classifier's
     *                   accuracy, precision, recall, f1, rocAuc, prAuc, classes and confusion; and
     *                   a regression's mae, rmse and r2.
     */
    EXPORT types.evaluation evaluate(types.trainedModel trained, DATASET(types.np) prepared,
                                          REAL threshold = unset, STRING device = '') :=
        measured(trained, prepared, json.number('threshold', threshold) + json.text('device', device));

    /**
     * Predicts for records of any layout, on every worker at once. Fields are matched by name, and
     * the target need not be among them.
     *
     * @param trained    The model.
     * @param records    The records.
     * @param prefix     A constant to put before each added field's name.
     * @param badRows    'fail', or 'keep' to return a bad row with its problem and no prediction.
     * @param threshold  Overrules the model's own.
     * @param device     auto, cpu or gpu.
     * @return           The same rows in the same order, with these fields added:
     *                   UTF8 prediction, the target's own label or value;
     *                   REAL8 value, a regression's result or the positive class's probability;
     *                   REAL8 confidence, the probability of the prediction;
     *                   SET OF REAL8 outputs, every class's probability or every value;
     *                   UTF8 problem, empty unless the row is bad.
     */
    EXPORT score(trained, records, prefix = '\'\'', badRows = '\'\'', threshold = -2147483648,
                 device = '\'\'') := FUNCTIONMACRO
        LOCAL dlOptions := #$.Internal.json.text('bad_rows', badRows) +
                           #$.Internal.json.number('threshold', threshold) +
                           #$.Internal.json.text('device', device);
        LOCAL dlRows := UNGROUP(records);
        LOCAL dlAnswers := #$.Internal.runtime.answers(trained.parts, #$.Internal.pack(dlRows, U8''), dlOptions);
        RETURN #$.Internal.withAnswers(dlRows, dlAnswers, prefix);
    ENDMACRO;

    /**
     * Gives a binary or multilabel model another threshold, which is saved with it.
     *
     * @param trained    The model.
     * @param threshold  The least probability that counts as positive.
     */
    EXPORT types.trainedModel withThreshold(types.trainedModel trained, REAL threshold) := FUNCTION
        events := runtime.run('threshold', json.number('threshold', threshold), trained.parts);
        RETURN runtime.trained(events, runtime.partsOf(events));
    END;

    /**
     * An action that saves a model. An earlier one of that name stays whole until this one is.
     *
     * @param trained  The model.
     * @param name     A logical file name, such as '~models::churn'.
     */
    EXPORT save(types.trainedModel trained, STRING name) := storage.write(trained.parts, name);

    /**
     * The model that model.save stored.
     *
     * @param name  Its logical file name.
     */
    EXPORT types.trainedModel load(STRING name) :=
        runtime.trained(runtime.run('inspect', parts := storage.read(name)), storage.read(name));

    /**
     * model.fit with its options as records. It holds out 20% of the rows, and keeps the rate steady.
     *
     * @param network     The network.
     * @param optimizer   The keys model, lr, momentum, decay, nesterov, rho, epsilon, beta_1, beta_2,
     *                    amsgrad, schedule_decay and loss_function. Those that do not apply are ignored.
     * @param parameters  The keys batch_size (128) and epochs (5).
     * @param prepared    The data.
     */
    EXPORT types.trainedModel train(STRING network, DATASET(types.optimizerRec) optimizer,
                                         DATASET(types.parameterRec) parameters, DATASET(types.np) prepared) := FUNCTION
        keysRec := RECORD
            DATASET(types.optimizerRec) optimizer {XPATH('optimizer')};
            DATASET(types.parameterRec) parameters {XPATH('parameters')};
        END;
        options := U8', ' + TOJSON(ROW({optimizer, parameters}, keysRec));
        events := runtime.run('train', options, blocks := prepared, network := network);
        RETURN runtime.trained(events, runtime.partsOf(events));
    END;

    /** model.evaluate as one line: 'Test Loss: 0.06 | Test Accuracy: 0.98'. */
    EXPORT STRING test(types.trainedModel trained, DATASET(types.np) prepared) :=
        measured(trained, prepared, U8'').summary;

    /**
     * model.score as one-hot rows.
     *
     * @param trained  A classifier.
     * @param records  Records of any layout.
     * @return         A DATASET(data_types.oneHot): a row for each record, in order.
     */
    EXPORT predict(trained, records) := FUNCTIONMACRO
        RETURN #$.Internal.runtime.oneHots(trained.parts, #$.Internal.pack(records, U8''));
    ENDMACRO;
END;
