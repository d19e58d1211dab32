IMPORT $.json;

/** What every EMBED hands to the Python runtime. */
EXPORT requests := MODULE
    SHARED version := '1.0.0';
    EXPORT missing := 'The DeepLearning runtime is not installed on this node. ' +
                      'Run the bundle\'s scripts/install there, then restart Thor and Roxie.';

    EXPORT UTF8 of(STRING job, UTF8 options, STRING network = '') := json.object(
        json.text('version', version) + json.text('job', job) + json.text('network', network) +
        json.text('workunit', WORKUNIT) + json.raw('options', json.object(options)));
END;
