// Trains a network that is written in Keras. It needs `hpcc-dl datasets spray mnist`.
IMPORT Python3;
IMPORT model, Datasets FROM DeepLearning.ECL;

INTEGER epochs := 5 : STORED('epochs');

STRING network() := EMBED(Python3)
    import keras
    from keras import layers

    return keras.Sequential([
        keras.Input([784]),
        layers.Dense(256, use_bias=False),
        layers.BatchNormalization(),
        layers.ReLU(),
        layers.Dense(10, activation="softmax"),
    ]).to_json()
ENDEMBED;

trained := model.fit(network(), Datasets.mnist.LoadTrainData(), epochs := epochs);
OUTPUT(model.evaluate(trained, Datasets.mnist.LoadTestData()), NAMED('evaluation'));
