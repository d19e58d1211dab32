IMPORT $.^.Datasets.data_types AS types;
IMPORT $.^.Internal.json;
IMPORT $.^.Internal.runtime;

/**
 * One self-contained HTML page for a reviewer: what a model is, its figures beside a baseline's, its
 * curves, its worst segments, drift and what moves its predictions.
 *
 * ECL Watch shows it as a page when the result's name
 * ends in __html, as in OUTPUT(model.report(trained, testData), NAMED('report__html')).
 *
 * @param trained   The model.
 * @param prepared  Labelled rows that it was not trained on. Without them, the page says only
 *                  what the model is and how its training went.
 * @param target    Which of several targets. By default, the first.
 * @return          The page's text.
 */
EXPORT UTF8 report(types.trainedModel trained, DATASET(types.np) prepared = DATASET([], types.np),
                   UTF8 target = U8'') :=
    runtime.measureOnce('report', json.text('target', target), trained.parts, prepared);
