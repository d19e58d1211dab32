"""Calls a source's build(), and joins what it returns to the records' inputs."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras.src.backend.common import global_state

from hpcc_dl.errors import OptionError, unknown
from hpcc_dl.networks import anatomy, stems
from hpcc_dl.networks.custom import endings
from hpcc_dl.networks.custom.measures import Convention, Measure, own_measures
from hpcc_dl.networks.custom.source import Source
from hpcc_dl.networks.graph import unwrapped
from hpcc_dl.preprocessing.encoders.base import Feed
from hpcc_dl.preprocessing.pipeline import Preprocessing
from hpcc_dl.records.columns import Array
from hpcc_dl.tasks.base import Task

_SAMPLE_ROWS = 3


@dataclass(frozen=True)
class Stem:
    """Brings the fields of one input together as one tensor."""

    inputs: dict[str, keras.KerasTensor]
    values: keras.KerasTensor
    vocabulary: int  # 0 unless the values are tokens


@dataclass(frozen=True)
class Draft:
    """What build() returned, before it has been tried."""

    source: Source
    names: dict[str, Any]
    stems: list[Stem]
    body: Any


@dataclass(frozen=True)
class Made:
    """A network that has been tried, and found to suit the records."""

    stored: dict[str, Any]
    link: str | None
    loss: Measure | None
    metrics: dict[str, Measure]


def draft(stored: Mapping[str, Any], preprocessing: Preprocessing) -> Draft:
    # Keras counts up the names that it gives, and those must be the same in every process.
    global_state.set_global_attribute("object_name_uids", None)
    source = Source(stored)
    names = source.run()
    if not callable(build := names.get("build")):
        raise OptionError("model.custom: expected the source to define build(), found none.")
    joined = [_stem(feeds) for feeds in preprocessing.feeds_by_group]
    offered: dict[str, Any] = {
        "shape": [tuple(stem.values.shape[1:]) for stem in joined],
        "vocabulary": [stem.vocabulary for stem in joined],
    }
    if len(joined) == 1:
        offered = {name: each[0] for name, each in offered.items()}
    offered["outputs"] = preprocessing.task.width
    taken = inspect.signature(build).parameters
    for name, one in taken.items():
        is_variadic = one.kind in (one.VAR_KEYWORD, one.VAR_POSITIONAL)
        if name not in offered and one.default is one.empty and not is_variadic:
            raise OptionError(unknown("model.custom: build()'s argument", name, offered))
    with source.blamed("build()"):
        body = build(**{name: value for name, value in offered.items() if name in taken})
    return Draft(source, names, joined, body)


def graph(inputs: Iterable[keras.KerasTensor], output: keras.KerasTensor) -> keras.Model:
    return keras.Model(unwrapped(list(inputs)), output, name="network")


def sample(feeds: Mapping[str, Feed]) -> dict[str, Array]:
    """A few made-up rows to try a network on."""
    draws = np.random.default_rng(0)
    return {
        name: draws.integers(0, feed.codes, (_SAMPLE_ROWS, *feed.shape)).clip(feed.codes > 1)
        if feed.is_embedded
        else draws.random((_SAMPLE_ROWS, *feed.network_shape), np.float32)
        for name, feed in feeds.items()
    }


def cannot_grow(width: int) -> OptionError:
    return OptionError(
        f"startFrom: the model's source cannot give {width} outputs. For new classes, its build() "
        "must take `outputs`, or its network must end in a plain dense layer."
    )


def is_new(stored: Mapping[str, Any]) -> bool:
    """A network that is not new may have learnt more classes than its source gives it outputs."""
    return "link" not in stored


def finish(
    stored: Mapping[str, Any], made: Draft, task: Task, run: anatomy.Run, head: Sequence[Any]
) -> Made:
    """`run` gives the outputs for some rows, and `head` is the last layer's weights."""
    with made.source.blamed("a forward pass"):
        outputs = run()
        if not task.fits(shape := list(outputs.shape[1:])):
            raise OptionError(
                f"model.custom: the network gives rows of shape {shape}, but the {task.name} "
                f"target needs [{task.width}]. build(outputs) is told that size."
            )
        link = stored.get("link")
        if is_new(stored):
            ending = endings.ending_of(run, head)
            endings.check(ending, outputs.shape[-1], task)
            link = ending if ending in task.links else None
    convention = Convention(made.source, task, link, isinstance(made.body, keras.Layer))
    raw = endings.logits(outputs, link) if link else outputs
    measures = own_measures(made.names, made.body, convention, keras.ops.cast(raw, "float32"))
    return Made({**stored, "link": link}, link, *measures)


def _stem(feeds: Mapping[str, Feed]) -> Stem:
    inputs = stems.inputs_for(feeds)
    (name, feed), *others = feeds.items()
    if not others and feed.kind in ("array", "steps", "tokens"):
        return Stem(inputs, inputs[name], feed.codes if feed.kind == "tokens" else 0)
    return Stem(inputs, stems.attach(stems.Opening("", ()), feeds, inputs), 0)
