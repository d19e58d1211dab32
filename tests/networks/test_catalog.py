"""Every one of Keras's layers, built through our description, computes what Keras's own does."""

import json
import re
from pathlib import Path

import keras
import numpy as np
import pytest
import torch
from keras import layers

from hpcc_dl.networks import build, catalog, description
from hpcc_dl.networks.keras_network import KerasNetwork, configuration
from making import network

KINDS = sorted(
    name
    for name, kind in vars(layers).items()
    if isinstance(kind, type) and issubclass(kind, layers.Layer) and name not in catalog.LEFT_OUT
)
# Values for whatever a layer cannot do without, by the argument's name.
NEEDED = {
    "units": 3, "filters": 2, "kernel_size": 2, "pool_size": 2, "output_size": 2, "rate": 0.3,
    "stddev": 0.1, "activation": "gelu", "num_heads": 2, "key_dim": 2, "head_dim": 2,
    "num_query_heads": 2, "num_key_value_heads": 1, "height": 4, "width": 4, "factor": 0.2,
    "height_factor": 0.2, "width_factor": 0.2, "scale": 0.5, "n": 2, "axes": -1, "input_dim": 9,
    "output_dim": 3,
}  # fmt: skip
DENSE, CELL = {"type": "Dense", "units": 3}, {"type": "GRUCell", "units": 3}
# Arguments and input shapes that the rules above and below do not give.
SPECIAL = {
    "Bidirectional": {"layer": {"type": "LSTM", "units": 2}},
    "CategoryEncoding": {"num_tokens": 9},
    "Cropping2D": {"cropping": [[1, 0], [0, 2]]},
    "Discretization": {"bin_boundaries": [0.3, 0.6]},
    "EinsumDense": {"equation": "abc,cd->abd", "output_shape": [6, 2]},
    "GroupNormalization": {"groups": 2},
    "MelSpectrogram": {"fft_length": 16, "sequence_stride": 8, "num_mel_bins": 3},
    "Normalization": {"mean": 0.5, "variance": 2.0},
    "Permute": {"dims": [2, 1]},
    "Pipeline": {"layers": [{"type": "Rescaling", "scale": 2}, DENSE]},
    "RNN": {"cell": CELL},
    "RandomColorJitter": {"value_range": [0, 1], "brightness_factor": 0.2},
    "RandomPosterization": {"factor": 4},
    "Reshape": {"target_shape": [3, -1]},
    "STFTSpectrogram": {"frame_length": 4, "frame_step": 2, "fft_length": 4},
    "SpectralNormalization": {"layer": DENSE},
    "StackedRNNCells": {"cells": [CELL, CELL]},
    "TimeDistributed": {"layer": DENSE},
}
SHAPES = {
    "RepeatVector": [4],
    "MelSpectrogram": [64],
    "CategoryEncoding": [4],
    "Embedding": [4],
    "ReversibleEmbedding": [4],
}
MERGING = ("Add", "Average", "Concatenate", "Dot", "Maximum", "Minimum", "Multiply", "Subtract")


def described(kind):
    own = catalog.parameters(getattr(layers, kind)).values()
    needed = {
        one.name: NEEDED[one.name] for one in own if one.default is one.empty and one.name in NEEDED
    }
    layer = {"type": kind, **needed, **SPECIAL.get(kind, {})}
    return {"type": "RNN", "cell": layer} if kind.endswith(("Cell", "Cells")) else layer


def shape_for(kind):
    if spatial := re.search(r"(\d)D", kind):
        return [6] * (int(spatial[1]) + kind.startswith("ConvLSTM")) + [3]
    is_for_images = "image_preprocessing" in getattr(layers, kind).__module__
    return SHAPES.get(kind, [8, 8, 3] if is_for_images else [6, 4])


def by_hand(value):
    """The same layer, made the way that a Keras user would make it."""
    if isinstance(value, dict):
        return getattr(layers, value["type"])(
            **{k: by_hand(v) for k, v in value.items() if k != "type"}
        )
    return [by_hand(part) for part in value] if isinstance(value, list) else value


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", KINDS)
def test_a_layer_gives_what_keras_gives(kind):
    layer, shape = described(kind), shape_for(kind)
    rows = np.random.default_rng(0).random((2, *shape), np.float32)
    rows = torch.tensor(np.floor(9 * rows) if kind.endswith(("Embedding", "Encoding")) else rows)
    general = {
        "type": layer["type"],
        "arguments": json.dumps({k: v for k, v in layer.items() if k != "type"}),
    }
    theirs = by_hand(layer)
    if kind in MERGING:
        steps = [{"type": "label", "name": "x"}, {"type": "Rescaling", "scale": -2, "shape": shape}]
        steps.append({**general, "others": ["x"]})
        given = [[-2 * rows, rows]]
    else:
        steps = [{**general, "shape": shape}]
        given = (
            [[rows, rows]]
            if kind in ("Attention", "AdditiveAttention")
            else [rows] * (1 + kind.endswith("Attention"))
        )
    expected = theirs(*given)  # builds it

    model = build.alone(description.read(network(*steps)))
    ours = KerasNetwork(configuration(model), torch.device("cpu"), logits=False)
    for weight, own in zip(ours.state().values(), theirs.weights, strict=True):
        weight.data.copy_(own.value)

    expected = theirs(*given, training=False).float()
    torch.testing.assert_close(ours.forward({"fields_1": rows}, training=False), expected)


def test_the_manual_gives_the_layers_that_are_left_out():
    page = (Path(__file__).parents[2] / "docs/networks.md").read_text()
    table = re.search(r"left\sout:\n\n(.*?)\n\n", page, re.S)[1]
    assert set(re.findall(r"`(\w+)`", table)) == set(catalog.LEFT_OUT)
    assert len(KINDS) > 130
    assert all(hasattr(keras.layers, name) for name in catalog.LEFT_OUT)
