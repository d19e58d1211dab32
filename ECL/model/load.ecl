IMPORT $.^.Datasets.data_types AS types;
IMPORT $.^.Internal.runtime;
IMPORT $.^.Internal.storage;

/**
 * The model that model.save stored.
 *
 * @param name       Its logical file name.
 * @param allowCode  Lets a model from model.custom run the Python source that it carries.
 */
EXPORT types.trainedModel load(STRING name, BOOLEAN allowCode = FALSE) := FUNCTION
    parts := storage.read(name, allowCode);
    RETURN runtime.trained(runtime.run('inspect', parts := parts), parts);
END;
