IMPORT $.^.model;

/** model.test, under the name that programs for GPU-Deep-Learning use. */
EXPORT test := model.test;
