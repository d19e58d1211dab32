// Classifies small photographs with a nine-layer ResNet and a recipe made for a GPU.
// It needs `hpcc-dl datasets spray cifar10`.
IMPORT model, layers, Datasets FROM DeepLearning.ECL;

INTEGER epochs := 24 : STORED('epochs');
INTEGER width := 64 : STORED('width');

convolved(STRING earlier, INTEGER filters) := layers.layer(earlier, 'Conv2D',
    '{"filters": ' + filters + ', "kernel_size": 3, "padding": "same", "use_bias": false}');
// At Keras's momentum of 0.99, the running means would lag behind so short a run.
activated(STRING earlier) := layers.activate(layers.layer(earlier, 'BatchNormalization', '{"momentum": 0.9}'), 'relu');
// Pooling first leaves a quarter of the values to normalise.
halved(STRING earlier, INTEGER filters) := activated(layers.MaxPooling2D(convolved(earlier, filters), [2, 2]));

at32 := activated(convolved(model.init(), width));
at16 := layers.residual(halved(at32, 2 * width), 2 * width);
at8 := halved(at16, 4 * width);
at4 := layers.residual(halved(at8, 8 * width), 8 * width);
// Small features let the last layer bear the high learning rate that suits the others.
network := layers.head(layers.layer(layers.GlobalMaxPooling2D(at4), 'Rescaling', '{"scale": 0.125}'));

trained := model.fit(network, Datasets.cifar10.LoadTrainData(), epochs := epochs, batchSize := 512,
                     optimizer := 'muon', learningRate := 0.006, weightDecay := 0.3, schedule := 'linear',
                     warmup := 0.1, labelSmoothing := 0.2, weightAverage := 0.95,
                     augment := 'flip, translate: 0.125', validationShare := 0.02);

OUTPUT(SUM(trained.history, seconds), NAMED('seconds'));
OUTPUT(model.evaluate(trained, Datasets.cifar10.LoadTestData()), NAMED('evaluation'));
