IMPORT $.^.Datasets.data_types AS types;

/** A model's parts, for a job that takes several models. Each one's are numbered from its own start. */
EXPORT DATASET(types.modelPart) partsAt(types.trainedModel trained, UNSIGNED place) :=
    PROJECT(trained.parts, TRANSFORM(types.modelPart, SELF.part := LEFT.part + place * (1 << 24), SELF := LEFT));
