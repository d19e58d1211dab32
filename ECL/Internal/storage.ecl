IMPORT Std;
IMPORT $.runtime;
IMPORT $.^.Datasets.data_types AS types;

/**
 * Keeps models in logical files.
 *
 * OUTPUT's OVERWRITE, and renaming too, delete the old file before the new one is there. So a
 * model's name is a superfile, and its one subfile is swapped in a transaction. The last part is
 * written first, so that a Roxie request reads one row to learn the version.
 */
EXPORT storage := MODULE
    /** Leave to run a model's source travels with it as part 0, and is never taken from a file. */
    EXPORT DATASET(types.modelPart) leave(BOOLEAN allowCode) := DATASET([{0, D''}], types.modelPart)(allowCode);

    EXPORT DATASET(types.modelPart) read(STRING name, BOOLEAN allowCode) :=
        DATASET(name, types.modelPart, THOR)(part > 0) + leave(allowCode);

    /** The checksum that ends a model, unchecked. OPT keeps this short read apart from a whole one. */
    EXPORT DATA version(STRING name) := FUNCTION
        endings := PROJECT(DATASET(name, types.modelPart, THOR, OPT),
                           TRANSFORM({DATA ending}, SELF.ending := LEFT.bytes[MAX(1, LENGTH(LEFT.bytes) - 63)..]));
        RETURN NOFOLD(CHOOSEN(endings, 1))[1].ending;  // or Roxie's agents would read on to the end
    END;

    SHARED STRING subfile(STRING name) := Std.File.GetSuperFileSubName(name, 1);

    SHARED BOOLEAN mayReplace(STRING name) := MAP(
        NOT Std.File.FileExists(name) => TRUE,
        NOT Std.File.SuperFileExists(name) => FALSE,
        Std.File.GetSuperFileSubCount(name) = 0 => TRUE,
        Std.File.GetSuperFileSubCount(name) = 1 AND
            REGEXFIND('::model_w[0-9]{8}-[0-9]{6}[^:]*_[0-9]+$', subfile(name), NOCASE));

    EXPORT write(DATASET(types.modelPart) parts, STRING name) := FUNCTION
        ending := '::model_' + WORKUNIT + '_' + (STRING)SUM(parts, HASH32(bytes));
        swapIn := SEQUENTIAL(
            OUTPUT(SORT(DISTRIBUTE(parts(part > 0), 0), -part, LOCAL), , name + ending, OVERWRITE),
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
