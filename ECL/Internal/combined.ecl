IMPORT $.runtime;
IMPORT $.^.Datasets.data_types AS types;

/** Runs a job that makes one model of several. */
EXPORT types.trainedModel combined(
    STRING job, types.trainedModel a, types.trainedModel b, types.trainedModel c, types.trainedModel d,
    types.trainedModel e, types.trainedModel f, types.trainedModel g, types.trainedModel h) := FUNCTION
    parts := $.partsAt(a, 0) + $.partsAt(b, 1) + $.partsAt(c, 2) + $.partsAt(d, 3) +
             $.partsAt(e, 4) + $.partsAt(f, 5) + $.partsAt(g, 6) + $.partsAt(h, 7);
    events := runtime.run(job, parts := parts);
    RETURN runtime.modelOf(events);
END;
