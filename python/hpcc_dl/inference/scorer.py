"""The jobs that use a trained model: evaluate and score."""

import copy
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np
import torch
from torch import Tensor

from hpcc_dl import devices
from hpcc_dl.config import EvaluateOptions
from hpcc_dl.data import prefetch
from hpcc_dl.data.loader import Batch, Resident, in_order
from hpcc_dl.errors import DataError, OptionError
from hpcc_dl.inference import predict
from hpcc_dl.inference.objective import objective_of
from hpcc_dl.models.combining import Blend, target_of
from hpcc_dl.models.model import Member, Model
from hpcc_dl.preprocessing.pipeline import Examples, row_weights
from hpcc_dl.records.columns import Array
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.source import Chunk, Records, no_rows
from hpcc_dl.tasks import fitting
from hpcc_dl.tasks.fitting import check_same_target
from hpcc_dl.tasks.metrics import Metrics, Outcomes, measure
from hpcc_dl.tasks.targets import Answers, Classes, Labels, Reconstruction, Target

Encoded = dict[str, Array]  # some rows, as one member's network takes them

_TOO_LARGE = "its values are too large for the network."
_LEAST_PROBABILITY = 1e-30


@dataclass(frozen=True)
class Scored:
    answers: Answers
    problems: dict[int, str]  # by position in the chunk; these rows' answers mean nothing


def with_threshold(model: Model, threshold: float | None) -> Model:
    fitting.with_threshold(target_of(model), threshold)  # which refuses a task that has none
    first, *others = model.members  # an ensemble's threshold is its first member's
    target = fitting.with_threshold(first.preprocessing.target, threshold)
    preprocessing = dataclasses.replace(first.preprocessing, target=target)
    first = dataclasses.replace(first, preprocessing=preprocessing)
    return dataclasses.replace(model, members=[first, *others])


class ReadyMember:
    """One network on its device."""

    def __init__(self, member: Member, loss: str | None, device: torch.device) -> None:
        self.preprocessing, self._device = member.preprocessing, device
        self._network = predict.restore(member, device)
        self._objective = objective_of(self._network, self.preprocessing, loss, device)

    def outputs(self, inputs: Encoded) -> Array:
        """Probabilities or standardised values. A reconstruction has its error in front."""
        pairs = predict.raw_outputs(self._network, self._loader(Examples(inputs)))
        return _gathered(self._outputs(raw, batch) for raw, batch in pairs)

    @torch.no_grad()
    def hidden(self, inputs: Encoded, layer: str) -> Array:
        batches = in_order(self._loader(Examples(inputs)), predict.batch_size(self._network))
        parts = (self._network.hidden(batch.inputs, layer) for batch in batches)
        return _gathered(part.reshape(len(part), -1).float() for part in parts)

    def outcomes(self, chunks: Iterable[Chunk], selection: Selection) -> Outcomes:
        loaders = (
            self._loader(self.preprocessing.examples(chunk, _weight_field(chunk, selection)))
            for chunk in chunks
        )
        return predict.outcomes(self._network, self._objective, loaders)

    def _outputs(self, raw: Tensor, batch: Batch) -> Tensor:
        outputs = self._objective.outputs(raw)
        if not isinstance(self.preprocessing.target, Reconstruction):
            return outputs
        errors = (outputs - self._objective.expected(batch)).square().mean(1, keepdim=True)
        return torch.cat([errors, outputs], 1)

    def _loader(self, examples: Examples) -> Resident:
        feeds = self.preprocessing.feeds
        return Resident.of(examples, np.arange(len(examples)), feeds, self._device)


