// Trains a network that is written in PyTorch, with a loss and a metric of its own, and saves it.
// It needs `hpcc-dl datasets spray mnist`.
IMPORT model, Datasets FROM DeepLearning.ECL;

INTEGER epochs := 5 : STORED('epochs');

network := model.custom('''
    from torch import nn

    def build(shape, outputs):
        return nn.Sequential(
            nn.Linear(shape[0], 256), nn.ReLU(), nn.Dropout(0.1), nn.Linear(256, outputs))

    loss = nn.CrossEntropyLoss(label_smoothing=0.1)

    def top_two(logits, classes):
        return (logits.topk(2).indices == classes[:, None]).any(1)

    metrics = [top_two]
''');

trained := model.fit(network, Datasets.mnist.LoadTrainData(), epochs := epochs);
measured := model.evaluate(trained, Datasets.mnist.LoadTestData());
OUTPUT(measured, NAMED('evaluation'));
OUTPUT(measured.metrics, NAMED('own'));

// A later workunit gets it back with model.load('~models::smoothed', allowCode := TRUE).
model.save(trained, '~models::smoothed');
