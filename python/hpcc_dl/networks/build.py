"""Builds the Keras model that joins a blueprint to the records' inputs and target."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import nullcontext

import keras

from hpcc_dl.errors import OptionError
from hpcc_dl.networks import ready_made, stems
from hpcc_dl.networks.assembly import Assembled, assemble
from hpcc_dl.networks.description import Blueprint, at, from_layers
from hpcc_dl.networks.ending import final_activation
from hpcc_dl.networks.graph import trace
from hpcc_dl.networks.tabular import Scale
from hpcc_dl.preprocessing.encoders.base import Feed
from hpcc_dl.preprocessing.pipeline import Preprocessing
from hpcc_dl.tasks import registry
from hpcc_dl.tasks.base import Task

_WIDE = 256  # input values


def is_table(preprocessing: Preprocessing) -> bool:
    """Whether a user who names no network is to get the tabular one, and so needs bins."""
    feeds, task = preprocessing.feeds, preprocessing.task
    kinds = {feed.kind for feed in feeds.values()}
    numbers = sum(feed.shape[0] for feed in feeds.values() if feed.kind == "numbers")
    has_fields = bool(kinds & {"numbers", "flags", "ids"}) and "array" not in kinds
    return has_fields and (numbers < _WIDE or bool(preprocessing.pairing)) and bool(task.fields)


def choose(preprocessing: Preprocessing, rows: int, scale: Scale) -> Blueprint:
    """Picks a network for a user who named none."""
    if preprocessing.windowing:
        return from_layers(ready_made.forecaster(scale.for_gpu))
    if preprocessing.edges is not None:  # a stored run that has no bins keeps its MLP
        return from_layers([{"type": "tabular"}], scale)
    feeds = preprocessing.feeds
    first, *others = feeds.values()
    if (
        not others
        and first.kind == "array"
        and len(first.shape) in (2, 3)
        and min(first.shape[:2]) >= 8
    ):
        depth = max(2, int(math.log2(min(first.shape[:2]))) - 2)
        return from_layers([{"type": "cnn", "filters": [min(256, 32 << n) for n in range(depth)]}])
    if all(feed.kind == "tokens" for feed in feeds.values()):
        return from_layers([{"type": "mlp", "hidden": []}])
    width = sum(math.prod(feed.network_shape) for feed in feeds.values() if not feed.is_embedded)
    hidden = [64, 32] if rows < 5_000 else [128, 64] if width < _WIDE else [512, 256]
    return from_layers([{"type": "mlp", "hidden": hidden}])


def build(blueprint: Blueprint, feeds: Sequence[Mapping[str, Feed]], task: Task) -> keras.Model:
    """`feeds` has those of each of the blueprint's inputs."""
    every = {name: feed for group in feeds for name, feed in group.items()}
    inputs = stems.inputs_for(every)

    def opened(number: int, opening: stems.Opening) -> tuple[keras.KerasTensor, int]:
        codes = sum(feed.codes for feed in feeds[number].values())
        return stems.attach(opening, feeds[number], inputs), codes

    model = _model(list(inputs.values()), assemble(blueprint, opened, task))
    last = blueprint.steps[-1] if blueprint.steps else None
    with at(last.position, last.kind) if last else nullcontext():
        check_output(model, task)
    _check_embeddings(model, list(every.values()))
    stems.check_inputs(model, every)
    return model


def alone(blueprint: Blueprint) -> keras.Model:
    """Builds a network from the sizes that it states itself."""
    inputs: list[keras.KerasTensor] = []
    needs_data = OptionError("This network takes its sizes from the data, so pass the data too.")

    def opened(number: int, opening: stems.Opening) -> tuple[keras.KerasTensor, int]:
        if not opening.shape or opening.bins is not None:
            raise needs_data
        inputs.append(keras.Input(opening.shape, name=f"fields_{number + 1}"))
        return inputs[-1], 0

    if blueprint.is_empty:
        raise needs_data
    return _model(inputs, assemble(blueprint, opened, registry.WITHOUT_DATA))


def _model(inputs: list[keras.KerasTensor], assembled: Assembled) -> keras.Model:
    model = keras.Model(inputs, assembled.output, name="network")
    taken = {operation.name for operation in model.operations}
    for label, layer in assembled.labelled.items():  # so that the user can name it by its label
        if label not in taken and re.fullmatch(r"[A-Za-z]\w*", label, re.ASCII):
            layer.name = label
    used = {source for call in trace(model) for source in call.sources}
    if not used >= set(range(len(inputs))):
        raise OptionError(
            "The network: expected every input to lead to the last layer. Join its branches with "
            "model.add.concatenate or model.add.total."
        )
    return model


def _check_embeddings(model: keras.Model, feeds: list[Feed]) -> None:
    for call in trace(model):
        if isinstance(call.layer, keras.layers.Embedding) and call.sources[0] < len(feeds):
            codes = feeds[call.sources[0]].codes
            if codes > call.layer.input_dim:
                raise OptionError(
                    f"The network embeds {call.layer.input_dim:,} codes, but the records have "
                    f"{codes:,}. Raise its input_dim, or lower the role's vocabulary."
                )


def check_output(model: keras.Model, task: Task) -> None:
    shape, activation = model.outputs[0].shape[1:], final_activation(model)
    if not task.fits(shape):
        hint = " Flatten before the last dense layer." if len(shape) > 1 else ""
        raise OptionError(
            f"The network gives rows of shape {list(shape)}, but the {task.name} target needs "
            f"[{task.width}].{hint}"
        )
    is_always_one, suitable = activation == "softmax" and shape == (1,), task.endings
    if is_always_one or activation not in (suitable or [activation]):
        expected = " or ".join(suitable or ["sigmoid"])
        raise OptionError(
            f"The network's last activation: expected {expected} for a {task.name} target of "
            f"{shape[0]} output{'s' * (shape[0] > 1)}, received {activation}."
        )
