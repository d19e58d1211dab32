"""Our steps against Keras's train_on_batch."""

import keras
import numpy as np
import pytest
import torch
from keras import layers, optimizers

from hpcc_dl.data.loader import Batch
from hpcc_dl.inference.objective import Objective
from hpcc_dl.networks.keras_network import KerasNetwork, configuration
from hpcc_dl.tasks.binary import Binary
from hpcc_dl.tasks.multiclass import Multiclass
from hpcc_dl.tasks.multilabel import Multilabel
from hpcc_dl.tasks.regression import Regression
from hpcc_dl.tasks.single_label import SingleLabel
from making import pending, step_for

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")  # inside Keras

ROWS = 12
THREE, TWO = Multiclass([], list("abc"), [1.0] * 3), Binary([], list("ab"), [1.0] * 2)
LABELS, VALUES = Multilabel([], list("abc")), Regression([], [0.0] * 3, [1.0] * 3)


def chain(*parts, shape=(4,)):
    return keras.Sequential([keras.Input(shape, name="x"), *parts])


def step_of(model, task, device="cpu", **options):
    device = torch.device(device)
    network = KerasNetwork(configuration(model), device, bool(task.links))
    objective = Objective(task, [], network.link, options.get("loss"), device)
    return step_for(network, objective, ROWS, schedule="constant", **options)


def assert_same_steps(model, task, optimizer, keras_loss, /, scale=1.0, weigh=False, **options):
    keras.utils.set_random_seed(0)
    step = step_of(model, task, **options)
    network, random = step.network, np.random.default_rng(0)
    before = [weight.detach().numpy().copy() for weight in network.state().values()]
    model.set_weights(before)
    model.compile(optimizer, keras_loss)
    for number in range(4):
        rows = (scale * random.normal(size=(ROWS, 4))).astype("float32")
        truth = ours = random.normal(size=(ROWS, 3)).astype("float32")
        if isinstance(task, SingleLabel):
            ours = random.integers(task.width, size=ROWS)
            truth = np.eye(task.width)[ours][:, -model.output_shape[1] :]
        elif isinstance(task, Multilabel):
            truth = ours = truth > 0
        weights = random.uniform(0, 2, ROWS).astype("float32") if weigh else None
        model.reset_metrics()
        loss = model.train_on_batch(rows, truth.astype("float32"), weights)
        batch = Batch(
            {"x": torch.tensor(rows)}, torch.tensor(ours), torch.tensor(weights) if weigh else None
        )
        step(number, pending(batch))
        assert step.replica.metrics.take().loss / ROWS == pytest.approx(loss, rel=1e-4, abs=1e-6)
    after = zip(before, network.state().values(), model.get_weights(), strict=True)
    for first, our_last, their_last in after:
        change = their_last - first
        assert change.any()
        tolerance = 5e-4 * np.abs(change).max()
        np.testing.assert_allclose(our_last.detach().numpy() - first, change, 0, tolerance)


DECAYING = optimizers.schedules.InverseTimeDecay(0.01, 1, 0.5)
VARIANTS = [
    ("sgd", {}, {}),
    ("sgd", {"momentum": 0.9}, {}),
    ("sgd", {"momentum": 0.9, "nesterov": True}, {}),
    ("sgd", {"momentum": 0.5, "decay": 0.5}, {"momentum": 0.5, "learning_rate": DECAYING}),
    ("rmsprop", {}, {}),
    ("rmsprop", {"rho": 0.5, "epsilon": 1e-9}, {}),
    ("adagrad", {"epsilon": 0.05}, {}),
    ("adadelta", {}, {}),
    ("adam", {}, {}),
    ("adam", {"beta1": 0.5, "beta2": 0.3, "amsgrad": True}, {}),
    ("adam", {"decay": 0.5}, {"learning_rate": DECAYING}),
    ("adamax", {}, {}),
    ("nadam", {}, {}),
    ("adamw", {}, {}),
    ("adamw", {"weight_decay": 20.0}, {}),
    ("sgd", {"momentum": 0.9, "weight_decay": 20.0}, {}),
    ("sgd", {"clip_norm": 1e-3}, {"global_clipnorm": 1e-3}),
]


