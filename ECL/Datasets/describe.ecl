IMPORT $.^.Internal.runtime;
IMPORT $.^.Internal.sharding;
IMPORT $.data_types AS types;

/**
 * Shows how model.fit would read each field, without training. Each of Thor's workers sums up a share.
 *
 * @param prepared  From Datasets.fromRecords.
 * @return          A row a field: field, role, missingShare, minimum, maximum and distinct.
 */
EXPORT DATASET(types.fieldRec) describe(DATASET(types.np) prepared) :=
    FROMJSON({DATASET(types.fieldRec) fields {XPATH('fields')}},
             runtime.resultOf(runtime.together('describe', blocks := sharding.shard(prepared, 0)))).fields;
