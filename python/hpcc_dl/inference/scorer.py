"""The jobs that use a trained model: evaluate and score."""

import copy
import dataclasses
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, Self

import numpy as np

from hpcc_dl import devices
from hpcc_dl.config import EvaluateOptions
from hpcc_dl.errors import listing
from hpcc_dl.inference.evaluation import Evaluation
from hpcc_dl.inference.member import Encoded, ReadyMember
from hpcc_dl.models.combining import task_of
from hpcc_dl.models.model import Model
from hpcc_dl.options import items
from hpcc_dl.preprocessing import coverage
from hpcc_dl.preprocessing.pipeline import row_weights
from hpcc_dl.records.columns import Array
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.selection import resolve
from hpcc_dl.records.source import Chunk, Records
from hpcc_dl.tasks.base import Answers, Task
from hpcc_dl.tasks.metrics import Metrics, MetricSet, Outcomes

_EXPOSURES = " exposures"  # beside the `Encoded` inputs, where the task has them
Observer = Callable[[Chunk, Outcomes], None]  # of some rows, and what the model made of each

_OUTPUTS_AT_ONCE = 2**21
_TOO_LARGE = "its values are too large for the network."
_UNKNOWN = (
    "expected a value that the model knows, but each field is empty or unlike any in training: "
    "{}. To answer such rows, pass allowUnseen := '*' or --allow-unseen '*'."
)


@dataclass(frozen=True)
class Scored:
    answers: Answers
    problems: dict[int, str]  # by position in the chunk; these rows' answers mean nothing


def with_threshold(model: Model, threshold: float | None, target: str = "") -> Model:
    if threshold is None:
        return model

    def changed(task: Task) -> Task:
        return task.with_part(
            (task.part(target).task if target else task).with_threshold(threshold)
        )

    changed(task_of(model))  # which refuses a task that has none
    first, *others = model.members  # an ensemble's threshold is its first member's
    task = changed(first.preprocessing.task)
    preprocessing = dataclasses.replace(first.preprocessing, tasks=[task])
    first = dataclasses.replace(first, preprocessing=preprocessing)
    return dataclasses.replace(model, members=[first, *others])


