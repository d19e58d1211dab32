"""Direct torch calls against the plain Keras model."""

import itertools

import keras
import numpy as np
import pytest
import torch
from keras import layers, ops
from torch.utils._python_dispatch import TorchDispatchMode

from hpcc_dl.networks import blocks, build, description
from hpcc_dl.networks.keras_network import KerasNetwork, configuration
from hpcc_dl.networks.lowering.kernels import dropout
from hpcc_dl.networks.lowering.model import Lowered
from hpcc_dl.preprocessing.encoders.base import Feed
from hpcc_dl.tasks.multiclass import Multiclass
from making import mlp, network

pytestmark = pytest.mark.filterwarnings("ignore:Layer .* does not support masking")

CPU = torch.device("cpu")
IMAGE, STEPS, VOLUME = (7, 6, 2), (5, 4), (4, 5, 3, 2)
FEEDS = {
    "numbers": Feed("numbers", (3,)),
    "flags": Feed("flags", (2,), "int16", 5),
    "ids": Feed("ids", (2,), "int16", 9),
    "tokens": Feed("tokens", (6,), "int16", 4),
    "steps": Feed("steps", STEPS),
    "array": Feed("array", IMAGE),
}
DENSE = {"type": "Dense", "units": 3, "activation": "softmax"}
# With no padding, and with it on the right, on the left, in holes, and everywhere.
TEXTS = torch.tensor(
    [[1, 2, 3, 1, 2, 2], [3, 1, 0, 0, 0, 0], [0, 0, 0, 2, 1, 3], [0, 2, 0, 0, 3, 0], [0] * 6]
)


def chain(shape, *parts):
    return keras.Sequential([keras.Input(shape, name="rows"), *parts])


def ids(*parts):
    return keras.Sequential([keras.Input((6,), dtype="int32", name="ids"), *parts])


def graph(body, shape=(4,)):
    given = keras.Input(shape, name="rows")
    return keras.Model(given, body(given))


def text(*parts):
    """Each part is a layer or a function, and the first is given embedded words with a mask."""
    given = keras.Input((6,), dtype="int32", name="ids")
    values = layers.Embedding(4, 4, mask_zero=True)(given)
    for part in parts:
        values = part(values)
    return keras.Model(given, values)


def twice(layer):
    return graph(lambda x: layer(layer(x)))


def attention(*settings, **arguments):
    return lambda x: layers.MultiHeadAttention(2, 3, *settings)(x, x, **arguments)


def frozen(layer):
    layer.trainable = False
    return layer


def mean():
    return layers.GlobalAveragePooling1D()


def batch_norm(**settings):
    return layers.BatchNormalization(momentum=0.7, **settings)


class Penalised(layers.Layer):
    """A user's layer that reads the mask and the training flag, and adds a loss."""

    supports_masking = True

    def call(self, values, mask=None, training=False):
        values = values if mask is None else values * ops.cast(mask, "float32")[..., None]
        self.add_loss(ops.mean(values**2))
        return values * (2 if training else 3)


class Counts(layers.Layer):
    """It gives whole numbers, though Keras takes it to give floats."""

    def call(self, values):
        return ops.cast(values > 0, "int32")

    def compute_output_shape(self, shape):
        return shape


def rows_for(model):
    return {
        tensor.name: TEXTS[:, : tensor.shape[1]]
        if tensor.dtype == "int32"
        else torch.randn(len(TEXTS), *tensor.shape[1:], requires_grad=True)
        for tensor in model.inputs
    }


def results(network, given, training):
    """The output, the penalty, the gradients of both, and every weight afterwards."""
    sources = [*network.parameters(), *(rows for rows in given.values() if rows.requires_grad)]
    output = network.forward(given, training)
    penalty = sum(network.extra_losses(), torch.zeros(()))
    pull = torch.arange(output.numel(), device=output.device).cos().view(output.shape)
    loss = (output * pull).sum() + penalty
    gradients = torch.autograd.grad(loss, sources, materialize_grads=True)
    return output, penalty, gradients, {name: w.clone() for name, w in network.state().items()}


