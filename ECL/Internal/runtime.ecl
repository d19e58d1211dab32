IMPORT Python3;
IMPORT Std;
IMPORT $.requests;
IMPORT $.^.Datasets.data_types AS types;

/** Runs jobs in the Python runtime. */
EXPORT runtime := MODULE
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
                              requests.of(job, options, network), requests.missing);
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
END;
