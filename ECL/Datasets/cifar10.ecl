IMPORT $.data_types AS types;

/** CIFAR-10's photographs of animals and vehicles, from `hpcc-dl datasets spray cifar10`. */
EXPORT cifar10 := MODULE
    /** A class from 0 to 9, and 32 by 32 pixels, each a byte of red, of green and of blue. */
    EXPORT pictureRec := RECORD
        UNSIGNED1 label;
        DATA3072 image;
    END;

    EXPORT trainRecords := DATASET('~cifar10::train', pictureRec, THOR);
    EXPORT testRecords := DATASET('~cifar10::test', pictureRec, THOR);

    SHARED prepare(DATASET(pictureRec) records) :=
        $.fromRecords(records, 'label', roles := 'image: pixels[32, 32, 3]', task := 'multiclass');

    /** The 50,000 training rows, prepared. */
    EXPORT DATASET(types.np) LoadTrainData() := prepare(trainRecords);

    /** The 10,000 test rows, prepared. */
    EXPORT DATASET(types.np) LoadTestData() := prepare(testRecords);
END;
