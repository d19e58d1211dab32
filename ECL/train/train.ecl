IMPORT $.^.model;

/** model.train, under the name that programs for GPU-Deep-Learning use. */
EXPORT train := model.train;
