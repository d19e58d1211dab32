"""The jobs behind ML_Core's interfaces. Each worker runs its own, on the cells that it holds."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

import numpy as np
import pyarrow as pa

from hpcc_dl import devices
from hpcc_dl.config import EvaluateOptions, FitOptions
from hpcc_dl.errors import DataError, DeepLearningError, ModelError, listing
from hpcc_dl.inference.scorer import Scorer
from hpcc_dl.jobs.training_job import TrainingJob, check_request
from hpcc_dl.models import model as stored
from hpcc_dl.models import work_item
from hpcc_dl.models.work_item import WorkItem
from hpcc_dl.networks import description
from hpcc_dl.preprocessing.encoders.arrays import Vector
from hpcc_dl.progress import Listener, SilentListener, tell
from hpcc_dl.records.columns import Array
from hpcc_dl.records.ecl import cells
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.source import Chunk, Records, numbered
from hpcc_dl.training.trainer import Worker

_FEATURE, _TARGET = "independents", "dependent"
_CHUNK_VALUES = 2**20
_MANY_ROWS = 30  # too many to lack by chance a cell that most rows have


def learn(
    network_text: str,
    task: str,
    independents: Array,
    dependents: Array,
    options: FitOptions,
    listener: Listener,
) -> Iterator[Array]:
    """Gives each work item's model as cells, whose id is a value's place."""
    worker = Worker(devices.choose(options.device), SilentListener(listener.abandon))
    check_request(network_text, options)
    selection = Selection(_TARGET, roles=f"{_FEATURE}: vector", task=task)
    paired, done = _paired(independents, dependents), 0
    total = sum(len(np.unique(targets["number"])) for _, _, targets in paired)
    for wi, inputs, targets in paired:
        numbers, models = np.unique(inputs["number"]), {}
        for number in np.unique(targets["number"]).tolist():
            own, name = targets[targets["number"] == number], f"Work item {wi}, dependent {number}"
            columns = {
                _FEATURE: cells.vectors(inputs, own["id"], numbers),
                _TARGET: own["value"].astype(np.float64),
            }
            data = Records(selection, numbered([pa.record_batch(columns)]))
            with _within(name):
                model = TrainingJob(network_text, data, options).train_alone(worker)
            for warning in model.provenance.warnings:
                listener.warn(f"{name}: {warning}")
            history = model.provenance.history
            line = f"{len(own):,} rows, {len(history)} epochs, loss {history[-1]['loss']:.4f}"
            tell(listener, f"{name}: {line}", done := done + 1, total)
            models[number] = stored.to_bytes(model)
        values = work_item.to_values(WorkItem(numbers, models))
        yield cells.answers(wi, np.arange(len(values)) + 1, 1, values)


def apply(
    network_text: str, wanted: str, models: Array, observations: Array, listener: Listener
) -> Iterator[Array]:
    """`wanted` is classes, probabilities or values."""
    known = cells.by_work_item(models)
    for wi, inputs in cells.by_work_item(observations).items():
        if wi not in known:
            raise ModelError(
                f"Work item {wi}: expected a model for its observations, received "
                + (f"only those of {listing(map(str, known))}." if known else "none at all.")
            )
        cells.check(inputs, "independent", may_be_missing=True)
        with _within(f"Work item {wi}"):
            item = work_item.from_values(known[wi]["value"])
            if len(new := np.setdiff1d(inputs["number"], item.independents)):
                listener.warn(
                    f"Work item {wi}: these independents had no cell in training, and are "
                    f"ignored: {listing(map(str, new))}."
                )
            for number, content in item.models.items():
                scorer = _scorer(content, network_text, wanted)
                _check_present(inputs, item.independents, scorer)
                for chunk in _chunks(inputs, item.independents):
                    yield _answers(scorer, chunk, wanted, wi, number)


def _paired(independents: Array, dependents: Array) -> list[tuple[int, Array, Array]]:
    """Checks every work item, so that a fault in the last does not wait for the others to train."""
    inputs, targets = cells.by_work_item(independents), cells.by_work_item(dependents)
    for wi in sorted(inputs.keys() ^ targets.keys()):
        present = "independents" if wi in inputs else "dependents"
        raise DataError(
            f"Work item {wi}: expected independents and dependents, received only {present}."
        )
    for wi in inputs:
        cells.check(inputs[wi], "independent", may_be_missing=True)
        cells.check(targets[wi], "dependent", may_be_missing=False)
        if not np.isin(targets[wi]["id"], inputs[wi]["id"]).any():
            raise DataError(
                f"Work item {wi}: expected the same ids in independents and dependents, received "
                "none in common."
            )
    return [(wi, inputs[wi], targets[wi]) for wi in inputs]


def _scorer(content: bytes, network_text: str, wanted: str) -> Scorer:
    """Rows can come from anyone's file, so the only source that may run is the learner's own."""
    model = stored.from_bytes(content, allow_code=True)
    if model.carries_code:
        own = (description.read(network_text).foreign or {}).get("source")
        if model.member.network["source"] != own:
            raise ModelError(
                "The model carries Python source that is not this learner's. If you trust it, "
                "give the learner the network that the model was trained with."
            )
    scorer = Scorer(model, EvaluateOptions())
    if bool(scorer.task.classes) == (wanted == "values"):
        kinds = ("regressor", "classifier") if wanted == "values" else ("classifier", "regressor")
        raise ModelError("Expected a {}'s model, received a {}'s.".format(*kinds))
    return scorer


def _check_present(inputs: Array, numbers: Array, scorer: Scorer) -> None:
    """No cell means 0, so an independent that was left out or renumbered would go unnoticed."""
    (feature,) = scorer.members[0].preprocessing.features
    is_absent = ~np.isin(numbers, inputs["number"])
    is_usual = np.array(cast(Vector, feature.encoder).centres) != 0
    is_telling = is_absent.all() or len(np.unique(inputs["id"])) >= _MANY_ROWS
    if is_telling and len(lacking := numbers[is_absent & is_usual]):
        raise DataError(
            f"expected the independents {listing(map(str, lacking))}, which most training rows "
            f"had, received only {listing(map(str, np.unique(inputs['number'])))}. Number them "
            "as in training. Where one is truly 0 give it a cell of 0, or of NaN if it is unknown."
        )


def _chunks(inputs: Array, numbers: Array) -> Iterator[Chunk]:
    """Dense rows, a few at a time. Their ordinals are their ids."""
    _, starts = np.unique(inputs["id"], return_index=True)
    for part in np.split(inputs, starts[:: 1 + _CHUNK_VALUES // len(numbers)])[1:]:
        ids = np.unique(part["id"])
        yield Chunk(ids, pa.record_batch({_FEATURE: cells.vectors(part, ids, numbers)}))


def _answers(scorer: Scorer, chunk: Chunk, wanted: str, wi: int, number: int) -> Array:
    ids, found = chunk.ordinals, scorer.score(chunk).answers
    if wanted == "values":
        return cells.answers(wi, ids, number, found.value)
    if wanted == "classes":
        return cells.answers(wi, ids, number, found.confidence, np.array(found.prediction, int))
    classes = np.array(scorer.task.classes, int)
    every = np.tile(classes, len(ids))
    return cells.answers(wi, ids.repeat(len(classes)), number, found.outputs.ravel(), every)


@contextmanager
def _within(place: str) -> Iterator[None]:
    try:
        yield
    except DeepLearningError as error:
        raise type(error)(f"{place}: {error}") from error
