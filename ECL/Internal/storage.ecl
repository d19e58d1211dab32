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
    /** Leave to run a model's source travels with it as part 0, and is never taken from a file. */
    EXPORT DATASET(types.modelPart) leave(BOOLEAN allowCode) := DATASET([{0, D''}], types.modelPart)(allowCode);

    EXPORT DATASET(types.modelPart) read(STRING name, BOOLEAN allowCode) :=
        DATASET(name, types.modelPart, THOR)(part > 0) + leave(allowCode);

    /** The checksum that ends a model, unchecked. Roxie holds the file in memory, and copies little. */
    EXPORT DATA version(STRING name) := FUNCTION
        DATA ending(DATA bytes) := bytes[MAX(1, LENGTH(bytes) - 63)..];
        endings := PROJECT(DATASET(name, types.modelPart, THOR, PRELOAD),
                           TRANSFORM(types.modelPart, SELF.bytes := ending(LEFT.bytes), SELF := LEFT));
        RETURN ROLLUP(SORT(NOFOLD(endings), part), TRUE,
                      TRANSFORM(types.modelPart, SELF.bytes := ending(LEFT.bytes + RIGHT.bytes), SELF := RIGHT))[1].bytes;
    END;

    SHARED STRING subfile(STRING name) := Std.File.GetSuperFileSubName(name, 1);

    SHARED BOOLEAN mayReplace(STRING name) := MAP(
        NOT Std.File.FileExists(name) => TRUE,
        NOT Std.File.SuperFileExists(name) => FALSE,
        Std.File.GetSuperFileSubCount(name) = 0 => TRUE,
        Std.File.GetSuperFileSubCount(name) = 1 AND REGEXFIND('::model_[^:]*$', subfile(name)));

    EXPORT write(DATASET(types.modelPart) parts, STRING name) := FUNCTION
        ending := '::model_' + WORKUNIT + '_' + (STRING)SUM(parts, HASH32(bytes));
        swapIn := SEQUENTIAL(
            OUTPUT(parts(part > 0), , name + ending, OVERWRITE),
            Std.File.StartSuperFileTransaction(),
            Std.File.ClearSuperFile(name, del := TRUE),
            Std.File.AddSuperFile(name, name + ending),
            Std.File.FinishSuperFileTransaction());
        RETURN SEQUENTIAL(
            IF(NOT mayReplace(name),
               FAIL('model.save: expected "' + name + '" to be free or a saved model, but it holds other data.')),
            EVALUATE(runtime.resultOf(runtime.run('inspect', parts := parts))),
            Std.File.CreateSuperFile(name, allowExist := TRUE),
            // A resubmitted workunit may have saved this very model already.
            IF(NOT REGEXFIND(ending + '$', subfile(name), NOCASE), swapIn));
    END;
END;
