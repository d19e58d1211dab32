IMPORT Python3;
IMPORT Std;
IMPORT $.requests;
IMPORT $.runtime;
IMPORT $.^.Datasets.data_types AS types;

/**
 * Keeps models in logical files.
 *
 * OUTPUT's OVERWRITE, and renaming too, delete the old file before the new one is there. So a
 * model's name is a superfile, and its one subfile is swapped in a transaction, which moves the
 * old one to NAME::previous. The last part is written first, so that Roxie reads one row to learn
 * the version.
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

    // The transaction must hold the queue open for the first, and the files for the second.
    SHARED awaitTurn(STRING dali, STRING wuid, STRING queue, STRING file, STRING missing) := EMBED(Python3)
        try:
            from hpcc_dl.embed import locks
        except ModuleNotFoundError:
            raise RuntimeError(missing) from None
        locks.await_turn(dali, wuid, queue, file)
    ENDEMBED;

    SHARED awaitReaders(STRING dali, STRING wuid, SET OF STRING names, STRING file) := EMBED(Python3)
        from hpcc_dl.embed import locks
        locks.await_readers(dali, wuid, names, file)
    ENDEMBED;

    /** A name as Dali spells it: with the user's scope, in lower case, and with no spaces round its parts. */
    SHARED STRING full(STRING name) :=
        TRIM(REGEXREPLACE(' *:: *', Std.System.Thorlib.getExpandLogicalName(name), '::'), LEFT, RIGHT);

    /** A superfile's subfile, or '' if it has none. */
    SHARED STRING subfile(STRING name) := IF(Std.File.SuperFileExists(name), Std.File.GetSuperFileSubName(name, 1), '');

    SHARED BOOLEAN mayReplace(STRING name) := MAP(
        NOT Std.File.FileExists(name) => TRUE,
        NOT Std.File.SuperFileExists(name) => FALSE,
        Std.File.GetSuperFileSubCount(name) = 0 => TRUE,
        Std.File.GetSuperFileSubCount(name) = 1 AND
            REGEXFIND('::model_w[0-9]{8}-[0-9]{6}[^:]*_[0-9]+$', subfile(name), NOCASE));

    /** Makes `file` the model of `name`. Until a transaction ends, it sees the files as they were. */
    SHARED commit(STRING name, STRING file) := FUNCTION
        previous := name + '::previous';
        queue := name + '::save_queue';
        replaced := subfile(name);
        dropped := subfile(previous);
        isUnused := dropped != full(file) AND COUNT(Std.File.LogicalFileSuperOwners('~' + dropped)) = 1;
        dali := Std.System.Job.DaliServer();
        swap := SEQUENTIAL(
            IF(replaced != '', SEQUENTIAL(
                IF(dropped != '', Std.File.RemoveSuperFile(previous, '~' + dropped, del := isUnused)),
                // If Dali puts this transaction off and another save lands meanwhile, this step fails it.
                Std.File.AddSuperFile(previous, '~' + replaced),
                Std.File.RemoveSuperFile(name, '~' + replaced))),
            Std.File.AddSuperFile(name, file),
            awaitReaders(dali, WORKUNIT, [full(name), full(previous), dropped], full(file)));
        RETURN NOTHOR(SEQUENTIAL(
            Std.File.CreateSuperFile(queue, allowExist := TRUE),
            Std.File.StartSuperFileTransaction(),
            Std.File.CreateSuperFile(queue, allowExist := TRUE),  // which only opens it
            awaitTurn(dali, WORKUNIT, full(queue), full(file), requests.missing),
            IF(replaced != full(file), swap),  // a resubmitted workunit may have saved this very model
            Std.File.FinishSuperFileTransaction(),
            // A save that found the name empty has no step that another's landing would fail.
            IF(Std.File.GetSuperFileSubCount(name) > 1, SEQUENTIAL(
                Std.File.RemoveSuperFile(name, file),
                FAIL('model.save: another save took "' + name + '" while this one was put off. ' +
                     'The new model is kept as "~' + full(file) + '", for model.load.')))));
    END;

    EXPORT write(DATASET(types.modelPart) parts, STRING name) := FUNCTION
        previous := name + '::previous';
        inspected := runtime.resultOf(runtime.run('inspect', parts := parts));
        STRING ending := '::model_' + WORKUNIT + '_' + (STRING)HASH64(inspected) : INDEPENDENT;
        RETURN SEQUENTIAL(
            IF(NOT mayReplace(name),
               FAIL('model.save: expected "' + name + '" to be free or a saved model, but it holds other data.')),
            IF(NOT mayReplace(previous) OR Std.Str.StartsWith(subfile(previous), full(previous) + '::'),
               FAIL('model.save: expected "' + previous + '" to be free for the model that is replaced, ' +
                    'but it holds other data.')),
            IF(NOT Std.File.FileExists(name + ending),
               OUTPUT(SORT(DISTRIBUTE(parts(part > 0), 0), -part, LOCAL), , name + ending, OVERWRITE)),
            commit(name, name + ending));
    END;
END;
