IMPORT Std;
IMPORT $.^.Datasets.data_types AS types;
IMPORT $.^.Internal.scoring;
IMPORT $.^.Internal.storage;

/**
 * model.load for a Roxie query. The first request reads and checks the model. After that, the query
 * reads only its version, once a second.
 *
 * @param name       The model's logical file name, or one that a package map defines.
 * @param allowCode  Lets a model from model.custom run the Python source that it carries.
 * @return           A model for model.score, predict, explain, interval and features. It has the
 *                   version, task, classes, threshold and wuid of a data_types.trainedModel.
 */
EXPORT serve(STRING name, BOOLEAN allowCode = FALSE) := MODULE
    // Outside the #IF, since `ecl run` archives only what its own default target needs.
    SHARED loaded := $.load(name, allowCode);
#IF(__TARGET_PLATFORM__ = 'roxie')
    claimed := storage.version(name);
    // Package maps can give one name another meaning in each query of each target.
    source := Std.System.Job.Target() + ' ' + Std.System.Job.Name() + ' ' + WORKUNIT + ' ' + name;
    current := scoring.currentVersion(source);
    // A choice between datasets reads only the one that it takes. One between scalars reads both.
    SHARED STRING checked := MAP(
        current != '' => DATASET([{current}], {STRING version}),
        scoring.isKept(source, claimed) => DATASET([{(STRING)claimed}], {STRING version}),
        scoring.keepModel(storage.read(name, allowCode)))[1].version : INDEPENDENT;
    SHARED trained := FROMJSON(types.trainedModel - parts, scoring.keptOverview((DATA)checked));
    EXPORT STRING version := checked;
    EXPORT DATASET(types.modelPart) parts := DATASET([{1, (DATA)checked}], types.modelPart) + storage.leave(allowCode);
#ELSE
    SHARED trained := loaded;
    EXPORT STRING version := trained.version;
    EXPORT DATASET(types.modelPart) parts := trained.parts;
#END
    EXPORT STRING task := trained.task;
    EXPORT SET OF UTF8 classes := trained.classes;
    EXPORT REAL8 threshold := trained.threshold;
    EXPORT STRING wuid := trained.wuid;
END;
