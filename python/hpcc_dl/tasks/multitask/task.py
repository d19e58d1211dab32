"""The task that holds the others. A job that is about one target asks for its `part`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from hpcc_dl.records.columns import Array
from hpcc_dl.tasks.base import Answers, Blend, Ops, Part, Task, Tensor
from hpcc_dl.tasks.metrics import Metric
from hpcc_dl.tasks.multitask.learning import Learning
from hpcc_dl.tasks.multitask.metrics import Losses, OfTarget


class Multitask(Learning):
    meaning = "Each target's outputs, end to end. Two classes have one: the second's probability."

    # Scoring and measuring

    def answer(self, outputs: Array) -> Answers:
        """The value and the confidence are the first target's."""
        each = [part.task.answer(part.outputs_in(outputs)) for part in self.parts]
        prediction = list(map(",".join, zip(*(own.prediction for own in each), strict=True)))
        return each[0]._replace(prediction=prediction, outputs=self.restore(outputs))

    def restore(self, outputs: Array) -> Array:
        return np.hstack([part.task.restore(outputs[:, part.outputs]) for part in self.parts])

    def value_columns(self, outputs: Array) -> Array:
        task, first = self.tasks[0], self.parts[0].outputs_in(outputs)
        return task.value_columns(first) - (task.positive or 0)

    def one_hot(self, outputs: Array) -> Array:
        first = next((part for part in self.parts if part.task.classes), self.parts[0])
        return first.task.one_hot(first.outputs_in(outputs))

    def metrics(self) -> list[Metric]:
        found: list[Metric] = [Losses(self.parts)]
        taken: set[str] = set()
        for part in self.parts:
            own = {*part.task.monitors, *["classes", "confusion"] * bool(part.task.classes)}
            found += [OfTarget(metric, part, own - taken) for metric in part.task.metrics()]
            taken |= own
        return found

    # Ensembles and exports

    @property
    def scale(self) -> object:
        return [task.scale for task in self.tasks]

    def why_not_with(self, other: Self) -> str | None:
        for part, theirs in zip(self.parts, other.tasks, strict=True):
            ours = part.task
            if (
                ours.predicts != theirs.predicts
                or ours.joined([ours, theirs]).width != theirs.width
                or ours.width != theirs.width
            ):
                return f'its "{part.name}" has another task or other classes.'
            if why := ours.why_not_with(theirs):
                return why
        return None

    def joined(self, members: Sequence[Self]) -> Task:
        each = zip(*(member.tasks for member in members), strict=True)
        return replace(self, tasks=[tasks[0].joined(tasks) for tasks in each])

    def of_mean_weights(self, members: Sequence[Self]) -> Self:
        each = zip(*(member.tasks for member in members), strict=True)
        return replace(self, tasks=[tasks[0].of_mean_weights(tasks) for tasks in each])

    def blend(self, members: Sequence[Self]) -> Blend:
        blends = [t.blend([own.tasks[n] for own in members]) for n, t in enumerate(self.tasks)]
        return lambda outputs: np.hstack(
            [
                part.narrow(blend(list(map(part.outputs_in, outputs))))
                for part, blend in zip(self.parts, blends, strict=True)
            ]
        )

    def blended_loss(self, outputs: Array, targets: Array) -> Array:
        each = (
            p.task.blended_loss(p.outputs_in(outputs), p.targets_in(targets)) for p in self.parts
        )
        return np.mean(
            [p.weighed(own, targets) for p, own in zip(self.parts, each, strict=True)], 0
        )

    def exported(self, ops: Ops, given: Tensor, ending: str, inputs: list[Tensor]) -> list[Tensor]:
        each = (
            part.task.exported(ops, given[:, part.outputs], ending, inputs)[0]
            for part in self.parts
        )
        return [ops.concatenate(list(map(Part.narrow, self.parts, each)), 1)]

    def legend(self) -> dict[str, Any]:
        places = range(self.width)
        return {
            "targets": [
                {"field": part.name, "task": part.task.name, "outputs": list(places[part.outputs])}
                | part.task.legend()
                for part in self.parts
            ]
        }
