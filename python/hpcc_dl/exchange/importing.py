"""Makes a model of weights that were trained elsewhere."""

import dataclasses
import json
from pathlib import Path

import keras
import numpy as np
import torch

from hpcc_dl.errors import ModelError, OptionError
from hpcc_dl.exchange import foreign, guesses, keras_file, safetensors_file, weights
from hpcc_dl.exchange.origin import Origin
from hpcc_dl.models.model import Member, Model
from hpcc_dl.networks import build, description, frameworks, keras_network
from hpcc_dl.networks.frameworks import Built
from hpcc_dl.networks.graph import named_weights, trace
from hpcc_dl.records.columns import Array
from hpcc_dl.records.source import Records

# The scale and offset that lead from pixels between 0 and 1 to each range.
PIXELS = {"unit": (1.0, 0.0), "bytes": (255.0, 0.0), "signed": (2.0, -1.0)}
_CPU = torch.device("cpu")
_NO_FIELDS = (
    "It does not say which fields it reads. Give rows such as it was trained on, with --rows and "
    "--target, or the model that it was exported from, with --like."
)


def from_keras(path: Path, like: Model | None, rows: Records | None, pixels: str | None) -> Model:
    model, origin = keras_file.read(path)
    origin = Origin.of(like) if like else origin
    _fix_normalizations(model)
    if (network := keras_file.network_in(model)) is None:
        if origin or rows is None:
            raise ModelError(
                "hpcc-dl did not export it, so its fields come from --rows and --target alone."
            )
        return _from_foreign_keras(model, _held(rows), pixels)
    if origin is None:
        raise ModelError(
            "Keras has saved it again since it was exported, which drops the list of its fields. "
            "Name the model that it was exported from, with --like."
        )
    _refuse_pixels(pixels)
    _check_ends(network, origin)
    stored = keras_network.configuration(network)
    restored = frameworks.restore("keras", stored, origin.preprocessing, _CPU)
    return _model(origin, Built("keras", stored, restored), _values(network))


def from_safetensors(
    path: Path, like: Model | None, rows: Records | None, source: str | None
) -> Model:
    """`source` is the user's own, and defines the module. The file holds only numbers."""
    given, origin = safetensors_file.read(path)
    origin = Origin.of(like) if like else origin
    if source is not None:
        layers = [{"type": "custom", "source": source}]
        text = json.dumps({"format": description.FORMAT, "layers": layers})
    elif like and like.carries_code:
        text = like.member.description
    else:
        raise OptionError(
            "A safetensors file holds weights alone. Give the source of their module with "
            "--custom, or a model that carries it with --like."
        )
    blueprint = description.read(text)

    def model_of(origin: Origin) -> Model:
        built = frameworks.start(blueprint, origin.preprocessing, _CPU, seed=0)
        return _model(dataclasses.replace(origin, description=text), built, given)

    if origin:
        return model_of(origin)
    if rows is None:
        raise ModelError(_NO_FIELDS)
    rows = _held(rows)
    model = model_of(foreign.origin_of(rows, blueprint))
    guesses.check_classes(model, rows)
    return model


def _from_foreign_keras(network: keras.Model, rows: Records, pixels: str | None) -> Model:
    origin = foreign.origin_of(rows, description.read(_json(network)))
    if origin.preprocessing.features[0].role in foreign.PIXEL_ROLES:
        model = _as_it_is(_taking_unit_pixels(network, pixels), origin)
        if pixels is None:
            others = {one: _as_it_is(_taking_unit_pixels(network, one), origin) for one in PIXELS}
            guesses.check_pixels(model, others, rows)
    else:
        _refuse_pixels(pixels)
        model = _as_it_is(network, origin)
    guesses.check_classes(model, rows)
    return model


def _held(rows: Records) -> Records:
    return dataclasses.replace(rows, chunks=rows.gather("learn the fields from"))


def _as_it_is(model: keras.Model, origin: Origin) -> Model:
    origin = dataclasses.replace(origin, description=_json(model))
    built = frameworks.start(description.read(origin.description), origin.preprocessing, _CPU, 0)
    # The layers that are put before the model have no weights, but they move its layers' positions.
    values = list(_values(model).values())
    if len(values) != len(names := list(built.network.state())):
        raise ModelError(f"Expected {len(names)} weights from its layers, received {len(values)}.")
    return _model(origin, built, dict(zip(names, values, strict=True)))


def _model(origin: Origin, built: Built, given: dict[str, Array]) -> Model:
    fitting = weights.checked(given, built.network)
    member = Member(
        origin.description, built.stored, origin.preprocessing, fitting, built.framework
    )
    return origin.model(member, built.network)


def _json(model: keras.Model) -> str:
    return json.dumps(keras_network.configuration(model))


def _values(model: keras.Model) -> dict[str, Array]:
    fixed = {id(variable) for layer in _normalizations(model) for variable in layer.weights}
    return {
        name: variable.numpy()
        for name, variable in named_weights(model).items()
        if id(variable) not in fixed
    }


def _fix_normalizations(model: keras.Model) -> None:
    """Moves what `adapt` learnt into the configuration. The layer reads its weights only once."""
    for layer in _normalizations(model):
        if layer.input_mean is None:
            layer.input_mean = layer.adapt_mean.numpy()
            layer.input_variance = layer.adapt_variance.numpy()


def _normalizations(model: keras.Model) -> list[keras.Layer]:
    return [part for part in model.modules() if isinstance(part, keras.layers.Normalization)]


def _taking_unit_pixels(model: keras.Model, pixels: str | None) -> keras.Model:
    if pixels is None:
        scales = [
            c.layer.scale for c in trace(model) if isinstance(c.layer, keras.layers.Rescaling)
        ]
        pixels = "bytes" if scales and np.max(scales[0]) < 0.1 else None
    if model.inputs[0].dtype != "float32":
        raise ModelError(
            f"Expected a network whose pixels are float32, received {model.inputs[0].dtype}."
        )
    if pixels is None:
        return model
    taken = keras.Input(model.inputs[0].shape[1:])
    return keras.Model(taken, model(keras.layers.Rescaling(*PIXELS[pixels])(taken)))


def _refuse_pixels(pixels: str | None) -> None:
    if pixels:
        raise OptionError("--pixels applies only to a Keras network of images from elsewhere.")


def _check_ends(network: keras.Model, origin: Origin) -> None:
    preprocessing = origin.preprocessing
    wanted = {name: list(feed.network_shape) for name, feed in preprocessing.feeds.items()}
    if (found := {tensor.name: list(tensor.shape[1:]) for tensor in network.inputs}) != wanted:
        raise ModelError(f"Expected a network with the inputs {wanted}, received {found}.")
    build.check_output(network, preprocessing.task)
