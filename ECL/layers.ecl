IMPORT $.Internal.description;
IMPORT $.Internal.json;

/**
 * Builds a network layer by layer, starting from model.init(). model.add is this module.
 *
 * Each call returns the network with one more layer at its end. An activation is any of Keras's,
 * such as 'relu', 'softmax' or 'linear'. A shape is that of one row of input: it counts on the
 * first layer only, and by default is the data's own.
 */
EXPORT layers := MODULE
    /**
     * Adds a fully connected layer.
     *
     * @param modelIn     The network so far.
     * @param activation  The activation.
     * @param neurons     How many outputs the layer has.
     * @param shape       The input's shape, such as [784].
     */
    EXPORT STRING dense(STRING modelIn, STRING activation, INTEGER neurons, SET OF INTEGER shape = []) :=
        description.append(modelIn, 'Dense',
            json.whole('units', neurons) + json.text('activation', activation) + json.numbers('shape', shape));

    /**
     * Adds a layer that zeroes a random share of its inputs during training.
     *
     * @param modelIn  The network so far.
     * @param d        The share to drop: at least 0, and below 1.
     */
    EXPORT STRING dropout(STRING modelIn, REAL d) :=
        description.append(modelIn, 'Dropout', json.number('rate', d));

    /**
     * Adds a layer that lays each row out as one flat list.
     *
     * @param modelIn  The network so far.
     */
    EXPORT STRING flatten(STRING modelIn) := description.append(modelIn, 'Flatten');

    /**
     * Adds a convolution along a sequence.
     *
     * @param modelIn     The network so far.
     * @param activation  The activation.
     * @param neurons     How many filters the layer has.
     * @param filter      A filter's length.
     * @param shape       The input's shape: [steps, channels].
     */
    EXPORT STRING Conv1D(STRING modelIn, STRING activation, INTEGER neurons, INTEGER filter,
                         SET OF INTEGER shape = []) :=
        description.append(modelIn, 'Conv1D',
            json.whole('filters', neurons) + json.whole('kernel_size', filter) +
            json.text('activation', activation) + json.numbers('shape', shape));

    /**
     * Adds a convolution over an image.
     *
     * @param modelIn     The network so far.
     * @param activation  The activation.
     * @param neurons     How many filters the layer has.
     * @param filter      A filter's height and width, such as [3, 3].
     * @param shape       The input's shape: [height, width, channels].
     */
    EXPORT STRING Conv2D(STRING modelIn, STRING activation, INTEGER neurons, SET OF INTEGER filter,
                         SET OF INTEGER shape = []) :=
        description.append(modelIn, 'Conv2D',
            json.whole('filters', neurons) + json.numbers('kernel_size', filter) +
            json.text('activation', activation) + json.numbers('shape', shape));

    /**
     * Adds a layer that keeps the largest value in each window of an image.
     *
     * @param modelIn  The network so far.
     * @param pool     A window's height and width, such as [2, 2].
     */
    EXPORT STRING MaxPooling2D(STRING modelIn, SET OF INTEGER pool) :=
        description.append(modelIn, 'MaxPooling2D', json.numbers('pool_size', pool));
END;