def assert_as_keras(model, modes=(True, False), gradients=True):
    torch.manual_seed(0)
    ours, theirs = (KerasNetwork(model, CPU, False, lowered) for lowered in (True, False))
    given = rows_for(model)
    start = [
        torch.rand_like(weight) + 0.5 if "variance" in name else torch.randn_like(weight) / 2
        for name, weight in ours.state().items()
    ]
    for training in modes:
        found = []
        for each in (ours, theirs):
            model.set_weights(start)
            found.append(results(each, given, training)[: None if gradients else 2])
        torch.testing.assert_close(*found, atol=5e-5, rtol=2e-4)
    with torch.no_grad():
        torch.testing.assert_close(ours.forward(given, False), theirs.forward(given, False))
    return ours


def built(text, *names):
    task = Multiclass([], ["a", "b", "c"], [1.0] * 3)
    return build.build(description.read(text), [{name: FEEDS[name] for name in names}], task)


LOWERED = {
    "dense": lambda: chain((4,), layers.Dense(5, "relu"), layers.Dense(2, "tanh", use_bias=False)),
    "dense on steps": lambda: chain(STEPS, layers.Dense(3, "relu"), layers.Dense(3, "softmax")),
    "activations": lambda: chain(
        (4,),
        *(layers.Activation("gelu"), layers.LeakyReLU(), layers.PReLU(), layers.ELU()),
        *(layers.ReLU(0.8, 0.1), layers.Softmax(), layers.Rescaling(2, -0.5), layers.ReLU()),
    ),
    "conv1d": lambda: chain(STEPS, layers.Conv1D(4, 2, strides=2, groups=2, activation="relu")),
    "conv1d same": lambda: chain(STEPS, layers.Conv1D(3, 2, padding="same", dilation_rate=3)),
    "causal": lambda: chain(STEPS, layers.Conv1D(2, 3, padding="causal", dilation_rate=2)),
    "conv2d": lambda: chain(IMAGE, layers.Conv2D(3, (2, 3), (2, 1), use_bias=False)),
    "conv2d same": lambda: chain(IMAGE, layers.Conv2D(3, 3, padding="same", activation="softmax")),
    "conv2d strided": lambda: chain(IMAGE, layers.Conv2D(3, (4, 3), 2, "same")),
    "conv3d": lambda: chain(VOLUME, layers.Conv3D(2, (2, 3, 1), (1, 2, 2), "same")),
    "pointwise1d": lambda: chain(STEPS, layers.Conv1D(4, 1, 2, "causal")),
    "pointwise2d": lambda: chain(IMAGE, layers.Conv2D(4, 1, (2, 3), "same", use_bias=False)),
    "depthwise1d": lambda: chain(STEPS, layers.DepthwiseConv1D(2, 2, "same", 2)),
    "depthwise2d": lambda: chain(IMAGE, layers.DepthwiseConv2D(3, 2, "same", 3, activation="relu")),
    "separable1d": lambda: chain(STEPS, layers.SeparableConv1D(3, 2, dilation_rate=2)),
    "separable2d": lambda: chain(
        IMAGE, layers.SeparableConv2D(3, 3, 2, "same", depth_multiplier=2)
    ),
    "transposed2d": lambda: chain(IMAGE, layers.Conv2DTranspose(3, (3, 2), 2, "same", (1, 0))),
    "transposed dilated": lambda: chain(
        IMAGE, layers.Conv2DTranspose(3, 2, padding="same", dilation_rate=3, activation="relu")
    ),
    "transposed3d": lambda: chain(VOLUME, layers.Conv3DTranspose(1, (1, 2, 3), 2, use_bias=False)),
    "pool": lambda: chain(IMAGE, layers.MaxPooling2D((3, 2), (2, 1)), layers.Flatten()),
    "pool same": lambda: chain(IMAGE, *(layers.MaxPooling2D(padding="same") for _ in range(4))),
    "pool3d": lambda: chain(VOLUME, layers.MaxPooling3D((2, 3, 2), 2, "same")),
    "average2d": lambda: chain(IMAGE, layers.AveragePooling2D((3, 2), (2, 1), "same")),
    "average3d": lambda: chain(VOLUME, layers.AveragePooling3D(2, padding="same")),
    "global2d": lambda: chain(IMAGE, layers.GlobalAveragePooling2D(keepdims=True)),
    "global3d": lambda: chain(VOLUME, layers.GlobalMaxPooling3D()),
    "mean": lambda: chain(STEPS, layers.Reshape((-1, 2)), mean()),
    "peak": lambda: ids(layers.Embedding(4, 3), layers.GlobalMaxPooling1D()),
    "reshaping": lambda: chain(
        IMAGE,
        *(layers.ZeroPadding2D(1), layers.UpSampling2D(), layers.Cropping2D(3)),
        *(layers.Permute((2, 1, 3)), layers.Flatten(), layers.RepeatVector(2)),
    ),
    "masked": lambda: text(mean()),
    "far mask": lambda: text(layers.Dense(2), layers.LayerNormalization(), layers.ReLU(), mean()),
    "lost mask": lambda: text(layers.Conv1D(2, 1), mean()),
    "joined masks": lambda: text(lambda x: layers.Concatenate()([x, layers.Dense(2)(x)]), mean()),
    "multiplied masks": lambda: text(lambda x: layers.Multiply()([x, x]), mean()),
    "own mask": lambda: graph(lambda x: mean()(x, mask=x[:, :, 0] > 0), STEPS),
    "masking": lambda: chain((9, 1), layers.ReLU(), layers.Masking(), layers.GRU(2)),
    "batch norm": lambda: chain((4,), batch_norm(), layers.Dense(3), batch_norm(scale=False)),
    "batch norm of images": lambda: chain(IMAGE, batch_norm(), batch_norm(axis=1, center=False)),
    "batch norm of steps": lambda: chain(STEPS, batch_norm(), batch_norm(axis=1)),
    "batch norm masked": lambda: text(batch_norm(), mean()),
    "batch norm shared": lambda: twice(batch_norm()),
    "batch norm frozen": lambda: chain((4,), frozen(batch_norm())),
    "layer norm": lambda: chain(IMAGE, layers.LayerNormalization((2, 3), scale=False)),
    "lstm": lambda: chain(STEPS, layers.LSTM(3, return_sequences=True), layers.LSTM(2)),
    "gru": lambda: chain(STEPS, layers.GRU(3, use_bias=False, go_backwards=True)),
    "simple": lambda: text(layers.SimpleRNN(3)),
    "lstm masked": lambda: text(layers.LSTM(3)),
    "gru masked": lambda: text(layers.GRU(3, return_sequences=True), layers.GRU(2)),
    "backwards": lambda: text(layers.LSTM(3, return_sequences=True, go_backwards=True)),
    "zeros for padding": lambda: text(layers.GRU(3, zero_output_for_mask=True)),
    "both ways": lambda: text(layers.Bidirectional(layers.GRU(3))),
    "both ways, steps": lambda: text(
        layers.Bidirectional(layers.LSTM(3, return_sequences=True), "ave"), mean()
    ),
    "attention": lambda: graph(attention(5), STEPS),
    "attention causal": lambda: graph(attention(use_causal_mask=True), STEPS),
    "attention to others": lambda: graph(
        lambda x: layers.MultiHeadAttention(2, 3, use_bias=False, output_shape=5)(
            x[:, :2], x * 2, key=x[:, :, :3], attention_mask=x[:, :2, :1] + x[:, None, :, 1] > -9
        ),
        STEPS,
    ),
    "transformer": lambda: text(
        lambda x: blocks.transformer(blocks.positions(x, "places"), "block", 2, 5, 0), mean()
    ),
    "residual": lambda: graph(lambda x: blocks.residual(x, "block", 3, 2), IMAGE),
    "branches": lambda: graph(lambda x: layers.Concatenate()([layers.Dense(2, "relu")(x), x, x])),
    "ranks": lambda: graph(lambda x: layers.Add()([x, mean()(x)]), STEPS),
    "operation": lambda: graph(lambda x: ops.multiply(*ops.split(layers.Dense(4)(x) * 2, 2, 1))),
    "shared": lambda: twice(layers.Dense(4, "relu")),
    "nested": lambda: chain((4,), keras.Sequential([graph(layers.Dense(3))]), layers.Dense(2)),
    "nested mask": lambda: text(chain((6, 4), layers.Dense(3)), chain((6, 3), mean())),
    "nested cast": lambda: ids(chain((6,), layers.Dense(2))),
    "nested outputs": lambda: graph(
        lambda x: ops.subtract(*graph(lambda y: [layers.Dense(4)(y), y * 2])(x))
    ),
    "shared model": lambda: twice(chain((4,), layers.Dense(4, "tanh"))),
    "penalties": lambda: twice(layers.Dense(4, activity_regularizer="l2", kernel_regularizer="l1")),
    "always off": lambda: graph(lambda x: layers.Dropout(0.5)(x, training=False)),
    "model off": lambda: graph(lambda x: chain((4,), batch_norm())(x, training=False)),
    "always on": lambda: graph(lambda x: batch_norm()(x, training=True)),
}
# The one layer that is left to Keras in each, among others that are not.
MIXED = {
    "Penalised": lambda: text(layers.Dense(3), Penalised(), mean()),
    "Penalised shared": lambda: twice(chain((4,), layers.Dense(4), Penalised())),
    "Counts": lambda: chain((4,), Counts(), layers.Dense(2)),
    "Dense of whole numbers": lambda: ids(layers.Dense(2), layers.ReLU()),
    "Dense with own activation": lambda: chain((4,), layers.Dense(2, ops.sin), layers.ReLU()),
    "Dense in float64": lambda: chain((4,), layers.ReLU(), layers.Dense(2, dtype="float64")),
    "Flatten": lambda: chain(IMAGE, layers.Flatten(data_format="channels_first"), layers.Dense(2)),
    "GRU": lambda: text(layers.GRU(2, reset_after=False)),
    "LSTM with states": lambda: text(lambda x: layers.Add()(layers.LSTM(2, return_state=True)(x))),
    "GRU with a start": lambda: text(lambda x: layers.GRU(4)(x, initial_state=mean()(x))),
    "MultiHeadAttention with a constant": lambda: graph(
        lambda x: layers.ReLU()(attention(attention_mask=np.tri(5, dtype=bool)[None])(x)), STEPS
    ),
    "MultiHeadAttention": lambda: graph(
        lambda x: layers.ReLU()(attention(return_attention_scores=True)(x)[1]), STEPS
    ),
}
READY_MADE = {
    **{name: (mlp(4, dropout=0), name) for name in FEEDS},
    "joined": (mlp(4, dropout=0), *FEEDS),
    "cnn": (network({"type": "cnn", "filters": [2, 2], "hidden": [3], "dropout": 0}), "array"),
    "resnet": (network({"type": "resnet", "filters": [2, 3]}), "array"),
    "recurrent": (network({"type": "recurrent", "hidden": [2, 3], "dropout": 0}), "tokens"),
    "conv1d": (
        network({"type": "Conv1D", "filters": 2, "kernel_size": 3}, {"type": "Flatten"}, DENSE),
        "tokens",
    ),
}
NOISES = {
    "dropout": lambda: layers.Dropout(0.3),
    "shaped": lambda: layers.Dropout(0.3, noise_shape=(None, None, 1)),
    "spatial": lambda: layers.SpatialDropout1D(0.3),
    "alpha": lambda: layers.AlphaDropout(0.3),
    "gaussian": lambda: layers.GaussianDropout(0.3),
    "noise": lambda: layers.GaussianNoise(0.3),
    "recurrent": lambda: layers.GRU(2, dropout=0.3, return_sequences=True),
    "attention": lambda: graph(attention(None, 0.3), (2, 2)),
}


