IMPORT $.^.Datasets.data_types AS types;

/** model.evaluate as one line: 'Test Loss: 0.06 | Test Accuracy: 0.98'. */
EXPORT STRING test(types.trainedModel trained, DATASET(types.np) prepared, STRING allowUnseen = '') :=
    $.evaluate(trained, prepared, allowUnseen := allowUnseen).summary;
