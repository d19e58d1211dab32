IMPORT $.^.Internal.description;
IMPORT $.^.Internal.json;

/**
 * A small ResNet for images: stages of residual blocks, each halving the image, then its mean.
 *
 * @param filters  How many filters each stage has. By default [16, 32, 64].
 * @param blocks   How many blocks a stage has. By default 1.
 * @param shape    An image's [height, width, channels]. By default, the data's own.
 */
EXPORT STRING resnet(SET OF INTEGER filters = [], INTEGER blocks = json.unset, SET OF INTEGER shape = []) :=
    description.append(description.empty, 'resnet',
        json.numbers('filters', filters) + json.whole('blocks', blocks) + json.numbers('shape', shape));
