IMPORT Std;
IMPORT $.runtime;
IMPORT $.^.Datasets.data_types AS types;

/**
 * Keeps models in logical files.
 *
 * OUTPUT's OVERWRITE, and renaming too, delete the old file before the new one is there. So a
 * model's name is a superfile, and its one subfile is swapped in a transaction.
 */
EXPORT storage := MODULE
    EXPORT DATASET(types.modelPart) read(STRING name) := DATASET(name, types.modelPart, THOR);

    SHARED BOOLEAN mayReplace(STRING name) := MAP(
        NOT Std.File.FileExists(name) => TRUE,
        NOT Std.File.SuperFileExists(name) => FALSE,
        Std.File.GetSuperFileSubCount(name) = 0 => TRUE,
        Std.File.GetSuperFileSubCount(name) = 1 AND
            REGEXFIND('::model_[^:]*$', Std.File.GetSuperFileSubName(name, 1)));

    EXPORT write(DATASET(types.modelPart) parts, STRING name) := FUNCTION
        draft := name + '::model_' + WORKUNIT + '_' + (STRING)SUM(parts, HASH32(bytes));
        RETURN SEQUENTIAL(
            IF(NOT mayReplace(name),
               FAIL('model.save: expected "' + name + '" to be free or a saved model, but it holds other data.')),
            EVALUATE(runtime.resultOf(runtime.run('inspect', parts := parts))),
            OUTPUT(parts, , draft),
            Std.File.CreateSuperFile(name, allowExist := TRUE),
            Std.File.StartSuperFileTransaction(),
            Std.File.ClearSuperFile(name, del := TRUE),
            Std.File.AddSuperFile(name, draft),
            Std.File.FinishSuperFileTransaction());
    END;
END;
