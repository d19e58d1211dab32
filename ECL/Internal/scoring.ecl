IMPORT Python3;
IMPORT $.json;
IMPORT $.requests;
IMPORT $.^.Datasets.data_types AS types;

/** Runs a model over rows, wherever they are. */
EXPORT scoring := MODULE
    EXPORT answerRec := RECORD
        UNSIGNED8 ordinal;  // 0 in a tick, or where `problem` is why the job failed
        UTF8 prediction;
        REAL8 value;
        REAL8 confidence;
        SET OF REAL8 outputs;
        UTF8 problem;
        UTF8 detail;        // the row's reasons, interval or forecasts as JSON, or the version of a model that is kept
    END;

    SHARED reasonsRec := RECORD
        REAL8 baseline;
        DATASET({UTF8 field; REAL8 effect}) reasons {XPATH('reasons')};
    END;

    SHARED intervalRec := RECORD
        REAL8 low;
        REAL8 high;
        SET OF REAL8 lows {XPATH('lows')};
        SET OF REAL8 highs {XPATH('highs')};
        SET OF UTF8 classes {XPATH('classes')};
    END;

    SHARED neighboursRec := {DATASET({UTF8 key; UNSIGNED4 ranking; REAL8 distance}) neighbours {XPATH('neighbours')}};

    SHARED STREAMED DATASET(answerRec) embeddedScore(
        STREAMED DATASET(types.modelPart) parts,
        STREAMED DATASET(types.np) blocks,
        UTF8 request,
        STRING missing) := EMBED(Python3 : activity)
        try:
            from hpcc_dl.embed import answering
        except ModuleNotFoundError:
            return [(0, '', 0.0, 0.0, [], missing, '')]
        return answering.score(request, parts, blocks)
    ENDEMBED;

    /** An answer for each row, in order, from the worker that holds the row. */
    EXPORT DATASET(answerRec) answers(DATASET(types.modelPart) parts, DATASET(types.np) blocks, UTF8 options,
                                      UTF8 more = U8'') := FUNCTION
        // The version is at the model's end, and a runtime that has it loaded reads no further.
        endFirst := NOFOLD(SORT(DISTRIBUTE(parts, ALL), part > 0, -part, LOCAL));
        published := json.flag('published', __TARGET_PLATFORM__ = 'roxie' AND WORKUNIT = '');
        request := requests.of('score', options + published, more := requests.after(endFirst) + more);
        RETURN embeddedScore(endFirst, blocks, request, requests.missing)
            (IF(ordinal = 0 AND problem != U8'', requests.failure(problem), ordinal > 0));
    END;

    /** The options that every way of answering has. */
    EXPORT UTF8 usual(STRING badRows, STRING device, REAL seconds, STRING allowUnseen) :=
        json.text('bad_rows', badRows) + json.text('device', device) + json.number('seconds', seconds) +
        json.text('allow_unseen', allowUnseen);

    /** The JSON of a trainedModel, or '' if this process is not keeping that version. */
    EXPORT UTF8 keptOverview(DATA version) := EMBED(Python3)
        from hpcc_dl.embed import served
        return served.overview(version)
    ENDEMBED;

    /** The kept version that a source of models was seen to have in this second, or ''. */
    EXPORT STRING currentVersion(STRING source) := EMBED(Python3)
        try:
            from hpcc_dl.embed import served
        except ModuleNotFoundError:
            return ''  # keepModel then says so
        return served.current(source)
    ENDEMBED;

    /** Notes the version that a source has now, and says whether it is kept. */
    EXPORT BOOLEAN isKept(STRING source, DATA version) := EMBED(Python3)
        try:
            from hpcc_dl.embed import served
        except ModuleNotFoundError:
            return False
        return served.see(source, version)
    ENDEMBED;

    /** Checks and loads a model, and keeps it in this process. */
    EXPORT DATASET({STRING version}) keepModel(DATASET(types.modelPart) parts) :=
        PROJECT(answers(parts, DATASET([], types.np), json.text('wanted', 'overview') + json.number('seconds', 600)),
                TRANSFORM({STRING version}, SELF.version := (STRING)LEFT.detail));

    EXPORT features(DATASET(types.modelPart) parts, DATASET(types.np) blocks, UTF8 options) :=
        PROJECT(answers(parts, blocks, options + json.text('wanted', 'features')),
                TRANSFORM({UNSIGNED8 ordinal; SET OF REAL4 features; UTF8 problem},
                          SELF.features := (SET OF REAL4)LEFT.outputs, SELF := LEFT));

    EXPORT reasons(DATASET(types.modelPart) parts, DATASET(types.np) blocks, UTF8 options) :=
        PROJECT(answers(parts, blocks, options + json.text('wanted', 'reasons')),
                TRANSFORM({answerRec - detail; reasonsRec},
                          SELF := LEFT, SELF := FROMJSON(reasonsRec, IF(LEFT.detail = U8'', U8'{}', LEFT.detail))));

    EXPORT intervals(DATASET(types.modelPart) parts, DATASET(types.np) blocks, UTF8 options) :=
        PROJECT(answers(parts, blocks, options),
                TRANSFORM({answerRec - detail; intervalRec},
                          SELF := LEFT, SELF := FROMJSON(intervalRec, IF(LEFT.detail = U8'', U8'{}', LEFT.detail))));

    /** Of pairs whose fields start with left_ and right_. */
    EXPORT links(DATASET(types.modelPart) parts, DATASET(types.np) blocks, UTF8 options) :=
        PROJECT(answers(parts, blocks, options + json.text('wanted', 'links'), requests.afterRows(COUNT(blocks))),
                TRANSFORM({UNSIGNED8 ordinal; REAL8 value; BOOLEAN dlIsMatch},
                          SELF.dlIsMatch := LEFT.outputs[2] = 1, SELF := LEFT));

    EXPORT neighbours(DATASET(types.modelPart) parts, DATASET(types.np) blocks, UTF8 options) :=
        PROJECT(answers(parts, blocks, options + json.text('wanted', 'neighbours')),
                TRANSFORM({UNSIGNED8 ordinal; UTF8 problem; neighboursRec},
                          SELF := LEFT, SELF := FROMJSON(neighboursRec, IF(LEFT.detail = U8'', U8'{}', LEFT.detail))));

    /** Their baselines and reasons are empty, unless the options ask for them. */
    EXPORT forecastReasons(DATASET(types.modelPart) parts, DATASET(types.np) blocks, UTF8 options) := FUNCTION
        stepsRec := {DATASET({types.forecastRec; reasonsRec}) steps {XPATH('steps')}};
        rowRec := {types.forecastRec; REAL8 baseline; DATASET({UTF8 field; REAL8 effect}) reasons};
        parsed := PROJECT(answers(parts, blocks, options + json.text('wanted', 'forecasts')),
                          TRANSFORM(stepsRec, SELF := FROMJSON(stepsRec, LEFT.detail)));
        RETURN NORMALIZE(parsed, LEFT.steps, TRANSFORM(rowRec, SELF := RIGHT));
    END;

    EXPORT DATASET(types.forecastRec) forecasts(DATASET(types.modelPart) parts, DATASET(types.np) blocks, UTF8 options) :=
        PROJECT(forecastReasons(parts, blocks, options), types.forecastRec);

    EXPORT DATASET(types.oneHot) oneHots(DATASET(types.modelPart) parts, DATASET(types.np) blocks, STRING allowUnseen) :=
        PROJECT(answers(parts, blocks, json.text('wanted', 'one_hot') + json.text('allow_unseen', allowUnseen)),
                TRANSFORM(types.oneHot, SELF.class := (SET OF INTEGER)LEFT.outputs));
END;
