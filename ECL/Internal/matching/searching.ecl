IMPORT $.^.json;
IMPORT $.^.requests;
IMPORT $.^.runtime;
IMPORT $.^.sharding;
IMPORT $.^.^.Datasets.data_types AS types;

/** Searches candidates that are spread over the workers, and merges each worker's best. */
EXPORT searching := MODULE
    SHARED hitRec := {UNSIGNED8 dlQuery, UNSIGNED8 dlCandidate, REAL8 distance};  // by their ordinals
    SHARED rankedRec := {hitRec - distance, UNSIGNED4 ranking, REAL8 distance};

    /** Of two candidates that are as near, the earlier wins. */
    SHARED best(DATASET(runtime.eventRec) events) := FUNCTION
        size := SIZEOF(hitRec);
        found := NORMALIZE(events(kind = 'part'), LENGTH(LEFT.bytes) DIV size, TRANSFORM(hitRec,
                          SELF := TRANSFER(LEFT.bytes[(COUNTER - 1) * size + 1..COUNTER * size], hitRec)));
        inOrder := SORT(DISTRIBUTE(found, HASH32(dlQuery)), dlQuery, distance, dlCandidate, LOCAL);
        placed := PROJECT(GROUP(inOrder, dlQuery, LOCAL), TRANSFORM(rankedRec, SELF.ranking := COUNTER, SELF := LEFT));
        // The job says how many it kept, since the default is Python's.
        RETURN UNGROUP(placed)(ranking <= FROMJSON({UNSIGNED4 most}, runtime.resultOf(events)).most);
    END;

    SHARED run(STRING job, UTF8 options, DATASET(types.modelPart) parts, STRING network,
               DATASET(types.np) queries, DATASET(types.np) candidates) := FUNCTION
        asking := NOFOLD(sharding.shard(queries, 0));
        held := NOFOLD(sharding.shard(candidates, 0));
        RETURN runtime.together(job, options, parts, held, asking, network, requests.afterRows(COUNT(asking) + COUNT(held)));
    END;

    /** The options that model.nearest and model.withIndex share. */
    EXPORT UTF8 usual(INTEGER most, STRING metric, BOOLEAN exact, STRING layer, UTF8 fields, UTF8 queryFields,
                      STRING badRows, STRING device, STRING allowUnseen) :=
        json.whole('most', most) + json.text('metric', metric) + json.flag('exact', exact) + json.text('layer', layer) +
        json.text('fields', fields) + json.text('query_fields', queryFields) + json.text('bad_rows', badRows) +
        json.text('device', device) + json.text('allow_unseen', allowUnseen);

    EXPORT nearest(DATASET(types.modelPart) parts, STRING network, DATASET(types.np) queries,
                   DATASET(types.np) candidates, UTF8 options) :=
        best(run('nearest', options, parts, network, queries, candidates));

    EXPORT types.trainedModel withIndex(DATASET(types.modelPart) parts, STRING network,
                                        DATASET(types.np) candidates, UTF8 options) :=
        runtime.modelOf(run('index', options, parts, network, DATASET([], types.np), candidates));

    /** The pairs that are worth scoring. Of one set of records, each comes once, with its earlier record first. */
    EXPORT pairs(DATASET(types.modelPart) parts, DATASET(types.np) lefts, DATASET(types.np) rights,
                 BOOLEAN isAlone, UTF8 options) := FUNCTION
        found := best(run('candidates', options + json.flag('is_alone', isAlone), parts, '', lefts(NOT isAlone), rights));
        turned := PROJECT(found, TRANSFORM(hitRec - distance,
            isTurned := isAlone AND LEFT.dlQuery > LEFT.dlCandidate;
            SELF.dlQuery := IF(isTurned, LEFT.dlCandidate, LEFT.dlQuery),
            SELF.dlCandidate := IF(isTurned, LEFT.dlQuery, LEFT.dlCandidate)));
        RETURN IF(isAlone, DEDUP(turned, ALL, HASH), turned);
    END;
END;
