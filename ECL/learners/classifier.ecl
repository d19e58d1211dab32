IMPORT ML_Core.Interfaces;
IMPORT ML_Core.Types AS ml;
IMPORT $.^.Internal.json;
IMPORT $.^.Internal.workItems;

/**
 * A network as one of ML_Core's classifiers. Each dependent of each work item gets its own.
 *
 * @param network  As in model.fit. Its input is a row's independents, in the order of their numbers.
 * @param epochs   This and the rest are as in model.fit.
 * @return         An ML_Core.Interfaces.IClassify2, which also has GetClassProbs.
 */
EXPORT classifier(STRING network, INTEGER epochs = json.unset, INTEGER batchSize = json.unset,
                  REAL learningRate = json.unset, INTEGER seed = json.unset,
                  STRING badRows = '', STRING optimizer = '',
                  REAL weightDecay = json.unset, REAL clipNorm = json.unset, REAL warmup = json.unset,
                  REAL labelSmoothing = json.unset, REAL weightAverage = json.unset) := MODULE(Interfaces.IClassify2)
    EXPORT DATASET(ml.Layout_Model2) GetModel(DATASET(ml.NumericField) independents,
                                              DATASET(ml.DiscreteField) dependents) :=
        workItems.learnt('multiclass', independents, PROJECT(dependents, ml.NumericField),
                         network, epochs, batchSize, learningRate, seed, badRows, optimizer,
                         weightDecay, clipNorm, warmup, labelSmoothing, weightAverage);

    EXPORT DATASET(ml.DiscreteField) Classify(DATASET(ml.Layout_Model2) model,
                                              DATASET(ml.NumericField) observations) :=
        PROJECT(workItems.answers('classes', model, observations, network),
                TRANSFORM(ml.DiscreteField, SELF.value := LEFT.class, SELF := LEFT));

    /** The probability of every class for every row, as Analysis.Classification.AUC takes them. */
    EXPORT DATASET(ml.Classification_Scores) GetClassProbs(DATASET(ml.Layout_Model2) model,
                                                           DATASET(ml.NumericField) observations) :=
        PROJECT(workItems.answers('probabilities', model, observations, network),
                TRANSFORM(ml.Classification_Scores,
                          SELF.classifier := LEFT.number, SELF.prob := LEFT.value, SELF := LEFT));
END;
