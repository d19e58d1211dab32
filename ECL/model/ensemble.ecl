IMPORT $.^.Datasets.data_types AS types;
IMPORT $.^.Internal;

noModel := ROW([], types.trainedModel);

/**
 * One model that answers with the mean of its members' probabilities, or of their values.
 *
 * The members must predict the same field. They may differ in network, in the fields that they
 * read, and in their classes: a class's probability is the mean over the members that know it.
 *
 * @param a  This and those up to `h` are the models, two or more. Each member of one that is
 *           itself an ensemble counts for one.
 * @return   A data_types.trainedModel, with the first model's threshold and order of classes.
 */
EXPORT types.trainedModel ensemble(
    types.trainedModel a, types.trainedModel b, types.trainedModel c = noModel, types.trainedModel d = noModel,
    types.trainedModel e = noModel, types.trainedModel f = noModel, types.trainedModel g = noModel,
    types.trainedModel h = noModel) := Internal.combined('ensemble', a, b, c, d, e, f, g, h);