class Scorer:
    """A model that is ready on its device. With a `target`, it seems to have no other."""

    def __init__(self, model: Model, options: EvaluateOptions) -> None:
        self.task = task_of(model)
        device = devices.choose(options.device)
        devices.keep_freed_memory()
        loss = model.provenance.options["loss"] if len(model.members) == 1 else None
        self.members = [ReadyMember(member, loss, device) for member in model.members]
        self._by_target: dict[str, list[ReadyMember]] = {}  # which its copies share
        self._set(None, options.allow_unseen, "")
        self.whole = copy.copy(self)  # with all its targets
        self._set(options.threshold, options.allow_unseen, options.target)

    @property
    def is_narrowed(self) -> bool:
        return len(self.task.fields) < len(self.whole.task.fields)

    def at(self, threshold: float | None, allow_unseen: str = "", target: str = "") -> Self:
        """The same networks, with other options."""
        other = copy.copy(self)
        other._set(threshold, allow_unseen, target)
        return other

    def of_one_target(self, wanted: Task | None = None) -> Self:
        """For a job that cannot take targets of different tasks. By default it is the first."""
        name = (wanted or self.task).fields[0].name if self.task.parts else ""
        return self.at(None, self._allow_unseen, name)

    def _set(self, threshold: float | None, allow_unseen: str, target: str) -> None:
        if target and (part := self.task.part(target)).task is not self.task:
            if part.name not in self._by_target:
                self._by_target[part.name] = [own.of_target(part.name) for own in self.members]
            self.task, self.members = part.task, self._by_target[part.name]
        self.task = self.task if threshold is None else self.task.with_threshold(threshold)
        tasks = [member.preprocessing.task for member in self.members]
        self._blend = self.task.blend(tasks) if len(tasks) > 1 else itemgetter(0)
        self._allow_unseen = allow_unseen

    def labelled(self, data: Records) -> Records:
        """Checks the data's target. Of several, it leaves out the rows that lack the chosen one."""
        if not self.is_narrowed:
            self.task.check_target(data.selection)
            return data
        is_one = len(items(data.selection.target)) == 1
        (self.task if is_one else self.whole.task).check_target(data.selection)
        (field,) = self.task.fields
        kept = (chunk.filter(~field.lacks(chunk)) for chunk in data.chunks)
        return dataclasses.replace(data, chunks=kept)

    def watched(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        """All the rows of one job, which fails if a field's values are nearly all unseen."""
        return coverage.watched(self._settled(), chunks)

    def pieces(self, chunk: Chunk) -> Iterator[Chunk]:
        """So few rows at a time that their outputs are small, however many classes there are."""
        windowing = self.members[0].preprocessing.windowing
        size = max(
            16, _OUTPUTS_AT_ONCE // max(self.task.width, windowing.lookback if windowing else 0)
        )
        return chunk.pieces(size)

    def evaluate(self, data: Records) -> Metrics:
        return self.measure(data).result()

    def measure(
        self, data: Records, wanted: Collection[str] | None = None, also: Sequence[Observer] = ()
    ) -> Evaluation:
        """One worker's rows, which may be none. `wanted` names the metrics, if not all are.

        Other states can be given the same outcomes, through `also`.
        """
        data = self.labelled(data)
        alone = self.members[0] if len(self.members) == 1 else None
        metrics = MetricSet(self.task.metrics() + (alone.own_metrics() if alone else []), wanted)
        found = Evaluation(self.task.name, metrics, self._settled())
        for chunk in filter(len, data.chunks):
            found.watch(chunk)
            weight = data.selection.weight_field(chunk.columns.schema.names)
            for piece in self.pieces(chunk):
                ordinals, kept = piece.ordinals, []
                for rows in (alone.outcomes if alone else self._joint_outcomes)(piece, weight):
                    own, ordinals = np.split(ordinals, [len(rows.losses)])
                    Problems(own).flag_rows(~np.isfinite(rows.losses), _TOO_LARGE)
                    metrics.add(rows)
                    kept += [rows.at(np.arange(len(own)))] if also else []
                for observe in also:
                    observe(piece, Outcomes.joined(kept))
        return found

    def score(
        self, chunk: Chunk, keep_bad_rows: bool = False, has_defaults: bool = False
    ) -> Scored:
        problems = Problems(chunk.ordinals, keep_bad_rows)
        encoded = self.encode_known(chunk, problems, has_defaults)
        if not len(chunk):
            nothing = np.zeros((0, self.task.width))
            return Scored(Answers([], nothing[:, 0], nothing[:, 0], nothing), {})
        return self.answer(self.outputs(encoded), problems)

    def features(
        self, chunk: Chunk, layer: str, keep_bad_rows: bool = False, has_defaults: bool = False
    ) -> Scored:
        """A layer's vectors in the place of outputs. An ensemble's members' lie end to end."""
        problems = Problems(chunk.ordinals, keep_bad_rows)
        pairs = zip(self.members, self.encode_known(chunk, problems, has_defaults), strict=True)
        vectors: Array = np.hstack([member.hidden(inputs, layer) for member, inputs in pairs])
        problems.flag_rows(_overflowed(vectors), _TOO_LARGE)
        blank = np.zeros(len(chunk))
        return Scored(Answers([""] * len(chunk), blank, blank, vectors), problems.found)

    def encode(self, chunk: Chunk, problems: Problems) -> list[Encoded]:
        beside = {_EXPOSURES: self.task.exposures(chunk, problems)} if self.task.exposure else {}
        return [member.preprocessing.inputs(chunk, problems) | beside for member in self.members]

    def encode_known(self, chunk: Chunk, problems: Problems, has_defaults: bool) -> list[Encoded]:
        """Also refuses a row with nothing that the model knows. ECL's rows have defaults."""
        encoded = self.encode(chunk, problems)
        if "*" not in items(self._allow_unseen):
            pairs = zip(self.members, encoded, strict=True)
            unknown = [
                own.preprocessing.unknown_rows(chunk, inputs, has_defaults) for own, inputs in pairs
            ]
            if (bad := np.all(unknown, axis=0)).any():
                fields = listing(feature.name for feature in self.members[0].preprocessing.features)
                problems.flag_rows(bad, _UNKNOWN.format(fields))
        return encoded

    def outputs(self, encoded: Sequence[Encoded]) -> Array:
        outputs = self._blended(encoded)
        return outputs * encoded[0][_EXPOSURES] if self.task.exposure else outputs

    def answer(self, outputs: Array, problems: Problems) -> Scored:
        problems.flag_rows(_overflowed(outputs), _TOO_LARGE)
        return Scored(self.task.answer(outputs), problems.found)

    def _blended(self, encoded: Sequence[Encoded]) -> Array:
        pairs = zip(self.members, encoded, strict=True)
        return self._blend([member.outputs(inputs) for member, inputs in pairs])

    def _settled(self) -> list[coverage.Watch]:
        """The fields that seldom had an unseen value in training, and may not have them now."""
        read = [member.preprocessing for member in self.members]
        names = [feature.name for own in read for feature in own.features]
        wanted = items(self._allow_unseen)
        allowed = names if "*" in wanted else resolve("allow unseen", wanted, names)
        return [watch for own in read for watch in own.watches if watch.name not in allowed]

    def _joint_outcomes(self, chunk: Chunk, weight: str | None) -> Iterator[Outcomes]:
        problems = Problems(chunk.ordinals)
        # Not `encode`, which wants an exposure even of a row that lacks its count.
        outputs = self._blended([own.preprocessing.inputs(chunk, problems) for own in self.members])
        weights = row_weights(weight, chunk, problems) if weight else np.ones(len(chunk))
        targets: Any = self.task.expected(chunk, problems)
        # The task's own loss, since the members may each have had another.
        losses = self.task.blended_loss(outputs, targets)
        yield self.task.observed(Outcomes(outputs, targets, losses, weights))


def _overflowed(rows: Array) -> Array:
    return np.asarray(~np.isfinite(rows).all(axis=1))
