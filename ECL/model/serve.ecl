IMPORT $.^.Datasets.data_types AS types;
IMPORT $.^.Internal.scoring;
IMPORT $.^.Internal.storage;

/**
 * model.load for a published Roxie query. The file is read and checked once, as Roxie loads the
 * query, and not for each request.
 *
 * @param name       A constant: the model's logical file name, or one that a package map defines.
 * @param allowCode  A constant. Lets a model from model.custom run the source that it carries.
 */
EXPORT types.trainedModel serve(STRING name, BOOLEAN allowCode = FALSE) := FUNCTION
    // One ONCE may not use another, so each reads the file.
    parts := storage.read(name, allowCode) : ONCE;
    overview := FROMJSON(types.trainedModel - parts, scoring.overview(storage.read(name, allowCode))) : ONCE;
    RETURN ROW(TRANSFORM(types.trainedModel, SELF.parts := parts, SELF := overview));
END;
