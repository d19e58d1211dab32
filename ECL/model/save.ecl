IMPORT $.^.Datasets.data_types AS types;
IMPORT $.^.Internal.storage;

/**
 * An action that saves a model. An earlier one of that name stays whole until this one is, and is
 * then kept as name + '::previous'. If the name stays in use for 15 seconds, the save fails.
 *
 * @param trained  The model.
 * @param name     A logical file name, such as '~models::churn'.
 */
EXPORT save(types.trainedModel trained, STRING name) := storage.write(trained.parts, name);
