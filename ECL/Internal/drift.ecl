IMPORT $.json;
IMPORT $.runtime;
IMPORT $.^.Datasets.data_types AS types;

/** model.drift, once the records are packed. */
EXPORT DATASET(types.driftRec) drift(DATASET(types.modelPart) parts, DATASET(types.np) blocks, STRING device) :=
    FROMJSON({DATASET(types.driftRec) fields {XPATH('fields')}},
             runtime.measure('drift', json.text('device', device), parts, blocks)).fields;
