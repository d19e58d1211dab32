IMPORT $.^.layers;

/** The layers, as in model.add.dense(network, 'relu', 512). */
EXPORT add := layers;
