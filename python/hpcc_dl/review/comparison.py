"""Two models' metrics on the same rows, and a paired interval for each difference.

The interval is a grouped jackknife's. Each row's ordinal puts it in one of a few random groups, and
the difference is worked out again without each group in turn. That serves any metric that merges.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from hpcc_dl.config import LOWER_IS_BETTER, EvaluateOptions
from hpcc_dl.errors import ModelError, listing
from hpcc_dl.inference.scorer import Scorer
from hpcc_dl.models.model import Model
from hpcc_dl.options import items, quoted
from hpcc_dl.preprocessing.splits import random_keys
from hpcc_dl.records.columns import Array
from hpcc_dl.records.labels import Vocabulary
from hpcc_dl.records.selection import Selection, resolve
from hpcc_dl.records.source import Chunk, Records
from hpcc_dl.review.groups import Groups
from hpcc_dl.review.means import student
from hpcc_dl.tasks.base import Task
from hpcc_dl.tasks.metrics import Metrics, MetricSet, Outcomes

_GROUPS, _FEWEST_GROUPS, _SEED = 20, 5, 1


class Contender:
    """One of the two models, or one target of it, with its metrics in each group."""

    def __init__(self, scorer: Scorer, selection: Selection) -> None:
        self.task, self._scorer, self._selection = scorer.task, scorer, selection
        self._whole = scorer.measure(Records(selection, []), wanted=())
        self._groups, self._weights = Groups(self.task, _GROUPS), np.zeros(_GROUPS)

    @property
    def has_rows(self) -> bool:
        return bool(self._weights.any())

    def add(self, chunk: Chunk) -> None:
        found = self._scorer.measure(Records(self._selection, [chunk]), (), [self._observe])
        self._whole.merge(found.to_arrays())

    def to_arrays(self, name: str) -> dict[str, Array]:
        whole = {f"{name} {key}": part for key, part in self._whole.to_arrays().items()}
        return whole | self._groups.to_arrays(name) | {name: self._weights}

    def merge(self, arrays: Mapping[str, Array], name: str) -> None:
        self._whole.merge({key.removeprefix(f"{name} "): part for key, part in arrays.items()})
        self._groups.merge(arrays, name)
        self._weights += arrays[name]

    def figures(self, names: Sequence[str], positive: str | None) -> tuple[int, Array]:
        """The count of rows. Then the metrics of them all, and without each group: NaN if none."""
        rows, places = self._whole.result()["rows"], np.flatnonzero(self._weights).tolist()
        results = [self._groups.joined(places).result()]
        if len(places) >= _FEWEST_GROUPS:
            results += self._without_each(places, None)
        if positive is not None:  # the champion's, where the two differ
            (place,) = Vocabulary(self.task.classes).positions(pa.array([positive]))
            results = [found | found["classes"][place] for found in results]
        return rows, np.array([[found.get(name) for name in names] for found in results], float)

    def _observe(self, chunk: Chunk, rows: Outcomes) -> None:
        if self.task.classes:  # whichever loss each was trained with
            rows = rows._replace(losses=self.task.blended_loss(rows.outputs, rows.targets))
        places = (random_keys(chunk.ordinals, _SEED) % _GROUPS).astype(int)
        self._groups.add(places, rows)
        self._weights += np.bincount(places, rows.weights, _GROUPS)

    def _without_each(self, places: list[int], rest: MetricSet | None) -> Iterator[Metrics]:
        """By halves, so that the groups are merged a few times each, and into small sets."""
        if rest and len(places) == 1:
            yield rest.result()
            return
        first, second = places[: len(places) // 2], places[len(places) // 2 :]
        for own, others in ((first, second), (second, first)):
            yield from self._without_each(own, self._groups.joined(others, rest, _GROUPS))


class Comparison:
    """Give the same rows to both `sides`. Targets with a task each are compared one by one."""

    def __init__(
        self, models: Sequence[Model], options: EvaluateOptions, selection: Selection
    ) -> None:
        each = list(_own_options(options, models))
        scorers = list(map(Scorer, models, each))
        _check_targets(*(scorer.task for scorer in scorers))
        is_apart = any(scorer.task.parts for scorer in scorers)
        self._targets = [own.name for own in scorers[0].task.fields] if is_apart else [""]
        self.sides = [
            [
                Contender(scorer.at(None, own.allow_unseen, name), selection)
                for name in self._targets
            ]
            for scorer, own in zip(scorers, each, strict=True)
        ]
        for champion, challenger in zip(*self.sides, strict=True):
            _check_tasks(champion.task, challenger.task)

    def to_arrays(self) -> dict[str, Array]:
        each = (own.to_arrays(f"contender {n}") for n, own in enumerate(chain(*self.sides)))
        return {key: part for arrays in each for key, part in arrays.items()}

    def merge(self, arrays: Mapping[str, Array]) -> None:
        for n, own in enumerate(chain(*self.sides)):
            own.merge(arrays, f"contender {n}")

    def result(self) -> dict[str, Any]:
        every = list(zip(self._targets, *self.sides, strict=True))
        met = [each for each in every if each[1].has_rows] or every  # which then says what is wrong
        return {"metrics": [row for each in met for row in _differences(*each)]}


def compare(models: Sequence[Model], options: EvaluateOptions, data: Records) -> Comparison:
    """One worker's rows, which may be none."""
    found = Comparison(models, options, data.selection)
    for chunk in data.chunks:
        for contender in chain(*found.sides):
            contender.add(chunk)
    return found


