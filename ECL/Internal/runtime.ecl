IMPORT Python3;
IMPORT Std;
IMPORT $.json;
IMPORT $.^.Datasets.data_types AS types;

/** Runs jobs in the Python runtime. These are the bundle's only EMBEDs. */
EXPORT runtime := MODULE
    SHARED version := '1.0.0';
    SHARED missing := 'The DeepLearning runtime is not installed on this node. ' +
                      'Run the bundle\'s scripts/install there, then restart Thor and Roxie.';

    SHARED UTF8 request(STRING job, UTF8 options, STRING network = '') := json.object(
        json.text('version', version) + json.text('job', job) + json.text('network', network) +
        json.text('workunit', WORKUNIT) + json.raw('options', json.object(options)));

    // A 'tick' says nothing: it lets the platform notice an abort.
    EXPORT eventRec := RECORD
        STRING kind;  // tick, note, warning, result or part
        UNSIGNED4 part;
        UTF8 text;
        DATA bytes;
    END;

    SHARED STREAMED DATASET(eventRec) embeddedRun(
        STREAMED DATASET(types.modelPart) parts,
        STREAMED DATASET(types.np) validation,
        STREAMED DATASET(types.np) blocks,
        UTF8 request,
        STRING missing) := EMBED(Python3 : activity)
        try:
            from hpcc_dl.embed import activities
        except ModuleNotFoundError:
            raise RuntimeError(missing) from None
        return activities.run(__activity__.slave, request, parts, validation, blocks)
    ENDEMBED;

    // DEFINE keeps the action inside the call. Inlined, it would be moved out of the row's stream.
    SHARED BOOLEAN wasLogged(STRING kind, UTF8 text) VOLATILE := DEFINE FUNCTION
        line := 'DeepLearning: ' + (STRING)FROMUNICODE(text, 'utf-8');
        logLine := IF(kind = 'warning', Std.System.Log.addWorkunitWarning(line),
                      Std.System.Log.addWorkunitInformation(line));
        RETURN WHEN(TRUE, logLine);
    END;

    /** Runs a job once, however often its events are used, with all its inputs on one worker. */
    EXPORT DATASET(eventRec) run(
        STRING job,
        UTF8 options = U8'',
        DATASET(types.modelPart) parts = DATASET([], types.modelPart),
        DATASET(types.np) blocks = DATASET([], types.np),
        DATASET(types.np) validation = DATASET([], types.np),
        STRING network = '') := FUNCTION
        events := embeddedRun(DISTRIBUTE(parts, 0), DISTRIBUTE(validation, 0), DISTRIBUTE(blocks, 0),
                              request(job, options, network), missing);
        isLogLine := events.kind IN ['note', 'warning'];
        kept := events(IF(isLogLine, NOT wasLogged(kind, text), kind != 'tick')) : INDEPENDENT;
        RETURN kept;
    END;

    EXPORT UTF8 resultOf(DATASET(eventRec) events) := events(kind = 'result')[1].text;

    EXPORT DATASET(types.modelPart) partsOf(DATASET(eventRec) events) :=
        PROJECT(events(kind = 'part'), types.modelPart);

    EXPORT types.trainedModel trained(DATASET(eventRec) events, DATASET(types.modelPart) parts) :=
        ROW(TRANSFORM(types.trainedModel,
                      SELF.parts := parts,
                      SELF := FROMJSON(types.trainedModel - parts, resultOf(events))));

    EXPORT answerRec := RECORD
        UNSIGNED8 ordinal;  // 0 in a tick
        UTF8 prediction;
        REAL8 value;
        REAL8 confidence;
        SET OF REAL8 outputs;
        UTF8 problem;
    END;

    SHARED STREAMED DATASET(answerRec) embeddedScore(
        STREAMED DATASET(types.modelPart) parts,
        STREAMED DATASET(types.np) blocks,
        UTF8 request,
        STRING missing) := EMBED(Python3 : activity)
        try:
            from hpcc_dl.embed import activities
        except ModuleNotFoundError:
            raise RuntimeError(missing) from None
        return activities.score(request, parts, blocks)
    ENDEMBED;

    /** An answer for each row, in order, from the worker that holds the row. */
    EXPORT DATASET(answerRec) answers(DATASET(types.modelPart) parts, DATASET(types.np) blocks, UTF8 options) :=
        embeddedScore(DISTRIBUTE(parts, ALL), blocks, request('score', options), missing)(ordinal > 0);

    EXPORT DATASET(types.oneHot) oneHots(DATASET(types.modelPart) parts, DATASET(types.np) blocks) :=
        PROJECT(answers(parts, blocks, json.flag('one_hot', TRUE)),
                TRANSFORM(types.oneHot, SELF.class := (SET OF INTEGER)LEFT.outputs));
END;