class HostUses(TorchDispatchMode):
    """Notes the operations that a CUDA graph could not hold."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
        if tags & set(operation.tags) or operation is torch.ops.aten.lift_fresh.default:
            self.found.append(operation)
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize("name", LOWERED)
def test_lowered_layers_equal_keras_and_need_no_host(name):
    model = LOWERED[name]()
    ours, given = assert_as_keras(model), rows_for(model)
    assert ours.is_lowered
    with HostUses() as uses:
        ours.reseed(1)
        results(ours, given, training=True)
    assert uses.found == []


@pytest.mark.parametrize("name", MIXED)
def test_any_other_layer_runs_as_keras_has_it(name):
    ours = assert_as_keras(MIXED[name]())
    assert not ours.is_lowered
    assert ours.optimisations == [f"layers as direct torch calls, but for {name.split()[0]}"]


@pytest.mark.parametrize("name", READY_MADE)
def test_ready_made_networks_and_stems_are_lowered(name):
    assert assert_as_keras(built(*READY_MADE[name])).is_lowered


@pytest.mark.parametrize("padding", ["valid", "same"])
def test_windows_of_every_size_and_stride_fall_where_keras_puts_them(padding):
    values = torch.randn(2, 7, 1)
    for size, stride in itertools.product((1, 2, 3, 4), (1, 2, 3)):
        for layer in (
            layers.Conv1D(1, size, stride, padding),
            layers.Conv1DTranspose(1, size, stride, padding),
            layers.Conv1DTranspose(1, size, stride, padding, stride - 1),
            layers.MaxPooling1D(size, stride, padding),
            layers.AveragePooling1D(size, stride, padding),
        ):
            lowered = Lowered(graph(layer, (7, 1)))
            assert not lowered.left
            torch.testing.assert_close(lowered(False, values), layer(values))


@pytest.mark.parametrize("is_causal", [False, True])
def test_attention_answers_for_padding_as_keras_does(is_causal):
    # Keras's own gradient is not that of its output, where a step sees nothing.
    assert_as_keras(text(attention(use_causal_mask=is_causal)), gradients=False)
    assert_as_keras(text(attention(None, 0.5, use_causal_mask=is_causal)), modes=[False])
    assert_as_keras(text(lambda x: x + 0 + layers.Add()([attention()(x), x]), mean()), [])


@pytest.mark.parametrize("name", ["masked", "gru masked", "transformer", "Penalised"])
def test_each_hidden_layer_gives_what_keras_gives(name):
    model = {**LOWERED, **MIXED}[name]()
    ours, theirs = (KerasNetwork(model, CPU, False, lowered) for lowered in (True, False))
    for layer in ["", *(str(layer.position) for layer in ours.layers)]:
        torch.testing.assert_close(*(n.hidden({"ids": TEXTS}, layer) for n in (ours, theirs)))


def test_a_regularizer_of_the_user_s_own_counts_as_their_code():
    model = chain((4,), layers.Dense(2, kernel_regularizer=lambda kernel: ops.sum(kernel**4)))
    assert not assert_as_keras(model).is_lowered


@pytest.mark.gpu
@pytest.mark.filterwarnings("error:RNN module weights")
@pytest.mark.parametrize(
    "name",
    [
        *("causal", "conv3d", "separable2d", "transposed2d", "pool same", "average2d", "residual"),
        *("batch norm", "batch norm frozen", "lstm", "gru masked", "simple", "both ways, steps"),
        *("attention causal", "attention to others", "transformer"),
    ],
)
def test_a_gpu_gives_what_a_cpu_gives(name, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    keras.utils.set_random_seed(0)
    model, gpu = LOWERED[name](), torch.device("cuda:0")
    here, there = KerasNetwork(model, CPU, False), KerasNetwork(configuration(model), gpu, False)
    for weight, own in zip(here.state().values(), there.state().values(), strict=True):
        own.data.copy_(weight.data)
    given = rows_for(model)
    moved = {name: rows.to(gpu) for name, rows in given.items()}
    for training in (True, False):
        found, wanted = results(there, moved, training), results(here, given, training)
        torch.testing.assert_close(found, wanted, atol=2e-3, rtol=2e-3, check_device=False)
    with torch.autocast(gpu.type, torch.bfloat16, cache_enabled=False):
        rough = there.forward(moved, training=False).float()
    gradients = torch.autograd.grad(rough.sum(), there.parameters()) if there.parameters() else []
    assert all(gradient.isfinite().all() for gradient in gradients)
    torch.testing.assert_close(rough.cpu(), wanted[0], atol=0.1, rtol=0.05)


def test_one_row_is_normalised_as_keras_does():
    model, row = chain((4,), batch_norm()), torch.randn(1, 4)
    assert Lowered(model)(True, row).equal(torch.zeros(1, 4))
    torch.testing.assert_close(model.layers[0].moving_variance.value, torch.full([4], 0.7))


def test_a_normalisation_that_is_frozen_later_stops_learning():
    model = chain((4,), batch_norm(), layers.Dense(2))
    ours, given = KerasNetwork(model, CPU, logits=False), rows_for(model)
    ours.freeze({1})
    assert ours.forward(given, training=True).equal(ours.forward(given, training=False))
    assert not model.layers[0].moving_mean.value.any()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", ["residual", "transformer", "both ways", "Penalised"])
def test_sixteen_bits_come_close(name, dtype):
    keras.utils.set_random_seed(0)
    model = {**LOWERED, **MIXED}[name]()
    ours, given = KerasNetwork(model, CPU, logits=False), rows_for(model)
    with torch.autocast("cpu", dtype, cache_enabled=False):
        found = ours.forward(given, training=True)
    gradients = torch.autograd.grad(found.sum(), ours.parameters())
    assert all(gradient.isfinite().all() for gradient in gradients)
    torch.testing.assert_close(found.float(), ours.forward(given, True), atol=0.1, rtol=0.05)
    if name == "residual":
        assert found.dtype == dtype
        assert found.is_contiguous()  # which is to say that its channels are last


@pytest.mark.parametrize("lowered", [True, False])
def test_padding_does_not_count_and_an_empty_text_is_zero(lowered):
    ours = KerasNetwork(configuration(text(mean())), CPU, logits=False, lowered=lowered)
    (table,) = ours.parameters()
    given = {"ids": torch.tensor([[0] * 6, [1, 3, 0, 0, 0, 0]])}
    expected = torch.stack([torch.zeros(4), (table[1] + table[3]) / 2])
    torch.testing.assert_close(ours.forward(given, training=False), expected)


@pytest.mark.parametrize("rate", [0.01, 0.2, 0.5, 0.9])
def test_dropout_has_its_rate_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    kept = dropout(torch.ones(50_001, 5), rate)
    assert (kept == 0).float().mean(0).tolist() == pytest.approx([rate] * 5, abs=0.008)
    assert kept.unique().tolist() == pytest.approx([0, 1 / (1 - rate)], rel=1e-3)


@pytest.mark.parametrize("name", NOISES)
def test_noise_is_spread_as_keras_spreads_it_and_only_in_training(name):
    keras.utils.set_random_seed(0)
    model, rows = chain((2, 2), NOISES[name]()), torch.ones(80_000, 2, 2)
    lowered = Lowered(model)
    assert not lowered.left
    torch.testing.assert_close(lowered(False, rows), model(rows, training=False))
    ours, theirs = (x.flatten(1).t() for x in (lowered(True, rows), model(rows, training=True)))
    torch.testing.assert_close(ours.mean(1), theirs.mean(1), atol=0.03, rtol=0)
    torch.testing.assert_close(ours.cov(), theirs.cov(), atol=0.02, rtol=0.1)


def test_only_layers_that_keras_runs_are_reseeded():
    model = chain(STEPS, layers.Dropout(0.5), layers.GRU(9, recurrent_dropout=0.5, seed=1))
    ours, given = KerasNetwork(model, CPU, logits=False), rows_for(model)
    before, outputs = model.layers[0].seed_generator.state.numpy().tolist(), []
    for seed in (5, 5, 6):
        torch.manual_seed(0)
        ours.reseed(seed)
        outputs.append(ours.forward(given, training=True))
    assert [output.equal(outputs[0]) for output in outputs] == [True, True, False]
    assert model.layers[0].seed_generator.state.numpy().tolist() == before
