IMPORT $.^.Internal.description;
IMPORT $.^.Internal.json;

/**
 * A network for one text or tokens field, which finds telling phrases of up to five words.
 *
 * @param width    The size of a word's embedding. By default 64.
 * @param filters  How many phrases it looks for. By default 128.
 * @param dropout  The share to drop. By default 0.3.
 */
EXPORT STRING textClassifier(INTEGER width = json.unset, INTEGER filters = json.unset, REAL dropout = json.unset) :=
    description.append(description.empty, 'text_classifier',
        json.whole('width', width) + json.whole('filters', filters) + json.number('dropout', dropout));
