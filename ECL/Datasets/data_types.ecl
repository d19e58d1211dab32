/** The record types that the bundle takes and returns. */
EXPORT data_types := MODULE
    /** A sprayed row of MNIST or Fashion-MNIST: a class from 0 to 9, and 28 by 28 grey pixels. */
    EXPORT mnist_data_type := RECORD
        INTEGER1 label;
        DATA784 image;
    END;

    /** A row of IMDB or Reuters. Each word is its rank by frequency, counted from 1. */
    EXPORT wordsRec := RECORD
        UNSIGNED1 label;
        SET OF UNSIGNED4 words;
    END;

    /** A row of model.predict's result: a 1 at the predicted class's place, and 0 elsewhere. */
    EXPORT oneHot := RECORD
        SET OF INTEGER class;
    END;

    /** A setting of model.train's optimizer. */
    EXPORT optimizerRec := RECORD
        STRING key;
        STRING value;
    END;

    /** One of model.train's parameters: batch_size or epochs. */
    EXPORT parameterRec := RECORD
        STRING key;
        INTEGER value;
    END;

    /** A block of prepared data. Programs may store these or pass them on, all together. */
    EXPORT np := RECORD
        UNSIGNED8 ordinal;  // of the block's first row; 0 in the header
        DATA sizes;
        DATA bytes;
    END;

    /** A megabyte of a stored model. In order, the parts are the file that hpcc-dl reads. */
    EXPORT modelPart := RECORD
        UNSIGNED4 part;  // from 1; an empty part 0 lets the model's own source run
        DATA bytes;
    END;

    /** An epoch of training. A figure that the task or the split lacks is 0. */
    EXPORT epochRec := RECORD
        UNSIGNED4 epoch;
        REAL8 loss;
        REAL8 accuracy;
        REAL8 validationLoss;
        REAL8 validationAccuracy;
        REAL8 monitored;     // the validation metric that early stopping watches
        REAL8 learningRate;  // at the epoch's last step
        REAL8 seconds;
        REAL8 rowsPerSecond;
        REAL8 waitingShare;   // of the time in training, spent waiting for data
        REAL8 exchangeShare;  // and spent waiting for other workers
        REAL8 validationSeconds;
    END;

    /** A worker that took part in training. */
    EXPORT workerRec := RECORD
        STRING host;
        STRING device;
        UNSIGNED8 rowCount;  // that it trained on
    END;

    /** A layer of a network, with the shape of one row of its output. */
    EXPORT layerRec := RECORD
        UNSIGNED4 position;
        STRING name;
        STRING kind;
        SET OF UNSIGNED4 shape {XPATH('shape')};
        UNSIGNED8 parameters;
    END;

    /** A trial of tune.search. */
    EXPORT trialRec := RECORD
        UNSIGNED4 trial;
        UTF8 settings;
        REAL8 score;       // the monitored metric at its best epoch; 0 if it failed
        UNSIGNED4 epochs;
        REAL8 seconds;
        UNSIGNED4 worker;
        STRING state;      // finished, stopped or failed
        UTF8 reason;
    END;

    /** A fold of tune.crossValidate, with the figures that model.evaluate gives. */
    EXPORT foldRec := RECORD
        UNSIGNED4 fold;
        UNSIGNED8 trainingRows;
        UNSIGNED8 rowCount;  // that it was measured on
        REAL8 loss;
        REAL8 accuracy;
        REAL8 precision;
        REAL8 recall;
        REAL8 f1;
        REAL8 rocAuc;
        REAL8 prAuc;
        REAL8 mae;
        REAL8 rmse;
        REAL8 r2;
        REAL8 deviance;
        REAL8 gini;
    END;

    /** What model.fit, model.train and model.load return. */
    EXPORT trainedModel := RECORD
        STRING performanceMetrics;  // the kept epoch's accuracy and loss, as one line
        STRING task;                // as in Datasets.fromRecords, or forecasting
        SET OF UTF8 classes {XPATH('classes')};  // in the order of outputs and of one-hot rows
        REAL8 threshold;            // of a binary or multilabel model
        STRING device;
        STRING precision;           // that it computed in
        SET OF STRING optimisations {XPATH('optimisations')};
        UNSIGNED8 trainingRows;
        UNSIGNED8 validationRows;
        UNSIGNED4 keptEpoch;        // the epoch whose weights these are
        SET OF UTF8 warnings {XPATH('warnings')};
        STRING wuid;                // the workunit that trained it
        STRING version;             // its SHA-256 checksum
        DATASET(workerRec) workers {XPATH('workers')};
        DATASET(epochRec) history {XPATH('history')};
        DATASET(layerRec) layers {XPATH('layers')};
        DATASET(trialRec) leaderboard {XPATH('leaderboard')};  // of the search that chose it, best first
        DATASET(modelPart) parts;
    END;

    /** One class's figures, against all the others. */
    EXPORT classRec := RECORD
        UTF8 label;
        UNSIGNED8 rowCount;
        REAL8 precision;
        REAL8 recall;
        REAL8 f1;
        REAL8 rocAuc;
        REAL8 prAuc;
    END;

    /** A cell of a confusion matrix. Empty cells are left out. */
    EXPORT confusionRec := RECORD
        UTF8 actual;
        UTF8 predicted;
        UNSIGNED8 rowCount;
    END;

    /** A metric that a custom network defines. */
    EXPORT metricRec := RECORD
        UTF8 name;
        REAL8 value;
    END;

    /** What model.evaluate returns. A figure that the task lacks, or the rows leave undefined, is 0. */
    EXPORT evaluation := RECORD
        STRING summary;   // the line that model.test returns
        STRING task;
        UNSIGNED8 rowCount;
        REAL8 loss;
        REAL8 accuracy;
        REAL8 precision;  // these five are the positive class's, or else the mean over classes
        REAL8 recall;
        REAL8 f1;
        REAL8 rocAuc;
        REAL8 prAuc;
        REAL8 mae;        // these three are means over a regression's outputs
        REAL8 rmse;
        REAL8 r2;
        DATASET(classRec) classes {XPATH('classes')};
        DATASET(confusionRec) confusion {XPATH('confusion')};
        DATASET(metricRec) metrics {XPATH('metrics')};
        REAL8 deviance;   // these two are of counts and amounts
        REAL8 gini;
        REAL8 mase;       // these four are a backtest's, beside those of repeating the last season
        REAL8 naiveMase;
        REAL8 naiveMae;
        REAL8 coverage;   // the share of values from `low` to `high`
    END;

    /** A row of model.evaluateBy's result. A figure that the task lacks, or the rows leave undefined, is 0. */
    EXPORT segmentRec := RECORD
        UTF8 segment;
        STRING kind;      // value, band, period, other or missing
        REAL8 minimum;    // of its numbers, or of its dates as 20240131
        REAL8 maximum;
        UNSIGNED8 rowCount;
        REAL8 predicted;  // the mean
        REAL8 actual;     // the mean, or the share of rows that are in the class
        REAL8 low;        // a 95% interval of `actual`
        REAL8 high;
        REAL8 loss;
        REAL8 accuracy;
        REAL8 precision;
        REAL8 recall;
        REAL8 f1;
        REAL8 rocAuc;
        REAL8 prAuc;
        REAL8 mae;
        REAL8 rmse;
        REAL8 r2;
        REAL8 deviance;
        REAL8 gini;
    END;

    /** A row of model.lift's result. A figure that the task lacks, or the rows leave undefined, is 0. */
    EXPORT liftRec := RECORD
        UNSIGNED4 decile;      // 1 has the highest scores
        UNSIGNED8 rowCount;
        REAL8 minimum;         // of its scores
        REAL8 maximum;
        REAL8 predicted;       // these four are as in segmentRec
        REAL8 actual;
        REAL8 low;
        REAL8 high;
        REAL8 lift;            // `actual`, over that of all the rows
        REAL8 gain;            // the share of the positive rows, or of the total, down to here
        REAL8 cumulativeLift;  // `gain`, over the share of the rows down to here
        REAL8 ks;              // these two are of all the rows
        REAL8 gini;
    END;

    /** What model.bestThreshold returns. */
    EXPORT thresholdRec := RECORD
        REAL8 threshold;
        REAL8 precision;
        REAL8 recall;
        REAL8 f1;
        REAL8 accuracy;
        REAL8 balancedAccuracy;  // the mean of the two classes' recalls
        REAL8 chosenShare;       // of the rows, that reach the threshold
        REAL8 cost;              // the mean for a row, if costs were given
    END;

    /** A row of model.compare's result. */
    EXPORT comparisonRec := RECORD
        STRING metric;
        REAL8 champion;
        REAL8 challenger;
        REAL8 difference;  // the challenger's, less the champion's
        REAL8 low;         // a 95% interval of that; both are 0 if the rows are too few
        REAL8 high;
        STRING better;     // champion or challenger, or '' if these rows cannot tell
        UNSIGNED8 rowCount;
    END;

    /** A row of model.forecast's result. */
    EXPORT forecastRec := RECORD
        UTF8 series;     // with ', ' between the values of several fields
        STRING time;     // written as the history's are
        UNSIGNED4 step;  // 1 follows the series' last value
        REAL8 value;     // the median
        REAL8 low;       // an 80% interval
        REAL8 high;
    END;

    /** A row of Datasets.describe's result. */
    EXPORT fieldRec := RECORD
        UTF8 field;
        STRING role;
        REAL8 missingShare;
        REAL8 minimum;       // of a number's values, and of anything else's lengths
        REAL8 maximum;
        UNSIGNED8 distinct;  // values, or a set's elements; 0 for DATA and child datasets
    END;

    /** A row of model.drift's result. Each share is of the rows. */
    EXPORT driftRec := RECORD
        UTF8 field;  // or (prediction)
        STRING role;
        BOOLEAN drifted;
        REAL8 stabilityIndex;
        REAL8 missingShare;
        REAL8 trainingMissingShare;
        REAL8 unseenShare;
        REAL8 trainingUnseenShare;
        REAL8 outOfRangeShare;
        REAL8 trainingOutOfRangeShare;
        UTF8 note;
    END;

    /** A field that a model knows. */
    EXPORT roleRec := RECORD
        UTF8 field;
        STRING role;
    END;

    /** An option with its value, or a library with its version. */
    EXPORT settingRec := RECORD
        STRING name;
        UTF8 value;
    END;

    /** What model.inspect returns. What the model has not recorded is empty or 0. */
    EXPORT inspection := RECORD
        STRING version;
        STRING created;        // in UTC, as in 2025-01-31T09:30:00Z
        STRING wuid;           // the workunit that made it
        SET OF STRING parents {XPATH('parents')};  // the versions that it continues or combines
        STRING origin;         // of its first weights
        STRING task;
        UTF8 target;
        SET OF UTF8 classes {XPATH('classes')};
        REAL8 threshold;
        UNSIGNED4 networks;    // more than one in an ensemble
        BOOLEAN carriesCode;
        BOOLEAN hasSummaries;  // which model.drift needs
        UNSIGNED8 rowCount;    // of the records that it was given to train on
        UNSIGNED8 trainingRows;
        UNSIGNED8 validationRows;
        STRING fingerprint;    // of those records
        DATASET(roleRec) fields {XPATH('fields')};
        DATASET(settingRec) options {XPATH('options')};
        DATASET(settingRec) libraries {XPATH('libraries')};
    END;

    /** A row of model.list's result. From `version` to `wuid`, it is as in `inspection`. */
    EXPORT savedModelRec := RECORD
        STRING name;             // for model.load
        STRING version;
        STRING created;
        STRING task;
        UTF8 target;
        UNSIGNED8 rowCount;
        STRING fingerprint;
        STRING wuid;
        STRING saved;            // in UTC
        UNSIGNED8 size;          // in bytes
        STRING previousVersion;  // of the model that it replaced, which is kept as name::previous
        STRING note;
    END;

    /** Something that is wrong on a node, and how to mend it. */
    EXPORT problemRec := RECORD
        UTF8 problem;
        UTF8 remedy;
    END;

    /** A row of model.doctor's result. Sizes are in bytes. */
    EXPORT doctorRec := RECORD
        UNSIGNED4 worker;
        STRING host;
        STRING versions;
        STRING devices;             // that training can use
        STRING driver;              // NVIDIA's, if there is one
        UNSIGNED8 freeMemory;       // beside Thor's reservation
        UNSIGNED8 thorReservation;
        UTF8 spoolFolder;
        UNSIGNED8 spoolSpace;
        BOOLEAN allowsCustom;
        BOOLEAN reachesOthers;
        DATASET(problemRec) problems {XPATH('problems')};
    END;
END;
