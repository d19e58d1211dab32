IMPORT $.^.Internal.description;
IMPORT $.^.Internal.json;

/**
 * A multi-layer perceptron: dense layers, each followed by dropout, and then the output.
 *
 * @param shape        The hidden layers' sizes.
 * @param activations  [hidden, final]. By default relu, and whatever suits the task.
 * @param IOshape      [inputs, outputs]. By default, or where one is 0, it follows from the data.
 * @param dropout      The share to drop. By default 0.2.
 */
EXPORT STRING mlp(SET OF INTEGER shape, SET OF STRING activations = [], SET OF INTEGER IOshape = [],
                  REAL dropout = json.unset) :=
    description.append(description.empty, 'mlp',
        json.numbers('hidden', shape) + json.texts('activations', activations) +
        json.numbers('sizes', IOshape) + json.number('dropout', dropout));
