IMPORT Std;
IMPORT $.json;
IMPORT $.^.Datasets.data_types AS types;

/** A data set of labelled lists of word ids, sprayed as `scope`::train and `scope`::test. */
EXPORT wordLists(STRING scope) := MODULE
    SHARED types.wordsRec parsed(STRING line) := TRANSFORM
        numbers := Std.Str.SplitWords(line, ',');
        SELF.label := (UNSIGNED1)numbers[1];
        SELF.words := (SET OF UNSIGNED4)numbers[2..];
    END;

    SHARED read(STRING split) :=
        PROJECT(DATASET(scope + '::' + split, {STRING line}, CSV(SEPARATOR(''), QUOTE(''))), parsed(LEFT.line));

    SHARED prepare(DATASET(types.wordsRec) records) :=
        $.pack(records, json.text('target', 'label') + json.text('roles', 'words: tokens'));

    EXPORT trainRecords := read('train');
    EXPORT testRecords := read('test');
    EXPORT DATASET(types.np) LoadTrainData() := prepare(trainRecords);
    EXPORT DATASET(types.np) LoadTestData() := prepare(testRecords);
END;
