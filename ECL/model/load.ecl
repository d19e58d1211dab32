IMPORT $.^.Datasets.data_types AS types;
IMPORT $.^.Internal.runtime;
IMPORT $.^.Internal.storage;

/**
 * The model that model.save stored.
 *
 * @param name  Its logical file name.
 */
EXPORT types.trainedModel load(STRING name) :=
    runtime.trained(runtime.run('inspect', parts := storage.read(name)), storage.read(name));
