IMPORT Python3;
IMPORT Std;
IMPORT $.json;
IMPORT $.requests;
IMPORT $.sharding;
IMPORT $.^.Datasets.data_types AS types;

/** Runs jobs in the Python runtime. */
EXPORT runtime := MODULE
    // A 'tick' says nothing: it lets the platform notice an abort.
    EXPORT eventRec := RECORD
        STRING kind;  // tick, note, warning, result, part or error
        UNSIGNED4 part;
        UTF8 text;
        DATA bytes;
    END;

    SHARED addressRec := {STRING host, UNSIGNED2 port};

    // The request only tells one job's rendezvous from another's, which the compiler could merge.
    SHARED STREAMED DATASET(addressRec) embeddedRendezvous(STRING host, UTF8 request) := EMBED(Python3 : activity)
        try:
            from hpcc_dl.embed import activities
        except ModuleNotFoundError:
            return []  # the job that follows says so
        return activities.meeting(__activity__.slave, __activity__.numSlaves, host)
    ENDEMBED;

    SHARED STREAMED DATASET(eventRec) embeddedRun(
        STREAMED DATASET(addressRec) address,
        STREAMED DATASET(types.modelPart) parts,
        STREAMED DATASET(types.np) validation,
        STREAMED DATASET(types.np) blocks,
        BOOLEAN isShared,
        UTF8 request,
        STRING missing) := EMBED(Python3 : activity)
        try:
            from hpcc_dl.embed import activities
        except ModuleNotFoundError:
            return [('error', 0, missing, bytearray())]
        size = __activity__.numSlaves if isShared else 1
        return activities.run(__activity__.slave, size, request, address, parts, validation, blocks)
    ENDEMBED;

    SHARED UTF8 embeddedTurn(STRING dali, STRING wuid, STRING queue, STRING file, STRING missing) := EMBED(Python3)
        try:
            from hpcc_dl.embed import locks
        except ModuleNotFoundError:
            return missing
        return locks.await_turn(dali, wuid, queue, file)
    ENDEMBED;

    SHARED UTF8 embeddedReaders(STRING dali, STRING wuid, SET OF STRING names, STRING file) := EMBED(Python3)
        from hpcc_dl.embed import locks
        return locks.await_readers(dali, wuid, names, file)
    ENDEMBED;

    // Inlined, this would wait once for each use of its argument.
    SHARED BOOLEAN passes(UTF8 problem) VOLATILE := DEFINE FUNCTION
        RETURN IF(problem != U8'', requests.failure(problem), TRUE);
    END;

    /** Waits for earlier saves. The transaction that saves `file` must hold the queue open. */
    EXPORT awaitTurn(STRING queue, STRING file) :=
        EVALUATE(passes(embeddedTurn(Std.System.Job.DaliServer(), WORKUNIT, queue, file, requests.missing)));

    /** Waits until only the transaction that saves `file` has these files open. */
    EXPORT awaitReaders(SET OF STRING names, STRING file) :=
        EVALUATE(passes(embeddedReaders(Std.System.Job.DaliServer(), WORKUNIT, names, file)));

    // DEFINE keeps the action inside the call. Inlined, it would be moved out of the row's stream.
    SHARED BOOLEAN wasLogged(STRING kind, UTF8 text) VOLATILE := DEFINE FUNCTION
        line := 'DeepLearning: ' + (STRING)FROMUNICODE(text, 'utf-8');
        logLine := IF(kind = 'warning', Std.System.Log.addWorkunitWarning(line),
                      Std.System.Log.addWorkunitInformation(line));
        RETURN WHEN(TRUE, logLine);
    END;

    SHARED DATASET(eventRec) unlessFailed(DATASET(eventRec) events) :=
        events(IF(kind = 'error', requests.failure(text), TRUE));

    /** Logs a job's notes, and gives the events that carry something else. */
    SHARED DATASET(eventRec) logged(DATASET(eventRec) events) :=
        unlessFailed(events)(IF(kind IN ['note', 'warning'], NOT wasLogged(kind, text), kind != 'tick'));

    /** Runs a job once, however often its events are used. */
    SHARED DATASET(eventRec) once(DATASET(eventRec) events) := FUNCTION
        kept := logged(events) : INDEPENDENT;
        RETURN kept;
    END;

    SHARED DATASET(eventRec) gathered(STRING job, UTF8 options, DATASET(types.modelPart) parts,
                                      DATASET(types.np) blocks, STRING network = '') := FUNCTION
        placed := NOFOLD(DISTRIBUTE(parts, 0));
        RETURN embeddedRun(DATASET([], addressRec), placed, DATASET([], types.np), DISTRIBUTE(blocks, 0),
                           FALSE, requests.of(job, options, network, requests.after(placed)), requests.missing);
    END;

    /** Runs a job on one worker, with all its inputs gathered there. */
    EXPORT DATASET(eventRec) run(
        STRING job,
        UTF8 options = U8'',
        DATASET(types.modelPart) parts = DATASET([], types.modelPart),
        DATASET(types.np) blocks = DATASET([], types.np),
        STRING network = '') := once(gathered(job, options, parts, blocks, network));

    /** Runs a job on every worker, as one group. Each has the model, and the blocks that lie with it. */
    EXPORT DATASET(eventRec) together(
        STRING job,
        UTF8 options = U8'',
        DATASET(types.modelPart) parts = DATASET([], types.modelPart),
        DATASET(types.np) blocks = DATASET([], types.np),
        DATASET(types.np) validation = DATASET([], types.np),
        STRING network = '',
        UTF8 more = U8'') := FUNCTION
        placed := NOFOLD(DISTRIBUTE(parts, ALL));
        request := requests.of(job, options, network, requests.after(placed) + more);
        address := embeddedRendezvous(NOFOLD((STRING)Std.System.Util.ResolveHostName('.')), request);
        RETURN once(embeddedRun(DISTRIBUTE(address, ALL), placed, validation, blocks,
                                TRUE, request, requests.missing));
    END;

    EXPORT UTF8 resultOf(DATASET(eventRec) events) := events(kind = 'result')[1].text;

    /** Every worker measures its own rows. The first then merges their states, one at a time. */
    SHARED DATASET(eventRec) merged(STRING job, UTF8 options, DATASET(types.modelPart) parts, DATASET(types.np) blocks) := FUNCTION
        stage(STRING name, DATASET(types.modelPart) placed, DATASET(types.np) input) :=
            embeddedRun(DATASET([], addressRec), placed, DATASET([], types.np), input, name = 'share',
                        requests.of(job, options + json.text('stage', name), more := requests.after(placed)),
                        requests.missing);
        // The copies must depend on every argument. Or the compiler would make them outside a LOOP or a
        // TRANSFORM, as one result, and hand them all to one worker.
        copies := DISTRIBUTE(IF(EXISTS(blocks) AND LENGTH(options) >= NOFOLD(0), parts), ALL);
        shares := unlessFailed(stage('share', NOFOLD(copies), sharding.shard(blocks, 0)));
        states := PROJECT(shares(kind = 'part'), TRANSFORM(types.np, SELF.ordinal := LEFT.part, SELF.sizes := D'', SELF := LEFT));
        RETURN stage('merge', NOFOLD(DISTRIBUTE(parts, 0)), SORT(DISTRIBUTE(states, 0), ordinal, LOCAL));
    END;

    SHARED DATASET(eventRec) measured(STRING job, UTF8 options, DATASET(types.modelPart) parts, DATASET(types.np) blocks) :=
        IF(__TARGET_PLATFORM__ IN ['thor', 'thorlcr'], merged(job, options, parts, blocks), gathered(job, options, parts, blocks));

    /**
     * The result of one of the JOBS in worker/measuring.py. Not being INDEPENDENT, it may depend on the row
     * of a TRANSFORM or the pass of a LOOP, and may run again.
     */
    EXPORT UTF8 measure(STRING job, UTF8 options, DATASET(types.modelPart) parts, DATASET(types.np) blocks) :=
        resultOf(GLOBAL(logged(measured(job, options, parts, blocks)), OPT));

    /** The same, run once however often it is used. */
    EXPORT UTF8 measureOnce(STRING job, UTF8 options, DATASET(types.modelPart) parts, DATASET(types.np) blocks) :=
        resultOf(once(measured(job, options, parts, blocks)));

    EXPORT types.trainedModel trained(DATASET(eventRec) events, DATASET(types.modelPart) parts) := FUNCTION
        // The compiler would make any other dataset in a transform a workunit result, of 10 MB at most.
        kept := parts : INDEPENDENT;
        RETURN ROW(TRANSFORM(types.trainedModel,
                             SELF.parts := kept,
                             SELF := FROMJSON(types.trainedModel - parts, resultOf(events))));
    END;

    /** The model that a job gave. */
    EXPORT types.trainedModel modelOf(DATASET(eventRec) events) :=
        trained(events, PROJECT(events(kind = 'part'), types.modelPart));
END;
