"""Muon, warm-up and the average of weights. test_step.py holds the rest against Keras."""

import keras
import numpy as np
import pytest
import torch
from keras import layers

from hpcc_dl.config import FitOptions
from hpcc_dl.errors import OptionError
from hpcc_dl.networks.keras_network import KerasNetwork, configuration
from hpcc_dl.training.optimizers import Optimizer, OptimizerState, Rates, muon
from hpcc_dl.training.schedule import Schedule
from hpcc_dl.training.state import State
from making import evaluate, fit, history, mlp, network, records, weights

X = np.random.default_rng(0).normal(size=60)
NORMALISED = network(
    {"type": "Dense", "units": 4}, {"type": "BatchNormalization"}, {"type": "head"}
)


def rows():
    return records({"x": X, "y": X > 0}, target="y")


def built(*parts, shape=(6,), dtype=None):
    model = keras.Sequential([keras.Input(shape, name="x", dtype=dtype), *parts])
    return KerasNetwork(configuration(model), torch.device("cpu"), logits=False)


def test_muon_steps_as_torch_s_own_does_and_leaves_the_rest_to_adamw():
    ours = built(layers.Dense(20), layers.Dense(5), layers.Dense(3)).parameters()
    first = [weight.detach().clone() for weight in ours]
    theirs = [weight.clone() for weight in first]
    matrices, shared = theirs[0:4:2], {"lr": 0.01, "weight_decay": 0.5}
    rest = [{"params": theirs[1::2], "weight_decay": 0}, {"params": [theirs[4]]}]
    references = [
        torch.optim.Muon(matrices, adjust_lr_fn="match_rms_adamw", **shared),
        torch.optim.AdamW(rest, **shared),
    ]
    options = FitOptions(optimizer="muon", weight_decay=0.5).settled(9, is_validated=False)
    layout = built(layers.Dense(20), layers.Dense(5), layers.Dense(3))
    optimizer = Optimizer(options, layout, OptimizerState(), ours)
    torch.manual_seed(0)
    for _ in range(3):
        for weight in theirs:
            weight.grad = torch.randn_like(weight)
        rates = Rates(*torch.tensor(optimizer.advance(0.01)))
        optimizer.step([weight.grad for weight in theirs], rates)
        for reference in references:
            reference.step()

    for start, our, their in zip(first, ours, theirs, strict=True):
        # torch's own orthogonalises in bfloat16.
        assert (our - their).norm() < 0.04 * (their - start).norm()


def test_muon_takes_kernels_by_their_outputs_and_no_embedding_or_head():
    parts = layers.Embedding(9, 4), layers.Conv1D(7, 3), layers.Flatten(), layers.Dense(2)
    found = built(*parts, dtype="int32")
    matrices = muon.hidden_matrices(found)
    assert {n: view(found.parameters()[n]).shape for n, view in matrices.items()} == {1: (12, 7)}


def test_a_bias_of_two_dimensions_is_no_matrix():
    found = built(layers.GRU(2), layers.Dense(2), shape=(3, 4))
    names = [name.split(".")[-1] for name in muon.matrices(found).values()]
    assert names == ["kernel", "recurrent_kernel", "kernel"]


def test_the_rate_rises_over_the_warm_up_and_then_takes_its_whole_schedule():
    options = FitOptions(epochs=2, learning_rate=1, warmup=0.5, schedule="linear")
    schedule = Schedule(options, 4, State({}))
    rates = [schedule.rate(step) for step in range(8)]
    assert rates == pytest.approx([0.25, 0.5, 0.75, 1, 1, 0.75, 0.5, 0.25])


def test_the_model_is_the_average_of_each_step_s_weights_and_statistics():
    options = {"batch_size": 60, "schedule": "constant", "validation_share": 0}
    each = [weights(fit(rows(), NORMALISED, epochs=n, **options)) for n in (1, 2, 3)]
    averaged = fit(rows(), NORMALISED, epochs=3, weight_average=0.5, **options)
    assert weights(averaged) == pytest.approx(np.average(each, 0, [1, 2, 4]), abs=1e-6)


@pytest.mark.parametrize("patience", [None, 9])
def test_validation_measures_the_average(patience):
    options = {"epochs": 4, "learning_rate": 0.05, "weight_average": 0.9, "patience": patience}
    # A loss that is named is not calibrated afterwards.
    model = fit(rows(), mlp(4), validation=rows(), loss="categorical_crossentropy", **options)
    assert evaluate(model, rows())["loss"] == pytest.approx(history(model, "validation_loss")[-1])


def test_a_server_which_holds_the_weights_itself_keeps_no_average():
    with pytest.raises(OptionError, match="weight average is an option of sync, local, elastic"):
        FitOptions(weight_average=0.9, strategy="server")
