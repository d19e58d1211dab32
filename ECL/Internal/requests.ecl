IMPORT $.json;
IMPORT $.^.Datasets.data_types AS types;

/** What every EMBED hands to the Python runtime. */
EXPORT requests := MODULE
    SHARED version := '2.0.0';
    EXPORT missing := 'The DeepLearning runtime is not installed on this node. ' +
                      'Run the bundle\'s scripts/install there, then restart Thor and Roxie.';

    /** Fails the workunit. From 9.4, an error that Python raised would end in a C++ backtrace. */
    EXPORT BOOLEAN failure(UTF8 message) := ERROR((STRING)FROMUNICODE(message, 'utf-8'));

    /**
     * A member that makes Thor put a model in place, and let go of its file, before the job starts.
     * If a graph fails with a workunit's temporary file still open, Thor stalls and then restarts.
     */
    EXPORT UTF8 after(DATASET(types.modelPart) placed) :=
        IF(__TARGET_PLATFORM__ IN ['thor', 'thorlcr'], json.whole('parts', COUNT(placed)), U8'');

    /** The same for prepared rows that come from such a file. */
    EXPORT UTF8 afterRows(UNSIGNED8 blocks) :=
        IF(__TARGET_PLATFORM__ IN ['thor', 'thorlcr'], json.whole('blocks', blocks), U8'');

    EXPORT UTF8 of(STRING job, UTF8 options, STRING network = '', UTF8 more = U8'') := json.object(
        json.text('version', version) + json.text('job', job) + json.text('network', network) +
        json.text('workunit', WORKUNIT) + json.raw('options', json.object(options)) + more);
END;