@pytest.mark.parametrize("gradient", [1e-2, 1e-4, 1e-6])
@pytest.mark.parametrize(("name", "ours", "theirs"), VARIANTS)
def test_optimizers_step_as_keras_does(name, ours, theirs, gradient):
    theirs = theirs or {key.replace("beta", "beta_"): value for key, value in ours.items()}
    optimizer = optimizers.get({"class_name": name, "config": {"learning_rate": 0.01, **theirs}})
    # Weights of zero keep the smallest change from being rounded away.
    model = chain(layers.Dense(3, use_bias=False, kernel_initializer="zeros"))
    options = {"optimizer": name, "learning_rate": 0.01, **ours}
    assert_same_steps(model, VALUES, optimizer, "mse", 5 * gradient, **options)


def assert_same_under_sgd(parts, task, keras_loss, **more):
    settings = {"optimizer": "sgd", "learning_rate": 0.1, **more}
    assert_same_steps(chain(*parts), task, optimizers.SGD(0.1), keras_loss, **settings)


LAYERS = {
    "batch norm": lambda: [layers.BatchNormalization(), layers.Dense(3, "softmax")],
    "kernel": lambda: [layers.Dense(3, "softmax", kernel_regularizer="l2")],
    "activity": lambda: [
        layers.Dense(5, activity_regularizer="l2", kernel_regularizer="l1"),
        layers.Dense(3, "softmax", activity_regularizer=keras.regularizers.L2(0.5)),
    ],
    "constraint": lambda: [layers.Dense(3, "softmax", kernel_constraint="unit_norm")],
    "softmax layer": lambda: [layers.Dense(3), layers.Softmax()],
    "sigmoids": lambda: [layers.Dense(3, "sigmoid")],
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers_train_as_in_keras_with_sample_weights(name):
    assert_same_under_sgd(LAYERS[name](), THREE, "categorical_crossentropy", weigh=True)


def test_fused_adam_moves_an_orthogonal_kernel_as_keras_does():
    model = chain(layers.Dense(3, kernel_initializer="orthogonal"))
    assert_same_steps(model, VALUES, optimizers.Adam(0.01), "mse", learning_rate=0.01)


@pytest.mark.parametrize(
    ("task", "units", "activation", "loss"),
    [
        (THREE, 3, "softmax", "mse"),
        (THREE, 3, "softmax", "kl_divergence"),
        (THREE, 3, "softmax", "categorical_focal_crossentropy"),
        (THREE, 3, "sigmoid", "binary_crossentropy"),
        (THREE, 3, None, "categorical_hinge"),
        (TWO, 1, "sigmoid", "poisson"),
        (TWO, 1, None, "squared_hinge"),
        (TWO, 2, "sigmoid", "binary_crossentropy"),
        (TWO, 2, "softmax", "binary_crossentropy"),
        (LABELS, 3, "sigmoid", "binary_focal_crossentropy"),
        (VALUES, 3, None, "huber"),
        (VALUES, 3, None, "log_cosh"),
    ],
    ids=lambda value: getattr(value, "task", None),
)
def test_named_losses_train_as_in_keras(task, units, activation, loss):
    assert_same_under_sgd([layers.Dense(units, activation)], task, loss, loss=loss)


@pytest.mark.parametrize(("task", "units"), [(TWO, 1), (LABELS, 3)], ids=["binary", "multilabel"])
def test_sigmoids_default_to_binary_cross_entropy(task, units):
    assert_same_under_sgd([layers.Dense(units, "sigmoid")], task, "binary_crossentropy")


def test_a_percentage_error_is_of_the_target_in_its_own_units():
    objective = Objective(Regression([], [100.0], [10.0]), [], None, "mape", torch.device("cpu"))
    losses = objective.losses(torch.tensor([[1.0]]), torch.tensor([[0.0]]))
    assert losses.item() == pytest.approx(10)
