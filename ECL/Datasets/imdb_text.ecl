IMPORT $.data_types AS types;

/** IMDB film reviews as they were written, from `hpcc-dl datasets spray imdb`. */
EXPORT imdb_text := MODULE
    EXPORT reviewRec := RECORD
        UNSIGNED1 label;  // 1 is praise
        UTF8 text;
    END;

    SHARED read(STRING split) :=
        DATASET('~imdb::text::' + split, reviewRec, CSV(SEPARATOR('\t'), QUOTE(''), UTF8, NOTRIM));

    SHARED prepare(DATASET(reviewRec) reviews) := $.fromRecords(reviews, 'label', roles := 'text: text');

    EXPORT trainRecords := read('train');
    EXPORT testRecords := read('test');
    EXPORT DATASET(types.np) LoadTrainData() := prepare(trainRecords);
    EXPORT DATASET(types.np) LoadTestData() := prepare(testRecords);
END;
