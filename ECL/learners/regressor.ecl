IMPORT ML_Core.Interfaces;
IMPORT ML_Core.Types AS ml;
IMPORT $.^.Internal.json;
IMPORT $.^.Internal.workItems;

/**
 * A network as one of ML_Core's regressors. Each dependent of each work item gets its own.
 *
 * @param network  As in model.fit. Its input is a row's independents, in the order of their numbers.
 * @param epochs   This and the rest are as in model.fit.
 * @return         An ML_Core.Interfaces.IRegression2.
 */
EXPORT regressor(STRING network, INTEGER epochs = json.unset, INTEGER batchSize = json.unset,
                 REAL learningRate = json.unset, INTEGER seed = json.unset,
                 STRING badRows = '', STRING optimizer = '',
                 REAL weightDecay = json.unset, REAL clipNorm = json.unset, REAL warmup = json.unset,
                 REAL weightAverage = json.unset) := MODULE(Interfaces.IRegression2)
    EXPORT DATASET(ml.Layout_Model2) GetModel(DATASET(ml.NumericField) independents,
                                              DATASET(ml.NumericField) dependents) :=
        workItems.learnt('regression', independents, dependents,
                         network, epochs, batchSize, learningRate, seed, badRows, optimizer,
                         weightDecay, clipNorm, warmup, json.unset, weightAverage);

    EXPORT DATASET(ml.NumericField) Predict(DATASET(ml.Layout_Model2) model,
                                            DATASET(ml.NumericField) observations) :=
        PROJECT(workItems.answers('values', model, observations, network), ml.NumericField);
END;
