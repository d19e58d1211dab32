IMPORT $.^.Datasets.data_types AS types;
IMPORT $.^.Internal.runtime;

/**
 * Lists a network's layers without training it. A trained model has its own, as `layers`.
 *
 * @param network   The network.
 * @param prepared  The data, where the network takes its sizes from it.
 * @return          A row a layer: position, name, kind, shape and parameters.
 */
EXPORT DATASET(types.layerRec) summary(STRING network, DATASET(types.np) prepared = DATASET([], types.np)) :=
    FROMJSON({DATASET(types.layerRec) layers {XPATH('layers')}},
             runtime.resultOf(runtime.run('summary', blocks := prepared, network := network))).layers;
