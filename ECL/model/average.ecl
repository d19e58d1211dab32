IMPORT $.^.Datasets.data_types AS types;
IMPORT $.^.Internal;

noModel := ROW([], types.trainedModel);

/**
 * One network whose weights are the mean of several models', and which costs no more to run.
 *
 * The models must have one network, one preprocessing and one starting point, as they do when
 * each was trained with startFrom the same model.
 *
 * @param a  This and those up to `h` are the models, two or more.
 * @return   A data_types.trainedModel.
 */
EXPORT types.trainedModel average(
    types.trainedModel a, types.trainedModel b, types.trainedModel c = noModel, types.trainedModel d = noModel,
    types.trainedModel e = noModel, types.trainedModel f = noModel, types.trainedModel g = noModel,
    types.trainedModel h = noModel) := Internal.combined('average', a, b, c, d, e, f, g, h);
