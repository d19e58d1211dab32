IMPORT Std;
IMPORT $.json;
IMPORT $.^.Datasets.data_types AS types;

/** A data set in MNIST's layout, sprayed as `scope`::train and `scope`::test. */
EXPORT greyImages(STRING scope) := MODULE
    /**
     * Reads a file in MNIST's layout, and refuses one that was sprayed with another record size.
     *
     * @param name  A logical file or, in a standalone program, a path.
     */
    EXPORT DATASET(types.mnist_data_type) read(STRING name) := FUNCTION
        sprayed := IF(__STAND_ALONE__, 0, (UNSIGNED)NOTHOR(Std.File.GetLogicalFileAttribute(name, 'recordSize')));
        misfit := 'File "' + name + '": expected a record size of 785, received ' + sprayed + '. Spray it again.';
        RETURN IF(sprayed IN [0, 785], DATASET(name, types.mnist_data_type, THOR), FAIL(types.mnist_data_type, misfit));
    END;

    EXPORT trainRecords := read(scope + '::train');
    EXPORT testRecords := read(scope + '::test');

    /**
     * Prepares records in MNIST's layout. Pixels are divided by 255 as they reach the network.
     *
     * @param records  The records.
     * @param shape    The shape of an image, such as [28, 28, 1]. By default, a flat 784.
     */
    EXPORT DATASET(types.np) makeNumpy(DATASET(types.mnist_data_type) records, SET OF INTEGER shape = []) := FUNCTION
        role := U8'image: pixels' + json.list(shape);
        RETURN $.pack(records, json.text('target', 'label') + json.text('roles', role) +
                               json.text('task', 'multiclass'));
    END;

    /** The 60,000 training rows, prepared. */
    EXPORT DATASET(types.np) LoadTrainData(SET OF INTEGER shape = []) := makeNumpy(trainRecords, shape);

    /** The 10,000 test rows, prepared. */
    EXPORT DATASET(types.np) LoadTestData(SET OF INTEGER shape = []) := makeNumpy(testRecords, shape);

    /** Both splits, prepared: a module of `train` and `test`. */
    EXPORT LoadData(SET OF INTEGER shape = []) := MODULE
        EXPORT train := LoadTrainData(shape);
        EXPORT test := LoadTestData(shape);
    END;
END;
