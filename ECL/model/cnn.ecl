IMPORT $.^.Internal.description;
IMPORT $.^.Internal.json;

/**
 * A convolutional network for images: blocks of a 3 by 3 convolution and 2 by 2 pooling, then
 * dense layers with dropout, and then the output.
 *
 * @param filters  How many filters each block has.
 * @param hidden   The dense layers' sizes. By default [128].
 * @param shape    An image's [height, width, channels]. By default, the data's own.
 * @param dropout  The share to drop. By default 0.3.
 */
EXPORT STRING cnn(SET OF INTEGER filters, SET OF INTEGER hidden = [], SET OF INTEGER shape = [],
                  REAL dropout = json.unset) :=
    description.append(description.empty, 'cnn',
        json.numbers('filters', filters) + json.numbers('hidden', hidden) +
        json.numbers('shape', shape) + json.number('dropout', dropout));
