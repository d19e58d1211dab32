// Trains a Keras network with a layer that is written in TensorFlow.
// It needs `scripts/install --with tensorflow` and `hpcc-dl datasets spray mnist`.
IMPORT model, Datasets FROM DeepLearning.ECL;

INTEGER epochs := 5 : STORED('epochs');

network := model.custom('''
    import keras
    import tensorflow as tf
    from keras import layers

    class Standardise(keras.Layer):
        def call(self, pixels):
            mean, variance = tf.nn.moments(pixels, axes=[1], keepdims=True)
            return (pixels - mean) * tf.math.rsqrt(variance + 1e-6)

    def build(outputs):
        return keras.Sequential([
            Standardise(), layers.Dense(256, "relu"), layers.Dense(outputs, "softmax")])
''');

trained := model.fit(network, Datasets.mnist.LoadTrainData(), epochs := epochs, backend := 'tensorflow');
OUTPUT(trained.device, NAMED('device'));
OUTPUT(model.evaluate(trained, Datasets.mnist.LoadTestData()), NAMED('evaluation'));
