IMPORT Std;
IMPORT $.runtime;
IMPORT $.^.Datasets.data_types AS types;

/**
 * Keeps models in logical files.
 *
 * OUTPUT's OVERWRITE, and renaming too, delete the old file before the new one is there. So a
 * model's name is a superfile, and its one subfile is swapped in a transaction, which moves the
 * old one to NAME::previous. The last part is written first, so that Roxie reads one row to learn
 * the version. The subfile's description sums the model up, so that a list need open no file.
 */
EXPORT storage := MODULE
    SHARED modelEnding := '::model_w[0-9]{8}-[0-9]{6}[^:]*_[0-9]+$';
    SHARED entryMark := 'DeepLearning model ';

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

    /** A name as Dali spells it: with the user's scope, in lower case, and with no spaces round its parts. */
    SHARED STRING full(STRING name) :=
        TRIM(REGEXREPLACE(' *:: *', Std.System.Thorlib.getExpandLogicalName(name), '::'), LEFT, RIGHT);

    /** A superfile's subfile, or '' if it has none. */
    SHARED STRING subfile(STRING name) := IF(Std.File.SuperFileExists(name), Std.File.GetSuperFileSubName(name, 1), '');

    SHARED BOOLEAN mayReplace(STRING name) := MAP(
        NOT Std.File.FileExists(name) => TRUE,
        NOT Std.File.SuperFileExists(name) => FALSE,
        Std.File.GetSuperFileSubCount(name) = 0 => TRUE,
        Std.File.GetSuperFileSubCount(name) = 1 AND REGEXFIND(modelEnding, subfile(name), NOCASE));

    /** Makes `file` the model of `name`. Until a transaction ends, it sees the files as they were. */
    SHARED commit(STRING name, STRING file) := FUNCTION
        previous := name + '::previous';
        queue := name + '::save_queue';
        replaced := subfile(name);
        dropped := subfile(previous);
        isUnused := dropped != full(file) AND COUNT(Std.File.LogicalFileSuperOwners('~' + dropped)) = 1;
        swap := SEQUENTIAL(
            IF(replaced != '', SEQUENTIAL(
                IF(dropped != '', Std.File.RemoveSuperFile(previous, '~' + dropped, del := isUnused)),
                // If Dali puts this transaction off and another save lands meanwhile, this step fails it.
                Std.File.AddSuperFile(previous, '~' + replaced),
                Std.File.RemoveSuperFile(name, '~' + replaced))),
            Std.File.AddSuperFile(name, file),
            runtime.awaitReaders([full(name), full(previous), dropped], full(file)));
        RETURN NOTHOR(SEQUENTIAL(
            Std.File.CreateSuperFile(queue, allowExist := TRUE),
            Std.File.StartSuperFileTransaction(),
            Std.File.CreateSuperFile(queue, allowExist := TRUE),  // which only opens it
            runtime.awaitTurn(full(queue), full(file)),
            IF(replaced != full(file), swap),  // a resubmitted workunit may have saved this very model
            Std.File.FinishSuperFileTransaction(),
            // A save that found the name empty has no step that another's landing would fail.
            IF(Std.File.GetSuperFileSubCount(name) > 1, SEQUENTIAL(
                Std.File.RemoveSuperFile(name, file),
                FAIL('model.save: another save took "' + name + '" while this one was put off. ' +
                     'The new model is kept as "~' + full(file) + '", for model.load.')))));
    END;

    SHARED entryRec := {types.savedModelRec - [name, saved, size, previousVersion, note]};

    SHARED STRING description(STRING file) := IF(file = '', '', Std.File.GetFileDescription('~' + file));

    /** What `write` put in a subfile's description. The first release left that empty. */
    SHARED entryRec entry(STRING described) := FUNCTION
        json := IF(Std.Str.StartsWith(described, entryMark), described[LENGTH(entryMark) + 1..], '{}');
        RETURN FROMJSON(entryRec, (UTF8)TOUNICODE((DATA)json, 'utf-8'), ONFAIL(TRANSFORM(entryRec, SELF := [])));
    END;

    /** A model's name has one subfile, whose name starts with its own. That of NAME::previous does not. */
    EXPORT DATASET(types.savedModelRec) list(STRING names) := FUNCTION
        foundRec := {STRING name, UNSIGNED8 size, STRING saved, STRING own, STRING previous};
        foundRec described(Std.File.FsLogicalFileInfoRecord superfile) := TRANSFORM
            name := '~' + superfile.name;
            file := subfile(name);
            isModel := Std.Str.StartsWith(file, superfile.name) AND
                       REGEXFIND('^' + modelEnding, file[LENGTH(superfile.name) + 1..], NOCASE);
            SELF.name := IF(isModel, name, '');
            SELF.size := superfile.size;
            SELF.saved := IF(isModel, Std.File.GetLogicalFileAttribute('~' + file, 'modified')[..19] + 'Z', '');
            SELF.own := IF(isModel, description(file), '');
            SELF.previous := IF(isModel, description(subfile(name + '::previous')), '');
        END;
        superfiles := Std.File.LogicalFileList(full(names), includeNormal := FALSE, includeSuper := TRUE);
        found := GLOBAL(NOTHOR(PROJECT(superfiles, described(LEFT))), FEW);
        RETURN PROJECT(SORT(found(name != ''), name), TRANSFORM(types.savedModelRec,
            own := entry(LEFT.own);
            SELF.previousVersion := entry(LEFT.previous).version,
            SELF.note := IF(own.version = '', 'An earlier release saved it. model.inspect tells more.', ''),
            SELF := LEFT,
            SELF := own));
    END;

    EXPORT write(DATASET(types.modelPart) parts, STRING name) := FUNCTION
        previous := name + '::previous';
        inspected := runtime.resultOf(runtime.run('inspect', parts := parts));
        STRING described := entryMark + (STRING)FROMUNICODE(U8'{' + TOJSON(FROMJSON(entryRec, inspected)) + U8'}', 'utf-8') : INDEPENDENT;
        STRING ending := '::model_' + WORKUNIT + '_' + (STRING)HASH64(inspected) : INDEPENDENT;
        RETURN SEQUENTIAL(
            IF(NOT mayReplace(name),
               FAIL('model.save: expected "' + name + '" to be free or a saved model, but it holds other data.')),
            IF(NOT mayReplace(previous) OR Std.Str.StartsWith(subfile(previous), full(previous) + '::'),
               FAIL('model.save: expected "' + previous + '" to be free for the model that is replaced, ' +
                    'but it holds other data.')),
            IF(NOT Std.File.FileExists(name + ending), SEQUENTIAL(
               OUTPUT(SORT(DISTRIBUTE(parts(part > 0), 0), -part, LOCAL), , name + ending, OVERWRITE),
               NOTHOR(Std.File.SetFileDescription(name + ending, described)))),
            commit(name, name + ending));
    END;
END;
