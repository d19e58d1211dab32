IMPORT Python3;
IMPORT $.json;
IMPORT $.requests;
IMPORT $.^.Datasets.data_types AS types;

/** Runs a model over rows, wherever they are. */
EXPORT scoring := MODULE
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
            from hpcc_dl.embed import answering
        except ModuleNotFoundError:
            raise RuntimeError(missing) from None
        return answering.score(request, parts, blocks)
    ENDEMBED;

    /** An answer for each row, in order, from the worker that holds the row. */
    EXPORT DATASET(answerRec) answers(DATASET(types.modelPart) parts, DATASET(types.np) blocks, UTF8 options) :=
        embeddedScore(DISTRIBUTE(parts, ALL), blocks, requests.of('score', options), requests.missing)(ordinal > 0);

    EXPORT DATASET(types.oneHot) oneHots(DATASET(types.modelPart) parts, DATASET(types.np) blocks) :=
        PROJECT(answers(parts, blocks, json.flag('one_hot', TRUE)),
                TRANSFORM(types.oneHot, SELF.class := (SET OF INTEGER)LEFT.outputs));
END;
