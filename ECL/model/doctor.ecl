IMPORT $.^.Datasets.data_types AS types;
IMPORT $.^.Internal.json;
IMPORT $.^.Internal.runtime;

/**
 * Examines each worker's node, and has the workers meet as they would to train.
 *
 * @param timeout  Seconds that a worker waits for the others.
 * @return         A data_types.doctorRec a worker: worker, host, versions, devices, driver,
 *                 freeMemory, thorReservation, spoolFolder, spoolSpace, allowsCustom,
 *                 reachesOthers, and problems, each with its remedy.
 */
EXPORT DATASET(types.doctorRec) doctor(REAL timeout = 60) := FUNCTION
    events := runtime.together('doctor', json.number('timeout', timeout));
    found := PROJECT(events(kind = 'result'),
                     TRANSFORM(types.doctorRec, SELF := FROMJSON(types.doctorRec, LEFT.text)));
    RETURN SORT(found, worker);
END;
