"""The jobs that use a trained model: evaluate and score."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch

from hpcc_dl.errors import DataError, OptionError
from hpcc_dl.models.model import Model
from hpcc_dl.records import tasks
from hpcc_dl.records.columns import Array
from hpcc_dl.records.preprocessing import Examples
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.source import Chunk, Records, no_rows
from hpcc_dl.records.targets import Answers, Classes, Labels, Reconstruction
from hpcc_dl.training import devices, inference
from hpcc_dl.training.batches import Resident
from hpcc_dl.training.metrics import Metrics, measure
from hpcc_dl.training.objectives import objective_of
from hpcc_dl.training.preparation import check_same_target
from hpcc_dl.training.settings import EvaluateOptions

_TOO_LARGE = "its values are too large for the network."


@dataclass(frozen=True)
class Scored:
    answers: Answers
    problems: dict[int, str]  # by position in the chunk; these rows' answers mean nothing


def with_threshold(model: Model, threshold: float | None) -> Model:
    preprocessing = model.member.preprocessing
    target = tasks.with_threshold(preprocessing.target, threshold)
    preprocessing = dataclasses.replace(preprocessing, target=target)
    member = dataclasses.replace(model.member, preprocessing=preprocessing)
    return dataclasses.replace(model, members=[member])


class Scorer:
    """A model that is ready on its device."""

    def __init__(self, model: Model, options: EvaluateOptions) -> None:
        member = with_threshold(model, options.threshold).member
        self._device = devices.choose(options.device)
        self._preprocessing, self._target = member.preprocessing, member.preprocessing.target
        self._network = inference.restore(member, self._device)
        loss = model.provenance.options["loss"]
        self._objective = objective_of(self._network, self._preprocessing, loss, self._device)

    def evaluate(self, data: Records) -> Metrics:
        check_same_target(self._target, data.selection)
        chunks, ordinals = filter(len, data.chunks), []
        if (first := next(chunks, None)) is None:
            raise no_rows("evaluate")

        def sources() -> Iterator[Resident]:
            for chunk in chain([first], chunks):
                ordinals.append(chunk.ordinals)
                weight_field = data.selection.weight_field(chunk.columns.schema.names)
                yield self._resident(self._preprocessing.examples(chunk, weight_field), chunk)

        outcomes = inference.outcomes(self._network, self._objective, sources())
        for row in np.flatnonzero(~np.isfinite(outcomes.losses))[:1]:
            raise DataError(f"Row {np.concatenate(ordinals)[row]:,}: {_TOO_LARGE}")
        return measure(self._target, outcomes)

    def score(self, chunk: Chunk, keep_bad_rows: bool = False) -> Scored:
        problems = Problems(chunk.ordinals, keep_bad_rows)
        source = self._resident(Examples(self._preprocessing.inputs(chunk, problems)), chunk)
        parts, errors = [], []
        for raw, batch in inference.raw_outputs(self._network, source):
            parts.append(self._objective.outputs(raw))
            if isinstance(self._target, Reconstruction):
                errors.append((parts[-1] - self._objective.expected(batch)).square().mean(1))
        outputs = torch.cat(parts).cpu().numpy()
        problems.flag_rows(~np.isfinite(outputs).all(axis=1), _TOO_LARGE)
        if isinstance(self._target, Reconstruction):
            blank, error = np.zeros(len(chunk)), torch.cat(errors).cpu().numpy()
            return Scored(Answers([""] * len(chunk), error, blank, outputs), problems.found)
        return Scored(self._target.answer(outputs), problems.found)

    def one_hot(self, outputs: Array) -> Array:
        """A 1 for each row's class, or for each of its labels."""
        target = self._target
        if not isinstance(target, Classes | Labels):
            raise OptionError(f"predict needs a classifier, received a {target.task}. Use score.")
        chosen = target.decide(outputs)
        return chosen if isinstance(target, Labels) else chosen[:, None] == np.arange(target.width)

    def _resident(self, examples: Examples, chunk: Chunk) -> Resident:
        return Resident.of(examples, chunk.ordinals, self._preprocessing.feeds, self._device)
