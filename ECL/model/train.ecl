IMPORT $.^.Datasets.data_types AS types;
IMPORT $.^.Internal.sharding;
IMPORT $.^.Internal.runtime;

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
                                DATASET(types.parameterRec) parameters,
                                DATASET(types.np) prepared) := FUNCTION
    keysRec := RECORD
        DATASET(types.optimizerRec) optimizer {XPATH('optimizer')};
        DATASET(types.parameterRec) parameters {XPATH('parameters')};
    END;
    options := U8', ' + TOJSON(ROW({optimizer, parameters}, keysRec));
    events := runtime.together('train', options, blocks := sharding.shard(prepared, 0), network := network);
    RETURN runtime.modelOf(events);
END;