def _differences(
    target: str, champion: Contender, challenger: Contender
) -> Iterator[dict[str, Any]]:
    ours, theirs = tasks = champion.task, challenger.task
    # A regression's loss is on a scale of its own.
    names = ["loss"] * bool(ours.classes) + ours.metrics_like(theirs)
    positive = next((own.classes[own.positive] for own in tasks if own.positive is not None), None)
    (rows, first), (_, second) = (own.figures(names, positive) for own in (champion, challenger))
    for name, *figures in zip(names, first.T, second.T, strict=True):
        if found := _difference(name, *figures):
            yield {"metric": f"{target} {name}".strip(), **found, "rows": rows}


def _difference(name: str, champion: Array, challenger: Array) -> dict[str, Any]:
    """Each has the figure of all the rows, and then those without each group."""
    difference, *others = (challenger - champion).tolist()
    if np.isnan(difference):
        return {}
    low, high, better = None, None, ""
    if others and not np.isnan(others).any():
        reach = student(len(others) - 1) * float(np.std(others)) * (len(others) - 1) ** 0.5
        low, high = difference - reach, difference + reach
        if abs(difference) > reach + 1e-9 * abs(champion[0]):
            better = "champion" if (difference > 0) == (name in LOWER_IS_BETTER) else "challenger"
    pair = {"champion": float(champion[0]), "challenger": float(challenger[0])}
    return pair | {"difference": difference, "low": low, "high": high, "better": better}


def _own_options(options: EvaluateOptions, models: Sequence[Model]) -> Iterator[EvaluateOptions]:
    """Each model's. A field that may be unseen need be known to only one of them."""
    known = [[feature.name for feature in model.features] for model in models]
    if "*" in (wanted := items(options.allow_unseen)):
        yield from (options for _ in models)
        return
    allowed = {name.lower() for name in resolve("allow unseen", wanted, [*chain(*known)])}
    for names in known:
        own = ", ".join(quoted(name) for name in names if name.lower() in allowed)
        yield replace(options, allow_unseen=own)


def _check_targets(*tasks: Task) -> None:
    ours, theirs = (sorted(own.name.lower() for own in task.fields) for task in tasks)
    if not (ours and theirs):
        raise _unlike("a reconstruction's errors are on a scale of its own.")
    if ours != theirs:
        remedy = " To compare them on one, pass target." * bool({*ours} & {*theirs})
        raise _unlike(
            f'the champion predicts "{listing(ours)}", and the challenger "{listing(theirs)}".'
            + remedy
        )


def _check_tasks(ours: Task, theirs: Task) -> None:
    if not ours.metrics_like(theirs):
        raise _unlike(f"the champion's task is {ours.name}, and the challenger's {theirs.name}.")
    if not ours.answers_rows and ours.scale != theirs.scale:
        raise _unlike("their horizons or their seasons differ.")


def _unlike(why: str) -> ModelError:
    return ModelError(f"The models cannot be compared: {why}")
