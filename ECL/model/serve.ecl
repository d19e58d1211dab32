IMPORT $.^.Datasets.data_types AS types;
IMPORT $.^.Internal.scoring;
IMPORT $.^.Internal.storage;

/**
 * model.load for a Roxie query. The first request reads and checks the model, and later ones read
 * only its version. The result is for model.score, predict, explain and features, and has no
 * history or layers.
 *
 * @param name       The model's logical file name, or one that a package map defines.
 * @param allowCode  Lets a model from model.custom run the Python source that it carries.
 */
EXPORT types.trainedModel serve(STRING name, BOOLEAN allowCode = FALSE) := FUNCTION
#IF(__TARGET_PLATFORM__ = 'roxie')
    version := storage.version(name) : INDEPENDENT;
    kept := scoring.keptOverview(version) : INDEPENDENT;
    overview := IF(kept != U8'', DATASET([{kept}], {UTF8 detail}),
                   PROJECT(scoring.keepModel(storage.read(name, allowCode)), {UTF8 detail}))[1].detail : INDEPENDENT;
    // By way of the overview, so that the model is kept before anything uses its version.
    checked := IF(overview = U8'', D'', version);
    RETURN ROW(TRANSFORM(types.trainedModel,
                         SELF.parts := DATASET([{1, checked}], types.modelPart) + storage.leave(allowCode),
                         SELF.version := (STRING)checked,
                         SELF := FROMJSON(types.trainedModel - parts, overview)));
#ELSE
    RETURN $.load(name, allowCode);
#END
END;
