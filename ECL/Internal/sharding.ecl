IMPORT $.^.Datasets.data_types AS types;

/** Shards prepared rows over workers, so that each has a like share whatever their order. */
EXPORT sharding := MODULE
    /** Rows are sharded in runs of 64, as the runtime expects. A block lies within one run. */
    EXPORT UNSIGNED8 runOf(UNSIGNED8 ordinal) := (ordinal - 1) DIV 64;

    /** Every worker gets the header, and the first `workers` of them share the rows. */
    EXPORT DATASET(types.np) shard(DATASET(types.np) blocks, INTEGER workers) := FUNCTION
        takers := IF(workers BETWEEN 1 AND CLUSTERSIZE, workers, CLUSTERSIZE);
        addressed := NORMALIZE(blocks, IF(LEFT.ordinal = 0, CLUSTERSIZE, 1),
                               TRANSFORM({UNSIGNED4 worker, types.np},
                                         SELF.worker := IF(LEFT.ordinal = 0, COUNTER - 1, runOf(LEFT.ordinal) % takers),
                                         SELF := LEFT));
        RETURN PROJECT(DISTRIBUTE(addressed, worker), types.np);
    END;
END;
