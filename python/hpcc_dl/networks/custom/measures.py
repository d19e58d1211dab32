"""Calls a user's own loss and metrics in the way that their framework would."""

import copy
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import keras
from keras import ops

from hpcc_dl.errors import OptionError
from hpcc_dl.networks.custom.source import Source
from hpcc_dl.tasks.base import Task

_ALWAYS_GIVEN = ("accuracy", "acc")


@dataclass(frozen=True)
class Convention:
    """How raw outputs and encoded targets become a measure's arguments."""

    source: Source
    task: Task
    link: str | None
    is_keras: bool

    def arguments(self, raw: Any, expected: Any, is_sparse: bool) -> tuple[Any, Any]:
        outputs = getattr(ops, self.link)(raw) if self.link else raw
        one_hot = self.is_keras and not is_sparse
        outputs, expected = self.task.for_custom_loss(ops, outputs, expected, one_hot)
        return (expected, outputs) if self.is_keras else (outputs, expected)


class Measure:
    """A `RowMeasure`. Where the user's gives one number for a whole batch, each row gets that."""

    def __init__(self, place: str, given: Any, convention: Convention, sample: Any) -> None:
        """Tries it on `sample`, a few rows of raw outputs, so that a slip shows at once."""
        if not callable(given):
            raise OptionError(f"model.custom, {place}: expected a function, received {given!r}.")
        if hasattr(given, "buffers") and not isinstance(given, keras.Layer):
            given.to(sample.device)  # a torch loss may hold class weights
        self._place, self._function, self._convention = place, _unreduced(given), convention
        self._is_sparse = "sparse" in _name(given)
        rows, expected = len(sample), convention.task.trial_targets(ops, sample)
        shape = tuple(self._given(sample, expected).shape)
        self.is_by_row = shape[:1] == (rows,)
        if shape and not self.is_by_row and place == "loss":
            raise OptionError(
                f"model.custom, loss: expected one number, or some for each of {rows} rows, "
                f"received the shape {list(shape)}."
            )

    def __call__(self, raw: Any, expected: Any) -> Any:
        values = ops.cast(self._given(raw, expected), "float32")
        if not self.is_by_row:
            return ops.broadcast_to(ops.mean(values), ops.shape(raw)[:1])
        return ops.mean(values, list(range(1, values.ndim))) if values.ndim > 1 else values

    def _given(self, raw: Any, expected: Any) -> Any:
        with self._convention.source.blamed(self._place):
            values = self._function(*self._convention.arguments(raw, expected, self._is_sparse))
        is_loss = self._place == "loss"
        if values is None or (is_loss and not ops.is_tensor(values)):
            raise OptionError(
                f"model.custom, {self._place}: expected it to return a tensor, "
                f"received {type(values).__name__}."
            )
        return ops.convert_to_tensor(values)


def own_measures(
    names: Mapping[str, Any], body: Any, convention: Convention, sample: Any
) -> tuple[Measure | None, dict[str, Measure]]:
    """From the source's `loss` and `metrics`, or else from what its model was compiled with."""
    compiled = getattr(getattr(body, "_compile_config", None), "config", {})
    loss, metrics = (_defined(names, name) or compiled.get(name) for name in ("loss", "metrics"))
    if not isinstance(metrics, Mapping):
        listed = metrics if isinstance(metrics, list | tuple) else [metrics] if metrics else []
        metrics = {_name(metric): metric for metric in listed if metric not in _ALWAYS_GIVEN}

    def measure(place: str, given: Any, find: Callable[[str], Any]) -> Measure:
        with convention.source.blamed(place):
            given = find(given) if isinstance(given, str) and convention.is_keras else given
            given = given() if isinstance(given, type) else given
        return Measure(place, given, convention, sample)

    return measure("loss", loss, keras.losses.get) if loss is not None else None, {
        str(name): measure(f"metric {name}", given, keras.metrics.get)
        for name, given in metrics.items()
    }


def _defined(names: Mapping[str, Any], name: str) -> Any:
    """`from keras import metrics` defines the name too."""
    return None if isinstance(names.get(name), type(copy)) else names.get(name)


def _name(given: Any) -> str:
    own = given if isinstance(given, str) else getattr(given, "name", "")
    spelt = own or getattr(given, "__name__", type(given).__name__)
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", spelt).lower()


def _unreduced(given: Any) -> Callable[[Any, Any], Any]:
    """A form that keeps the rows apart where it can, so that they can be weighed."""
    if isinstance(given, keras.losses.Loss):
        return given.call
    if isinstance(given, keras.metrics.Metric):

        def afresh(expected: Any, outputs: Any) -> Any:
            given.reset_state()
            return given(expected, outputs)

        return afresh
    if getattr(given, "reduction", None) == "mean":  # one of torch.nn's losses
        given = copy.copy(given)
        given.reduction = "none"
    return given
