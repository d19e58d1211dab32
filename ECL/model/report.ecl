IMPORT $.^.Datasets.data_types AS types;
IMPORT $.^.Internal.runtime;

/**
 * One self-contained HTML page about a model. ECL Watch shows it as a page when the result's name
 * ends in __html, as in OUTPUT(model.report(trained, testData), NAMED('report__html')).
 *
 * @param trained   The model.
 * @param prepared  Labelled rows that it was not trained on. Without them, the page has only the
 *                  layers, the learning curves, the time spent and any search's leaderboard.
 * @return          The page's text.
 */
EXPORT UTF8 report(types.trainedModel trained, DATASET(types.np) prepared = DATASET([], types.np)) :=
    runtime.measureOnce('report', U8'', trained.parts, prepared);
