"""The half of `Multitask` that training uses: its targets, their options and the network's end.

Each target has some of the outputs, and some columns of the targets. Two classes share one output,
the positive one's.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn, Self

import numpy as np

from hpcc_dl.errors import DataError, OptionError, listing
from hpcc_dl.options import entries, quoted, unquote
from hpcc_dl.records.columns import Array
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.source import Chunk
from hpcc_dl.tasks.base import Ops, Part, Task, Tensor
from hpcc_dl.tasks.counts import Amounts
from hpcc_dl.tasks.spelling import places_among
from hpcc_dl.tasks.targets import flag_lacking_all


@dataclass(frozen=True)
class Learning(Task):
    predicts = "several targets"
    endings = ("linear",)
    own_losses = other_losses = ()  # `Criterion` gives each target its own
    why_endings = ", each of which gets an activation of its own"

    tasks: list[Task]
    weights: list[float]  # that make each one's loss 1 for a constant guess
    counts: list[list[float]]  # of each one's classes, among the training rows once it is `scaled`

    @cached_property
    def parts(self) -> list[Part]:
        found, output, column = [], 0, 1
        for task, weight, counts in zip(self.tasks, self.weights, self.counts, strict=True):
            outputs = slice(output, output := output + (1 if task.positive else task.width))
            targets = slice(column, column := column + (3 if isinstance(task, Amounts) else 1))
            found.append(Part(task, outputs, targets, weight, counts))
            column += 1
        return found

    def __post_init__(self) -> None:
        derived = {
            "name": ", ".join(task.name for task in self.tasks),
            "fields": [task.fields[0] for task in self.tasks],
            "width": self.parts[-1].outputs.stop,
            "monitors": tuple(dict.fromkeys(name for t in self.tasks for name in t.monitors)),
            "event_share": min(task.event_share for task in self.tasks),
            "exposure": next((task.exposure for task in self.tasks if task.exposure), None),
        }
        vars(self).update(derived)

    @classmethod
    def of(cls, tasks: list[Task], rows: list[list[Chunk]]) -> Self:
        """`rows` are those that have each target."""
        counts: list[list[float]] = [
            np.bincount(task.encode_all(own), minlength=task.width).tolist() if task.classes else []
            for task, own in zip(tasks, rows, strict=True)
        ]
        return cls(tasks, [1.0] * len(tasks), counts)

    def _of_one_target(self, *_: Any) -> NoReturn:
        raise OptionError(f"target: expected one of {listing(part.name for part in self.parts)}.")

    accepts = fit = loss = badness = mistakes = _of_one_target  # type: ignore[assignment]

    def _part(self, place: int) -> Part:
        return self.parts[place]

    def with_part(self, task: Task) -> Self:
        return replace(self, tasks=[task if t.fields == task.fields else t for t in self.tasks])

    @property
    def deciding(self) -> Task:
        return next((task for task in self.tasks if task.classes), self)

    # The target

    def encode(self, chunk: Chunk, problems: Problems) -> Array:
        """A column for each target, with NaN where a row lacks it."""
        targets = self.expected(chunk, problems)
        columns = ((part.is_known(targets), targets[:, part.targets.start]) for part in self.parts)
        return np.column_stack([np.where(is_known, own, np.nan) for is_known, own in columns])

    def expected(self, chunk: Chunk, problems: Problems) -> Array:
        targets = np.ones((len(chunk), self.parts[-1].targets.stop))  # which any loss can take
        flag_lacking_all(self.fields, chunk, problems)
        for part in self.parts:
            is_known = targets[:, part.targets.start - 1] = ~part.task.fields[0].lacks(chunk)
            if is_known.any():
                with problems.among(is_known) as own:
                    values: Any = part.task.expected(chunk.filter(is_known), own)
                targets[is_known, part.targets] = values.reshape(len(values), -1)
        return targets

    def exposures(self, chunk: Chunk, problems: Problems) -> Array:
        factors = np.ones((len(chunk), self.width))
        for part in (part for part in self.parts if part.task.exposure):
            factors[:, part.outputs] = part.task.exposures(chunk, problems)
        return factors

    def stating_classes(self, selection: Selection) -> Selection:
        stated = (
            (part.name, part.task.stating_classes(Selection()).classes) for part in self.parts
        )
        return replace(selection, classes="; ".join(f"{quoted(n)}: {c}" for n, c in stated if c))

    @property
    def stratum_count(self) -> int:
        return 1 + sum(map(len, self.counts))

    def strata(self, targets: Array) -> Array:
        """A row goes by the rarest of its classes. Those with none come last."""
        sizes, start = np.concatenate([*self.counts, [np.inf]]), 0
        strata = np.full(len(targets), len(sizes) - 1)
        for codes, counts in zip(targets.T, self.counts, strict=True):
            if counts:
                own = np.where(codes >= 0, start + codes, strata).astype(int)
                strata = np.where(sizes[own] < sizes[strata], own, strata)
                start += len(counts)
        return strata

    def scaled(self, targets: Array, counts: Array) -> Self:
        tasks, weights, sizes = [], [], []
        for part in self.parts:
            own, rows = part.targets_in(targets), counts * part.is_known(targets)
            if not rows.any():
                raise DataError(
                    f'Field "{part.name}": expected a target, but no training row has it.'
                )
            sizes.append(np.bincount(own, rows, part.task.width) if part.task.classes else rows[:0])
            shares = (sizes[-1] + 0.5) / (sizes[-1] + 0.5).sum()
            weights.append(float(-1 / (shares @ np.log(shares))) if part.task.classes else 1.0)
            tasks.append(part.task.scaled(own, rows))
        return replace(self, tasks=tasks, weights=weights, counts=[own.tolist() for own in sizes])

    def unscaled(self) -> Self:
        return replace(self, tasks=[task.unscaled() for task in self.tasks])

    def with_class_weights(self, wanted: str, counts: Array) -> Self:
        """A weight goes to each target that has its class."""
        if wanted.lower() == "balanced":
            return self._changed(lambda p: p.task.with_class_weights(wanted, np.array(p.counts)))
        given = entries("class weights", wanted, ",", "yes: 10")
        are_own = {
            part.name: np.array(places_among(part.task.classes, list(map(unquote, given)))) >= 0
            for part in self.parts
        }
        is_stray = ~np.any(list(are_own.values()), axis=0)  # which each target then refuses

        def weighted(part: Part) -> Task:
            pairs = zip(given.items(), are_own[part.name] | is_stray, strict=True)
            own = ", ".join(": ".join(entry) for entry, is_own in pairs if is_own)
            return part.task.with_class_weights(own, counts) if own else part.task

        return self._changed(weighted)

    def with_threshold(self, threshold: float) -> Self:
        return self._changed(lambda part: part.task.with_threshold(threshold))

    def with_power(self, power: float) -> Self:
        return self._changed(lambda part: part.task.with_power(power))

    def _changed(self, change: Callable[[Part], Task]) -> Self:
        """Applies an option to the targets that take it, which must be some."""
        changed, refusals = self, []
        for part in sorted(self.parts, key=lambda part: not part.task.classes):
            try:
                task = change(part)
            except OptionError as refusal:
                refusals.append(refusal)
            else:
                changed = changed if task is part.task else changed.with_part(task)
        if refusals and changed is self:
            raise refusals[0]
        return changed

    # The network

    def activate(self, ops: Ops, logits: Tensor) -> Tensor:
        each = (
            p.task.activate(ops, p.task.logits(ops, logits[:, p.outputs], None)) for p in self.parts
        )
        return ops.concatenate(list(map(Part.narrow, self.parts, each)), 1)

    def for_custom_loss(
        self, ops: Ops, outputs: Tensor, targets: Tensor, one_hot: bool
    ) -> tuple[Tensor, Tensor]:
        """A class is one-hot, and a target that a row lacks is what the network said."""
        activated, given, wanted = self.activate(ops, outputs), [], []
        for part in self.parts:
            own = (activated if part.task.classes else outputs)[:, part.outputs]
            said, true = part.task.for_custom_loss(ops, own, part.targets_in(targets, ops), True)
            given.append(said)
            wanted.append(
                ops.where(part.is_known(targets)[:, None] > 0, true, ops.stop_gradient(said))
            )
        return ops.concatenate(given, 1), ops.concatenate(wanted, 1)

    def trial_targets(self, ops: Ops, raw: Tensor) -> Tensor:
        return ops.tile(ops.ones_like(raw[:, :1]), (1, self.parts[-1].targets.stop))