class Scorer:
    """A model that is ready on its device."""

    def __init__(self, model: Model, options: EvaluateOptions) -> None:
        self.target = fitting.with_threshold(target_of(model), options.threshold)
        device = devices.choose(options.device)
        devices.keep_freed_memory()
        loss = model.provenance.options["loss"] if len(model.members) == 1 else None
        self.members = [ReadyMember(member, loss, device) for member in model.members]
        self._blend = Blend(model)

    def at(self, threshold: float | None) -> Self:
        """The same networks, with another threshold."""
        other = copy.copy(self)
        other.target = fitting.with_threshold(self.target, threshold)
        return other

    def evaluate(self, data: Records) -> Metrics:
        check_same_target(self.target, data.selection)
        chunks, ordinals = filter(len, data.chunks), []
        if (first := next(chunks, None)) is None:
            raise no_rows("evaluate")

        def noted() -> Iterator[Chunk]:
            for chunk in chain([first], chunks):
                ordinals.append(chunk.ordinals)
                yield chunk

        if len(self.members) == 1:
            outcomes = self.members[0].outcomes(noted(), data.selection)
        else:
            outcomes = self._joint_outcomes(noted(), data.selection)
        for row in np.flatnonzero(~np.isfinite(outcomes.losses))[:1]:
            raise DataError(f"Row {np.concatenate(ordinals)[row]:,}: {_TOO_LARGE}")
        return measure(self.target, outcomes)

    def score(self, chunk: Chunk, keep_bad_rows: bool = False) -> Scored:
        problems = Problems(chunk.ordinals, keep_bad_rows)
        encoded = self.encode(chunk, problems)
        if not len(chunk):
            nothing = np.zeros((0, self.target.width))
            return Scored(Answers([], nothing[:, 0], nothing[:, 0], nothing), {})
        return self.answer(self.outputs(encoded), problems)

    def features(self, chunk: Chunk, layer: str, keep_bad_rows: bool = False) -> Scored:
        """A layer's vectors in the place of outputs. An ensemble's members' lie end to end."""
        problems = Problems(chunk.ordinals, keep_bad_rows)
        pairs = zip(self.members, self.encode(chunk, problems), strict=True)
        vectors: Array = np.hstack([member.hidden(inputs, layer) for member, inputs in pairs])
        problems.flag_rows(_overflowed(vectors), _TOO_LARGE)
        blank = np.zeros(len(chunk))
        return Scored(Answers([""] * len(chunk), blank, blank, vectors), problems.found)

    def one_hot(self, outputs: Array) -> Array:
        """A 1 for each row's class, or for each of its labels."""
        target = self.target
        if not isinstance(target, Classes | Labels):
            raise OptionError(f"predict needs a classifier, received a {target.task}. Use score.")
        chosen = target.decide(outputs)
        return chosen if isinstance(target, Labels) else chosen[:, None] == np.arange(target.width)

    def encode(self, chunk: Chunk, problems: Problems) -> list[Encoded]:
        return [member.preprocessing.inputs(chunk, problems) for member in self.members]

    def outputs(self, encoded: Sequence[Encoded]) -> Array:
        pairs = zip(self.members, encoded, strict=True)
        return self._blend([member.outputs(inputs) for member, inputs in pairs])

    def answer(self, outputs: Array, problems: Problems) -> Scored:
        problems.flag_rows(_overflowed(outputs), _TOO_LARGE)
        if isinstance(self.target, Reconstruction):
            rows = len(outputs)
            answers = Answers([""] * rows, outputs[:, 0], np.zeros(rows), outputs[:, 1:])
            return Scored(answers, problems.found)
        return Scored(self.target.answer(outputs), problems.found)

    def _joint_outcomes(self, chunks: Iterable[Chunk], selection: Selection) -> Outcomes:
        target, parts = self.target, []
        assert not isinstance(target, Reconstruction)
        for chunk in chunks:
            problems, field = Problems(chunk.ordinals), _weight_field(chunk, selection)
            outputs = self.outputs(self.encode(chunk, problems))
            weights = row_weights(field, chunk, problems) if field else np.ones(len(chunk))
            parts.append((outputs, target.encode(chunk, problems), weights))
        outputs, expected, weights = map(np.concatenate, zip(*parts, strict=True))
        predict.check_some_weight(weights)
        return Outcomes(outputs, expected, _usual_losses(target, outputs, expected), weights)


def _overflowed(rows: Array) -> Array:
    return np.asarray(~np.isfinite(rows).all(axis=1))


def _gathered(parts: Iterable[Tensor]) -> Array:
    return prefetch.collected([part] for part in parts)[0]


def _weight_field(chunk: Chunk, selection: Selection) -> str | None:
    return selection.weight_field(chunk.columns.schema.names)


def _usual_losses(target: Target, outputs: Array, expected: Array) -> Array:
    """The task's own loss, since an ensemble's members may each have had another."""
    if isinstance(target, Classes):
        likelihoods = np.take_along_axis(outputs, expected[:, None], axis=1)
    elif isinstance(target, Labels):
        likelihoods = np.where(expected, outputs, 1 - outputs)
    else:
        return np.square(outputs - expected).mean(axis=1)
    return -np.log(likelihoods.clip(min=_LEAST_PROBABILITY)).mean(axis=1)
