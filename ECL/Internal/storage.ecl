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

    EXPORT write(DATASET(types.modelPart) parts, STRING name) := FUNCTION
        draft := name + '::' + WORKUNIT + '_' + (STRING)SUM(parts, HASH32(bytes));
        isOtherFile := Std.File.FileExists(name) AND NOT Std.File.SuperFileExists(name);
        RETURN SEQUENTIAL(
            IF(isOtherFile, FAIL('Expected "' + name + '" to be free or a saved model, but it is another file.')),
            EVALUATE(runtime.resultOf(runtime.run('inspect', parts := parts))),
            OUTPUT(parts, , draft),
            Std.File.CreateSuperFile(name, allowExist := TRUE),
            Std.File.StartSuperFileTransaction(),
            Std.File.ClearSuperFile(name, del := TRUE),
            Std.File.AddSuperFile(name, draft),
            Std.File.FinishSuperFileTransaction());
    END;
END;
