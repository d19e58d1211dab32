IMPORT $.runtime;
IMPORT $.^.Datasets.data_types AS types;

/** Runs a job that makes one model of several. Each one's parts are numbered from its own start. */
EXPORT types.trainedModel combined(
    STRING job, types.trainedModel a, types.trainedModel b, types.trainedModel c, types.trainedModel d,
    types.trainedModel e, types.trainedModel f, types.trainedModel g, types.trainedModel h) := FUNCTION
    partsAModel := 1 << 24;

    own(types.trainedModel trained, UNSIGNED place) :=
        PROJECT(trained.parts, TRANSFORM(types.modelPart, SELF.part := LEFT.part + place * partsAModel, SELF := LEFT));

    parts := own(a, 0) + own(b, 1) + own(c, 2) + own(d, 3) + own(e, 4) + own(f, 5) + own(g, 6) + own(h, 7);
    events := runtime.run(job, parts := parts);
    RETURN runtime.modelOf(events);
END;
