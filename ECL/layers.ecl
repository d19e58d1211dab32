IMPORT $.Internal.description;
IMPORT $.Internal.json;

/**
 * Builds a network layer by layer, starting from model.init(). model.add is this module.
 *
 * Each call takes the network so far, as modelIn, and returns it with one more layer at its end.
 * These arguments mean the same in every call:
 *
 *   activation  Any of Keras's, such as 'relu', 'softmax' or 'linear'.
 *   neurons     How many outputs, filters or units the layer has.
 *   filter      A filter's size in each dimension, such as [3, 3]. So is pool, for a window.
 *   strides     How far a filter or a window moves. By default 1, or a whole window.
 *   padding     'valid', which is the default, or 'same', which keeps the size.
 *   shape       That of one row of input, on a first layer only. By default, the data's own.
 */
EXPORT layers := MODULE
    SHARED UTF8 sizes(STRING name, SET OF INTEGER values) := IF(EXISTS(values), json.numbers(name, values), U8'');

    SHARED UTF8 sliding(SET OF INTEGER strides, STRING padding) :=
        sizes('strides', strides) + json.text('padding', padding);

    SHARED STRING convolution(STRING modelIn, STRING kind, STRING activation, INTEGER neurons,
                              SET OF INTEGER filter, SET OF INTEGER shape, UTF8 moves) :=
        description.append(modelIn, kind,
            json.whole('filters', neurons) + json.numbers('kernel_size', filter) +
            json.text('activation', activation) + sizes('shape', shape) + moves);

    SHARED STRING pooling(STRING modelIn, STRING kind, SET OF INTEGER pool, UTF8 moves) :=
        description.append(modelIn, kind, json.numbers('pool_size', pool) + moves);

    SHARED STRING recurrence(STRING modelIn, STRING kind, INTEGER neurons, BOOLEAN everyStep,
                             BOOLEAN bidirectional) := FUNCTION
        arguments := json.whole('units', neurons) + json.flag('return_sequences', everyStep);
        inner := json.raw('layer', json.object(json.text('type', kind) + arguments));
        RETURN description.append(modelIn, IF(bidirectional, 'Bidirectional', kind),
                                  IF(bidirectional, inner, arguments));
    END;

    // ---- Dense layers and embeddings

    /** A fully connected layer. */
    EXPORT STRING dense(STRING modelIn, STRING activation, INTEGER neurons, SET OF INTEGER shape = []) :=
        description.append(modelIn, 'Dense',
            json.whole('units', neurons) + json.text('activation', activation) + sizes('shape', shape));

    /**
     * Embeds each number and date through its quantile bins. It comes first, or straight after an input.
     *
     * @param most   The most bins that a number has, up to 256. By default, it follows from the data.
     * @param width  How many values a number becomes. By default 8, or fewer for a wide table.
     */
    EXPORT STRING bins(STRING modelIn, INTEGER most = json.unset, INTEGER width = json.unset) :=
        description.append(modelIn, 'bins', json.whole('most', most) + json.whole('width', width));

    /**
     * A dense layer for each of several members, which train side by side. They share any other layers
     * that follow, and a head gives their mean.
     *
     * @param members  How many there are.
     */
    EXPORT STRING members(STRING modelIn, STRING activation, INTEGER neurons, INTEGER members) :=
        description.append(modelIn, 'members',
            json.whole('members', members) + json.whole('units', neurons) + json.text('activation', activation));

    /**
     * The last layer: a dense one whose size and activation follow from the target.
     *
     * @param targets  In a network of several outputs, the target fields that this one predicts, with
     *                 commas between. The next layer then takes what this head took.
     */
    EXPORT STRING head(STRING modelIn, STRING targets = '') :=
        description.append(modelIn, 'head', json.text('targets', targets));

    /**
     * A learnt vector for each token of a text or tokens field.
     *
     * @param width         The size of a vector.
     * @param masksPadding  Whether the layers that can, such as LSTM and attention, skip the padding.
     */
    EXPORT STRING embedding(STRING modelIn, INTEGER width, BOOLEAN masksPadding = FALSE) :=
        description.append(modelIn, 'Embedding',
            json.whole('output_dim', width) + json.flag('mask_zero', masksPadding));

    // ---- Convolutions

    /** A convolution along rows of [steps, channels]. */
    EXPORT STRING Conv1D(STRING modelIn, STRING activation, INTEGER neurons, INTEGER filter,
                         SET OF INTEGER shape = [], INTEGER strides = 1, STRING padding = '') :=
        convolution(modelIn, 'Conv1D', activation, neurons, [filter], shape, sliding([strides], padding));

    /** A convolution over rows of [height, width, channels]. */
    EXPORT STRING Conv2D(STRING modelIn, STRING activation, INTEGER neurons, SET OF INTEGER filter,
                         SET OF INTEGER shape = [], SET OF INTEGER strides = [], STRING padding = '') :=
        convolution(modelIn, 'Conv2D', activation, neurons, filter, shape, sliding(strides, padding));

    /** A convolution through rows of [depth, height, width, channels]. */
    EXPORT STRING Conv3D(STRING modelIn, STRING activation, INTEGER neurons, SET OF INTEGER filter,
                         SET OF INTEGER shape = [], SET OF INTEGER strides = [], STRING padding = '') :=
        convolution(modelIn, 'Conv3D', activation, neurons, filter, shape, sliding(strides, padding));

    /** A convolution of each channel alone and then a mixing of them, with far fewer weights than Conv2D. */
    EXPORT STRING SeparableConv2D(STRING modelIn, STRING activation, INTEGER neurons, SET OF INTEGER filter,
                                  SET OF INTEGER shape = [], SET OF INTEGER strides = [], STRING padding = '') :=
        convolution(modelIn, 'SeparableConv2D', activation, neurons, filter, shape, sliding(strides, padding));

    /** The reverse of a convolution, which enlarges an image by its strides. */
    EXPORT STRING Conv2DTranspose(STRING modelIn, STRING activation, INTEGER neurons, SET OF INTEGER filter,
                                  SET OF INTEGER shape = [], SET OF INTEGER strides = [], STRING padding = '') :=
        convolution(modelIn, 'Conv2DTranspose', activation, neurons, filter, shape, sliding(strides, padding));

    /** A convolution of each channel alone. */
    EXPORT STRING DepthwiseConv2D(STRING modelIn, STRING activation, SET OF INTEGER filter,
                                  SET OF INTEGER shape = [], SET OF INTEGER strides = [], STRING padding = '') :=
        description.append(modelIn, 'DepthwiseConv2D',
            json.numbers('kernel_size', filter) + json.text('activation', activation) +
            sizes('shape', shape) + sliding(strides, padding));

    /** A ResNet's block: two normalised 3 by 3 convolutions, added to their own input. */
    EXPORT STRING residual(STRING modelIn, INTEGER neurons, INTEGER stride = 1) :=
        description.append(modelIn, 'residual', json.whole('filters', neurons) + json.whole('stride', stride));

    // ---- Pooling

    /** The largest value in each window of a sequence. */
    EXPORT STRING MaxPooling1D(STRING modelIn, SET OF INTEGER pool, SET OF INTEGER strides = [], STRING padding = '') :=
        pooling(modelIn, 'MaxPooling1D', pool, sliding(strides, padding));

    /** The largest value in each window of an image. */
    EXPORT STRING MaxPooling2D(STRING modelIn, SET OF INTEGER pool, SET OF INTEGER strides = [], STRING padding = '') :=
        pooling(modelIn, 'MaxPooling2D', pool, sliding(strides, padding));

    /** The mean of each window of a sequence. */
    EXPORT STRING AveragePooling1D(STRING modelIn, SET OF INTEGER pool,
                                   SET OF INTEGER strides = [], STRING padding = '') :=
        pooling(modelIn, 'AveragePooling1D', pool, sliding(strides, padding));

    /** The mean of each window of an image. */
    EXPORT STRING AveragePooling2D(STRING modelIn, SET OF INTEGER pool,
                                   SET OF INTEGER strides = [], STRING padding = '') :=
        pooling(modelIn, 'AveragePooling2D', pool, sliding(strides, padding));

    /** Each channel's largest value over all the steps. */
    EXPORT STRING GlobalMaxPooling1D(STRING modelIn) :=
        description.append(modelIn, 'GlobalMaxPooling1D');

    /** Each channel's largest value over the whole image. */
    EXPORT STRING GlobalMaxPooling2D(STRING modelIn) :=
        description.append(modelIn, 'GlobalMaxPooling2D');

    /** Each channel's mean over all the steps. */
    EXPORT STRING GlobalAveragePooling1D(STRING modelIn) :=
        description.append(modelIn, 'GlobalAveragePooling1D');

    /** Each channel's mean over the whole image. */
    EXPORT STRING GlobalAveragePooling2D(STRING modelIn) :=
        description.append(modelIn, 'GlobalAveragePooling2D');

    // ---- Sequences

    /**
     * A long short-term memory, over rows of [steps, values].
     *
     * @param everyStep      Whether to give each step's state, as another such layer needs, or only the last.
     * @param bidirectional  Whether to read backwards too, which doubles the outputs.
     */
    EXPORT STRING LSTM(STRING modelIn, INTEGER neurons, BOOLEAN everyStep = FALSE, BOOLEAN bidirectional = FALSE) :=
        recurrence(modelIn, 'LSTM', neurons, everyStep, bidirectional);

    /**
     * A gated recurrent unit, over rows of [steps, values].
     *
     * @param everyStep      Whether to give each step's state, as another such layer needs, or only the last.
     * @param bidirectional  Whether to read backwards too, which doubles the outputs.
     */
    EXPORT STRING GRU(STRING modelIn, INTEGER neurons, BOOLEAN everyStep = FALSE, BOOLEAN bidirectional = FALSE) :=
        recurrence(modelIn, 'GRU', neurons, everyStep, bidirectional);

    /**
     * Multi-head attention.
     *
     * @param heads   How many heads there are.
     * @param width   The size of a head's keys.
     * @param toward  The label of the steps to attend to. By default, the steps attend to each other.
     */
    EXPORT STRING attention(STRING modelIn, INTEGER heads, INTEGER width, STRING toward = '') :=
        description.append(modelIn, 'MultiHeadAttention',
            json.whole('num_heads', heads) + json.whole('key_dim', width) +
            json.texts('others', IF(toward = '', [], [toward])));

    /** Adds a learnt vector to each step, so that attention can tell their order. */
    EXPORT STRING positions(STRING modelIn) :=
        description.append(modelIn, 'positions');

    /**
     * A transformer's encoder block: self-attention, then two dense layers. It keeps its input's shape.
     *
     * @param heads   How many heads of attention there are.
     * @param hidden  The size of the first dense layer.
     * @param d       The share to drop. By default 0.1.
     */
    EXPORT STRING transformer(STRING modelIn, INTEGER heads, INTEGER hidden, REAL d = json.unset) :=
        description.append(modelIn, 'transformer',
            json.whole('heads', heads) + json.whole('hidden', hidden) + json.number('dropout', d));

    // ---- Normalising, dropping and reshaping

    /** Standardises each channel over the batch, and afterwards by the running statistics. */
    EXPORT STRING batchNormalization(STRING modelIn) :=
        description.append(modelIn, 'BatchNormalization');

    /** Standardises each row's last dimension. */
    EXPORT STRING layerNormalization(STRING modelIn) :=
        description.append(modelIn, 'LayerNormalization');

    /** Zeroes a random share of its inputs during training. The share, d, is at least 0 and below 1. */
    EXPORT STRING dropout(STRING modelIn, REAL d) :=
        description.append(modelIn, 'Dropout', json.number('rate', d));

    /** An activation alone, as after a normalisation. */
    EXPORT STRING activate(STRING modelIn, STRING activation) :=
        description.append(modelIn, 'Activation', json.text('activation', activation));

    /** Lays each row out as one flat list. */
    EXPORT STRING flatten(STRING modelIn) :=
        description.append(modelIn, 'Flatten');

    /** Gives each row another shape of the same size. One dimension may be -1, for whatever is left. */
    EXPORT STRING reshape(STRING modelIn, SET OF INTEGER newShape) :=
        description.append(modelIn, 'Reshape', json.numbers('target_shape', newShape));

    // ---- The last layer's weights

    /** Penalises the last layer's weights, by l1 times their absolute sum and l2 times their squares' sum. */
    EXPORT STRING regularize(STRING modelIn, REAL l1 = 0, REAL l2 = 0) :=
        description.append(modelIn, 'regularizer', json.number('l1', l1) + json.number('l2', l2));

    /** Starts the last layer's weights by one of Keras's initialisers, such as 'HeNormal'. */
    EXPORT STRING initialize(STRING modelIn, STRING initializer) :=
        description.append(modelIn, 'initializer', json.text('name', initializer));

    // ---- Graphs

    /** Starts a new branch from some of the records' fields, with commas between their names. */
    EXPORT STRING input(STRING modelIn, STRING fields, SET OF INTEGER shape = []) :=
        description.append(modelIn, 'input', json.text('fields', fields) + sizes('shape', shape));

    /** Labels the last layer and its result, for the calls below. It is the layer's name in model.summary too. */
    EXPORT STRING label(STRING modelIn, STRING name) :=
        description.append(modelIn, 'label', json.text('name', name));

    /** Goes back to a labelled result, so that the next layer starts a new branch from it. */
    EXPORT STRING branch(STRING modelIn, STRING name) :=
        description.append(modelIn, 'branch', json.text('name', name));

    /** Applies a labelled layer again, with the same weights. */
    EXPORT STRING again(STRING modelIn, STRING name) :=
        description.append(modelIn, 'again', json.text('name', name));

    /** Adds labelled results to the last one: a skip connection. */
    EXPORT STRING total(STRING modelIn, SET OF STRING labels) :=
        description.append(modelIn, 'Add', json.texts('others', labels));

    /** Joins labelled results to the end of the last one. */
    EXPORT STRING concatenate(STRING modelIn, SET OF STRING labels) :=
        description.append(modelIn, 'Concatenate', json.texts('others', labels));

    // ---- Any other layer

    /**
     * Any of Keras's own layers.
     *
     * @param kind       Its class, such as 'GroupNormalization'.
     * @param arguments  Its arguments as JSON, such as '{"groups": 4}'. They are data, and never run.
     * @param labels     Labelled results that it takes beside the last one.
     */
    EXPORT STRING layer(STRING modelIn, STRING kind, STRING arguments = '', SET OF STRING labels = [],
                        SET OF INTEGER shape = []) :=
        description.append(modelIn, kind,
            json.text('arguments', arguments) + json.texts('others', labels) + sizes('shape', shape));
END;
