"""Writes a model that forecasts as ONNX, which goes from a series' last values to its next."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hpcc_dl.config import EvaluateOptions
from hpcc_dl.exchange import keras_file, legend, onnx_file, windows
from hpcc_dl.exchange.fields import input_name
from hpcc_dl.inference.scorer import Scorer
from hpcc_dl.models.model import Model
from hpcc_dl.preprocessing.encoders.categories import Category
from hpcc_dl.preprocessing.encoders.numbers import LINEAR_RANGE
from hpcc_dl.preprocessing.series.panel import Panel
from hpcc_dl.preprocessing.series.reading import width_of
from hpcc_dl.preprocessing.series.windowing import FEED, Windowing
from hpcc_dl.records.columns import Array

_OUTPUTS = ["low", "value", "high"]
_MEANINGS = {
    "target": "The last values, oldest first, up to the series' latest. A gap is NaN, and so is "
    "each step before a short series starts.",
    "time": "That of the first step to forecast, in seconds since 1970-01-01 UTC. Where the "
    "clock's unit is month, give the start of its month.",
    "known": "At each step of the target's input, and then at each step to forecast. It is NaN "
    "at a step that has no row.",
    "past": "At each step of the target's input. It is NaN at a step that has no row.",
    "fixed": "Once for each series.",
    "outputs": "Each is [series, step], in the target's units: the median and an 80% interval. A "
    "series gets NaN if it has no value, or lacks a known field at a step to forecast.",
}
Entry = dict[str, Any]  # of an input, in the legend


def to_bytes(model: Model, windowing: Windowing) -> bytes:
    member, scorer = model.member, Scorer(model, EvaluateOptions(device="cpu"))
    own, inputs = scorer.members[0].network, _inputs(windowing)
    for weight in own.state().values():
        weight.requires_grad_(False)
    bare = keras_file.bare(member).requires_grad_(False) if member.framework == "keras" else None

    def forward(given: Sequence[Tensor]) -> list[Tensor]:
        history, changing, fixed, is_lacking = _encoded(windowing, given)
        phases = [windows.phases(windowing, given[-1])] if windowing.clock.cycles else []
        window, baseline, scale = windows.cut(windowing, history, [*phases, *fixed], changing)
        raw = bare(window, training=False) if bare else own.forward({FEED: window}, training=False)
        quantiles = scorer.task.activate(torch, raw).double().split(windowing.horizon, 1)
        is_floored = windows.count(history < 0) + float(windowing.is_signed) == 0
        found = (baseline + scale * q for q in quantiles)
        floored = (torch.where(is_floored & (q < 0), 0, q) for q in found)
        return [torch.where(is_lacking, math.nan, q) for q in floored]

    def expected(rows: dict[str, Array]) -> list[Array]:
        """By the runtime's own cut."""
        history, changing, fixed, _ = _encoded(windowing, list(map(torch.tensor, rows.values())))
        count, steps = len(history), windowing.lookback + windowing.horizon
        values = np.pad(history, [(0, 0), (0, windowing.horizon)], constant_values=np.nan).ravel()
        panel = Panel(
            values,
            np.dstack([np.zeros((count, steps, 0)), *changing]).reshape(len(values), -1),
            np.hstack([np.zeros((count, 0)), *fixed]),
            np.full(count, steps),
            np.full(count, -windowing.lookback * windowing.clock.step),
        )
        cut = windowing.cut(panel, np.arange(count), panel.ends, panel.starts + steps)
        return cut.restored(scorer.outputs([{FEED: cut.inputs}]))

    outputs = {"task": scorer.task.name, "fields": [windowing.target.name], "names": _OUTPUTS}
    about = {
        "format": legend.FORMAT,
        "inputs": inputs,
        "outputs": outputs | {"horizon": windowing.horizon, "meaning": _MEANINGS["outputs"]},
        "clock": asdict(windowing.clock) | {"meaning": str(windowing.clock)},
    }
    return onnx_file.written(
        forward,
        lambda rows, rng: _sample(windowing, inputs, rows, rng),
        expected,
        _OUTPUTS,
        json.dumps(about, ensure_ascii=False),
    )


def _inputs(windowing: Windowing) -> list[Entry]:
    taken, lookback = set(_OUTPUTS), windowing.lookback

    def entry(field: Any, role: str, *shape: int) -> Entry:
        found = {"name": input_name(field.name, taken), "field": field.name, "role": role}
        found |= {"shape": shape, "dtype": "float64", "missing": field.unknown}
        if isinstance(encoder := getattr(field, "encoder", None), Category):
            found |= {"vocabulary": legend.labels(encoder), "encoding": legend.CATEGORY}
        return found | {"meaning": _MEANINGS[role]}

    shapes = {"known": [lookback + windowing.horizon], "past": [lookback], "fixed": []}
    return [
        entry(windowing.target, "target", lookback),
        *(entry(feature, role, *shapes[role]) for role, feature in _used(windowing)),
        *([entry(windowing.time, "time")] if windowing.clock.cycles else []),
    ]


def _used(windowing: Windowing) -> list[tuple[str, Any]]:
    """The other fields and their roles, less any category that never varied."""
    return [(windowing.roles[one.name], one) for one in windowing.features if width_of([one])]


def _encoded(
    windowing: Windowing, given: Sequence[Tensor]
) -> tuple[Tensor, list[Tensor], list[Tensor], Tensor]:
    """As `SeriesRows` reads them: the target, the changing and fixed fields, and who is refused."""
    history, *others = given
    changing, fixed, is_lacking = [], [], windows.count(~history.isnan()) == 0
    for (role, feature), values in zip(_used(windowing), others, strict=False):
        encoder = feature.encoder
        if role == "past":
            values = torch.nn.functional.pad(values, (0, windowing.horizon))
        if role == "known" and not getattr(encoder, "marks_missing", False):
            is_lacking = is_lacking | (windows.count(values[:, windowing.lookback :].isnan()) > 0)
        values = values[..., None]
        if codes := encoder.feed.codes:
            part = (values == torch.arange(1.0, codes).double()).float()
        else:
            part = (values - encoder.centre) / (LINEAR_RANGE * encoder.spread or math.inf)
            part = (LINEAR_RANGE * part.float().asinh()).clamp(*encoder.bounds or [-math.inf])
        if role == "fixed":
            fixed.append(torch.where(values.isnan(), 0, part))
        else:
            changing.append(torch.where(values.isnan(), math.nan, part))
    return history, changing, fixed, is_lacking


def _sample(
    windowing: Windowing, inputs: list[Entry], rows: int, rng: np.random.Generator
) -> dict[str, Array]:
    """Walks with gaps, whose forecasts start at the clock's tick 0."""
    history = rng.normal(size=(rows, windowing.lookback)).cumsum(1)
    history[:, :-1][rng.random(history[:, :-1].shape) < 0.1] = np.nan
    found = [history]
    for (_, feature), entry in zip(_used(windowing), inputs[1:], strict=False):
        own, size = feature.encoder, (rows, *entry["shape"])
        codes = own.feed.codes
        found.append(
            rng.integers(0, codes, size) if codes else rng.normal(own.centre, own.spread, size)
        )
    found.append(windowing.clock.moments(np.zeros(rows)))
    return {each["name"]: part.astype(float) for each, part in zip(inputs, found, strict=False)}
