"""What a task owns. The rest of the runtime calls these methods, and never asks which it has."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from hpcc_dl.config import GENERAL_LOSSES, SQUARED_LOSSES
from hpcc_dl.errors import DataError, OptionError
from hpcc_dl.options import quoted, unquote
from hpcc_dl.records.columns import Array
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.selection import Selection, one_field
from hpcc_dl.records.source import Chunk
from hpcc_dl.tasks.baselines import Baseline, OwnMean
from hpcc_dl.tasks.conformal import Conformal
from hpcc_dl.tasks.metrics import Errors, Metric, Outcomes, Pairs
from hpcc_dl.tasks.multitask.part import Part as Part
from hpcc_dl.tasks.targets import TargetField, Unit

# Arithmetic on tensors is written once, in the functions of `keras.ops`. TensorFlow and exports
# pass that module itself, and the training loop passes `inference.objective.TorchOps`.
Ops = Any
Tensor = Any
RowLoss = Callable[[Tensor, Tensor, Tensor], Tensor]  # of raw outputs, their logits, and targets
Blend = Callable[[Sequence[Array]], Array]


class Answers(NamedTuple):
    """What a model says of each row, in the fields that scored rows have."""

    prediction: list[str]
    value: Array
    confidence: Array
    outputs: Array


class KerasLoss(NamedTuple):
    name: str
    function: Callable[..., Tensor]  # of targets and outputs
    takes_logits: bool


class Task(ABC):
    """A frozen dataclass, whose fields are stored in the model as JSON.

    A network gives *raw* outputs, without its *link*: a final softmax or sigmoid. The task makes
    *logits* of them for the loss, and activates those into *outputs*: probabilities or
    standardised values. The defaults suit a task that predicts numbers.
    """

    name: ClassVar[str]  # as in `selection.TASKS`
    predicts: ClassVar[str]  # tasks that agree in this can be ensembled, or warm-start each other
    meaning: ClassVar[str]  # of an exported file's outputs
    activation: ClassVar[str | None] = None  # of a head that states none
    links: ClassVar[
        tuple[str, ...]
    ] = ()  # last activations that are taken off and left to the loss
    endings: ClassVar[
        tuple[str, ...]
    ] = ()  # last activations that a network may have; empty for any
    why_endings: ClassVar[str] = ""  # for the error that refuses another
    own_losses: ClassVar[tuple[str, ...]] = SQUARED_LOSSES  # Keras's names for `loss`
    other_losses: ClassVar[tuple[str, ...]] = GENERAL_LOSSES  # what the option `loss` may name
    monitors: ClassVar[tuple[str, ...]] = ("mae", "rmse", "r2")  # among `config.METRICS`
    keeps_total: ClassVar[bool] = False  # whether its predictions must add up to the actual total
    answers_rows: ClassVar[bool] = True  # each with a value of its own, as a series has not
    why_no_ensemble: ClassVar[str | None] = None
    # For the report's worst rows: a heading, then their figure's title, suffix and Jinja filter.
    mistake_words: ClassVar[tuple[str, ...]] = ("Largest errors", "Error", "out", "error")

    fields: list[TargetField]
    width: int  # of a row of outputs
    exposure: TargetField | None = None  # what its predictions are in proportion to
    event_share: float = 1.0  # of the training rows, whose count or amount is above 0

    # The target

    @staticmethod
    @abstractmethod
    def accepts(kinds: list[str]) -> bool:
        """Whether fields of these kinds can be its target."""

    @classmethod
    @abstractmethod
    def fit(
        cls, fields: list[TargetField], chunks: list[Chunk], selection: Selection, units: int | None
    ) -> Self:
        """Learns what it must of all the rows. `units` is the head's, if the network states it."""

    @abstractmethod
    def encode(self, chunk: Chunk, problems: Problems) -> Array | None:
        """The rows' targets, as its metrics take them, or None if they are the rows' inputs."""

    def expected(self, chunk: Chunk, problems: Problems) -> Array | None:
        """The same as the loss takes them, which may be with more beside them."""
        return self.encode(chunk, problems)

    def exposures(self, chunk: Chunk, problems: Problems) -> Array:
        """What multiplies each row's outputs, if there is an `exposure`."""
        raise NotImplementedError

    def encode_all(self, chunks: list[Chunk]) -> Any:
        """The same for many chunks, refusing the first bad row."""
        parts: list[Any] = [self.encode(chunk, Problems(chunk.ordinals)) for chunk in chunks]
        return None if parts[0] is None else np.concatenate(parts)

    def check_answers_rows(self) -> None:
        if not self.answers_rows:
            raise OptionError(
                "This model forecasts series, so it has no answer for a single row. Use "
                "model.forecast and model.evaluate, or the commands forecast and evaluate. Give "
                "model.explain the rows from Datasets.series."
            )

    def check_target(self, selection: Selection) -> None:
        names, given = [field.name for field in self.fields], selection.exposure.strip()
        if self.exposure and given.lower() not in ("", self.exposure.name.lower()):
            raise DataError(
                f'exposure: the model\'s is "{self.exposure.name}", but the data names "{given}".'
            )
        with suppress(OptionError):
            if not selection.target or set(selection.target_fields(names)) == set(names):
                return
        raise DataError(
            f'target: the model predicts "{", ".join(names)}", but the data names '
            f'"{selection.target}".' + " To measure one of them, pass target." * (len(names) > 1)
        )

    @property
    def classes(self) -> list[str]:
        """The name of each output, if they are classes."""
        return []

    @property
    def positive(self) -> int | None:
        """The place in `classes` of the one that `value` and the metrics are about, if one is."""
        return None

    def stating_classes(self, selection: Selection) -> Selection:
        """So that a model of only some of the rows has the same classes, in the same order."""
        return selection

    @property
    def stratum_count(self) -> int:
        return max(1, len(self.classes))

    def strata(self, targets: Array) -> Array | None:
        """Each row's stratum, such as its place in `classes`, if a split can keep their shares."""
        return None

    def scaled(self, targets: Array, counts: Array) -> Self:
        """A copy that standardises these `expected` targets, each so many training rows'."""
        return self

    def unscaled(self) -> Self:
        """For a network from elsewhere, whose outputs are in the target's own units."""
        return self

    def with_inputs(self, width: int) -> Self:
        """Once it is known how many numbers its `reconstructed` inputs hold."""
        return self

    def reconstructed(self, inputs: list[str]) -> list[str]:
        """Which of these inputs the network must give back, as an autoencoder does."""
        return []

    def with_new_classes(
        self, chunks: list[Chunk], selection: Selection
    ) -> tuple["Task", list[str]]:
        """Puts the classes that a trained model lacks after its own. Gives any warnings too."""
        return self, []

    def with_class_weights(self, wanted: str, counts: Array) -> Self:
        """Applies `balanced` or `yes: 10, no: 1`. `counts` has each class's training rows."""
        raise OptionError(f"class weights: expected a task with classes, received {self.name}.")

    def with_threshold(self, threshold: float) -> Self:
        raise OptionError(f"threshold: expected a binary or multilabel task, received {self.name}.")

    def with_power(self, power: float) -> Self:
        raise OptionError(f"power: expected the loss tweedie, but the task is {self.name}.")

    def times(self, factor: float) -> Self:
        """A copy that predicts so many times as much, if it `keeps_total`."""
        raise NotImplementedError

    def rare_shares(self, counts: Array) -> list[float]:
        """Each class's share, given its rows, if all but one are rare. Otherwise nothing."""
        return []

    # Several targets

    @property
    def parts(self) -> list[Part]:
        """Its targets, if each has a task and a loss of its own."""
        return []

    def part(self, target: str) -> Part:
        """The target of this name, whether or not they share a task."""
        names = [field.name for field in self.fields]
        place = names.index(one_field("target", quoted(unquote(target.strip())), names))
        return self._part(place) if len(names) > 1 else Part(self, slice(self.width))

    def _part(self, place: int) -> Part:
        raise NotImplementedError

    def with_part(self, task: "Task") -> "Task":
        """With a changed copy of one `part`'s task."""
        if task.fields != self.fields:
            raise OptionError(f"target: expected none, as a {self.name} model's change together.")
        return task

    @property
    def deciding(self) -> "Task":
        """The task whose classes and threshold are shown as the model's."""
        return self

    # The head

    def head(self, units: int | None, activation: str | None) -> tuple[int, str | None]:
        """Fills in what the last dense layer leaves unsaid."""
        return units or self.width, activation or self.activation

    def fits(self, shape: Sequence[int]) -> bool:
        """Whether rows of this shape can be a network's output."""
        return list(shape) == [self.width]

    def logits(self, ops: Ops, raw: Tensor, link: str | None) -> Tensor:
        """`width` of them for each row, whichever shape `fits` let through."""
        return raw

    def activate(self, ops: Ops, logits: Tensor) -> Tensor:
        return logits

    # The loss. A CUDA graph captures these, so they must move nothing to or from the host.

    @abstractmethod
    def loss(self, ops: Ops, logits: Tensor, targets: Tensor) -> Tensor:
        """Each row's loss, unless the user asks for another."""

    def smoothed_loss(self, ops: Ops, share: float) -> RowLoss:
        """`loss`, with that share of each target spread evenly over what it could have been."""
        raise OptionError(f"label smoothing: expected a task with classes, received {self.name}.")

    def is_own_loss(self, name: str, link: str | None) -> bool:
        return name in self.own_losses

    def named_loss(self, ops: Ops, loss: KerasLoss, link: str | None) -> RowLoss:
        """One of `other_losses`, given what it expects."""
        return lambda _, logits, targets: loss.function(
            ops.cast(targets, "float32"),
            logits if loss.takes_logits else self.activate(ops, logits),
        )

    def for_custom_loss(
        self, ops: Ops, outputs: Tensor, targets: Tensor, one_hot: bool
    ) -> tuple[Tensor, Tensor]:
        """The outputs and targets as a loss or a metric that the user wrote takes them."""
        return outputs, ops.reshape(ops.cast(targets, "float32"), (-1, *outputs.shape[1:]))

    def trial_targets(self, ops: Ops, raw: Tensor) -> Tensor:
        """Made-up targets to try such a function on."""
        return ops.ones_like(raw)

    @property
    def class_weights(self) -> list[float] | None:
        """None where all rows count alike."""
        return None

    def hits(self, ops: Ops, logits: Tensor, targets: Tensor, tilt: Tensor | None) -> Tensor | None:
        """Which rows are right, for training's accuracy. `tilt` is the class weights' logarithm."""
        return None

    # Scoring and measuring

    def scored(self, ops: Ops, outputs: Tensor, inputs: list[Tensor]) -> Tensor:
        """All that `answer` needs from the device. `inputs` are the `reconstructed` ones."""
        return outputs

    @abstractmethod
    def answer(self, outputs: Array) -> Answers:
        """From what `scored` gave, or an ensemble's blend of that."""

    def restore(self, outputs: Array) -> Array:
        """Outputs or targets in the user's own units."""
        return outputs

    def value_columns(self, outputs: Array) -> Array:
        """Which of each row's outputs becomes the scored field `value`, and is explained."""
        return np.zeros(len(outputs), int)

    def pairs(self, rows: Outcomes, output: int | None = None) -> Pairs:
        """For segments and lift: each row's `value`, or else that output, beside the truth."""
        outputs, each = self.restore(rows.outputs), np.arange(len(rows.outputs))
        columns = self.value_columns(rows.outputs) if output is None else output
        if rows.targets.ndim == 1:
            actual = rows.targets == columns
        else:
            actual = self.restore(rows.targets)[each, columns]
            # A target of 0 that was standardised in float32 does not quite come back as 0.
            origin = self.restore(np.zeros_like(rows.outputs[:1]))[0, columns]
            actual = np.where(abs(actual) < 2e-7 * abs(origin), 0, actual)
        return Pairs(outputs[each, columns].astype(float), actual.astype(float), rows.weights)

    def one_hot(self, outputs: Array) -> Array:
        """A 1 for each row's class, or for each of its labels."""
        raise OptionError(f"predict needs a classifier, received a {self.name}. Use score.")

    def observed(self, rows: Outcomes) -> Outcomes:
        """With `encode`'s targets in the place of `expected` ones, and any exposure applied."""
        return rows

    def metrics(self) -> list[Metric]:
        """Its metrics, with no rows yet."""
        return [Errors(self.restore)]

    def metrics_like(self, other: Any) -> list[str]:
        """Those that mean the same for another task that has the same target."""
        return [name for name in self.monitors if name in other.monitors]

    def conformal(self) -> Conformal | None:
        """How its intervals are calibrated and made, if it has any."""
        return None

    def excess_misses(self, rows: Outcomes, factors: Array) -> Array:
        """How many more values than should would lie outside forecasts' intervals, so widened."""
        raise NotImplementedError

    def widened(self, factor: float) -> Self:
        raise NotImplementedError

    # Ensembles

    @property
    def scale(self) -> object:
        """What must be equal for two networks' outputs to mean the same."""
        return self.classes

    def why_not_with(self, other: Any) -> str | None:
        """Why another that `predicts` the same cannot join it."""
        is_same = self.width == other.width
        return None if is_same else f"it has {other.width} outputs, and not {self.width}."

    def joined(self, members: Sequence[Any]) -> "Task":
        """The task of an ensemble whose first member has this one."""
        return self

    def of_mean_weights(self, members: Sequence[Any]) -> Self:
        """The task of a network whose weights are the mean of the members'."""
        return self

    def blend(self, members: Sequence[Any]) -> Blend:
        """From the members' outputs to the ensemble's."""
        raise NotImplementedError(self.why_no_ensemble)

    def blended_loss(self, outputs: Array, targets: Array) -> Array:
        """`loss` again, for an ensemble, which has outputs but no logits."""
        return np.square(outputs - targets).mean(axis=1)

    # The report and exports

    def baseline(self) -> Baseline:
        """What to set its figures beside, with no rows yet."""
        return Baseline("the mean of these rows", [OwnMean(self.restore)])

    @abstractmethod
    def badness(self, targets: Array, answers: Answers) -> Array:
        """Ranks the rows for the report's list of the worst. It is 0 for a row that is right."""

    @abstractmethod
    def mistakes(self, targets: Array, answers: Answers) -> tuple[list[str], list[str], Array]:
        """The actual and the predicted in words, and a figure, for each of the worst rows."""

    def units(self) -> list[Unit]:
        """Of each output, where they are the targets' own numbers."""
        return []

    def residuals(self, charts: Any, targets: Array, answers: Answers) -> dict[str, list[str]]:
        """Drawings by `report.charts`, under the name of the output that they are about."""
        return {}

    @abstractmethod
    def exported(self, ops: Ops, given: Tensor, ending: str, inputs: list[Tensor]) -> list[Tensor]:
        """An exported file's outputs, from what the network's last activation has `given`.

        `inputs` are the `reconstructed` ones, or the exposure.
        """

    def legend(self) -> dict[str, Any]:
        """What a reader of that file needs beside `meaning`."""
        return {}
