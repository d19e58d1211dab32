"""Makes one Keras graph of a source's model and the records' inputs, on either backend."""

import math
from collections.abc import Mapping
from typing import Any

import keras

from hpcc_dl.errors import OptionError
from hpcc_dl.networks import anatomy, stems
from hpcc_dl.networks.custom import making
from hpcc_dl.networks.custom.making import Draft, Made
from hpcc_dl.networks.graph import apply, unwrapped
from hpcc_dl.preprocessing.encoders.base import Feed
from hpcc_dl.preprocessing.pipeline import Preprocessing

# Training never calls these, so a model that counts on its own would silently learn something else.
_UNUSED = ("train_step", "compute_loss")


def assemble(
    stored: Mapping[str, Any], made: Draft, preprocessing: Preprocessing
) -> tuple[keras.Model, Made]:
    for name in _UNUSED:
        if getattr(type(made.body), name, None) not in (None, getattr(keras.Model, name)):
            raise OptionError(
                f"model.custom: {type(made.body).__name__}.{name} would never be called. Define "
                "loss(y_true, y_pred) in the source, or call add_loss."
            )
    model, task = _joined(made), preprocessing.task
    if making.is_new(stored):
        stems.check_inputs(model, preprocessing.feeds)
    elif not task.fits(model.outputs[0].shape[1:]):
        place, _ = _head(model, made, preprocessing)
        # A subclassed model's layers can be changed only before it is first called.
        made = making.draft(stored, preprocessing)
        model = _joined(made, _widened(made.body, place, task.width))
    head = _head(model, made, preprocessing)[1]
    run = trial(model, preprocessing)
    return model, making.finish(stored, made, task, run, head.weights if head else [])


def trial(model: keras.Model, preprocessing: Preprocessing) -> anatomy.Run:
    rows = making.sample(preprocessing.feeds)
    return lambda: apply(model, rows, training=False)


def _joined(made: Draft, body: keras.Layer | None = None) -> keras.Model:
    body = made.body if body is None else body
    values = [stem.values for stem in made.stems]
    if stated := getattr(body, "inputs", None):
        if len(stated) != len(values):
            raise OptionError(
                f"model.custom: the model takes {len(stated)} inputs, but the records feed "
                f"{len(values)}. Name each one's fields, as in inputs := ['image', 'age, income']."
            )
        values = [
            _shaped(*pair, number)
            for number, pair in enumerate(zip(values, stated, strict=True), 1)
        ]
    with made.source.blamed("a forward pass"):
        output = body(unwrapped(values))
    if isinstance(output, list | tuple) and len(output) == 1:
        output = output[0]
    if not keras.backend.is_keras_tensor(output):
        raise OptionError(
            "model.custom: expected the model to give one tensor, received "
            f"{type(output).__name__}. Join several outputs with Concatenate."
        )
    if output.ndim == 1:
        output = keras.layers.Reshape((1,), name="as_column")(output)
    inputs = [tensor for stem in made.stems for tensor in stem.inputs.values()]
    return making.graph(inputs, output)


def _shaped(values: keras.KerasTensor, stated: keras.KerasTensor, number: int) -> Any:
    name, opening = f"fields_{number}", stems.Opening("", tuple(stated.shape[1:]))
    if not opening.shape and math.prod(values.shape[1:]) == 1:
        return keras.layers.Reshape((), name=f"{name}_shaped")(values)
    return stems.attach(opening, {name: Feed("array", values.shape[1:])}, {name: values})


def _head(
    model: keras.Model, made: Draft, preprocessing: Preprocessing
) -> tuple[int | None, anatomy.Part | None]:
    """The last part with weights and, if it is a dense layer, its place among the body's."""
    with made.source.blamed("a forward pass"):
        listed = anatomy.keras_parts(model, trial(model, preprocessing))
    head = next((part for part in reversed(listed) if part.weights), None)
    dense = _dense_layers(made.body)
    return dense.index(head.unit) if head and head.unit in dense else None, head


def _dense_layers(layer: keras.Layer) -> list[keras.Layer]:
    if isinstance(layer, keras.Model):
        return [dense for inner in layer.layers for dense in _dense_layers(inner)]
    return [layer] if type(layer) is keras.layers.Dense else []


def _widened(body: keras.Layer, place: int | None, width: int) -> keras.Layer:
    dense = _dense_layers(body)
    head = dense[place] if place is not None and place < len(dense) else None
    if head is not None and not head.built:
        head.units = width
        return body
    if head is None or not hasattr(body, "outputs"):
        raise making.cannot_grow(width)
    wider = keras.layers.Dense.from_config({**head.get_config(), "units": width})
    return keras.models.clone_model(
        body, clone_function=lambda layer: wider if layer is head else layer, recursive=True
    )
