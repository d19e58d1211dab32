"""The jobs that measure a model on rows wherever they lie, by a state that can be merged.

On Thor each runs twice. First every worker measures its own rows, and gives its state. Thor then
takes those to one worker, which merges them. So the workers never wait for each other.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict
from functools import partial
from itertools import groupby
from operator import methodcaller
from typing import Any, NamedTuple, Protocol

from hpcc_dl.config import EvaluateOptions
from hpcc_dl.embed import wire
from hpcc_dl.embed.wire import Kind
from hpcc_dl.errors import ModelError
from hpcc_dl.inference.scorer import Scorer
from hpcc_dl.jobs import results
from hpcc_dl.models.model import Model
from hpcc_dl.records import serialization
from hpcc_dl.records.columns import Array
from hpcc_dl.records.ecl import packed
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.source import Records, no_rows
from hpcc_dl.report.findings import Findings
from hpcc_dl.review.by_segment import BySegment, Survey
from hpcc_dl.review.comparison import compare
from hpcc_dl.review.curve import lift
from hpcc_dl.review.drift.detection import Drift
from hpcc_dl.review.settings import LiftOptions, SegmentOptions, ThresholdOptions
from hpcc_dl.review.thresholds import best_threshold
from hpcc_dl.worker.caller import Caller, SentModel

_PART_BYTES, _PARTS_A_STATE = 2**20, 2**16


class Mergeable(Protocol):
    def to_arrays(self) -> dict[str, Array]: ...

    def merge(self, arrays: Mapping[str, Array]) -> None: ...


class Job(NamedTuple):
    """Its result is text, or a dictionary for FROMJSON, whose `warnings` go to the workunit."""

    measure: Callable[[Records], Mergeable]  # one worker's rows, which may be none
    result: Callable[[Any], str | dict[str, Any]] = methodcaller("result")  # of the merged state
    needs_rows: bool = True  # if not, `result` is given None where there is no prepared data


def _evaluate(options: dict[str, Any], model: Model) -> Job:
    scorer = Scorer(model, EvaluateOptions.of(options))
    return Job(scorer.measure, lambda found: results.evaluation(found.result()))


def _report(options: dict[str, Any], model: Model) -> Job:
    scorer = Scorer(model, EvaluateOptions.of(options))

    def render(found: Findings | None) -> str:
        from hpcc_dl.report import page  # matplotlib is slow to load, and few jobs need it

        return page.render(model, scorer, found)

    return Job(partial(Findings, model, scorer), render, needs_rows=False)


def _survey(options: dict[str, Any], model: Model) -> Job:
    return Job(partial(Survey, model, SegmentOptions.of(options)))


def _evaluate_by(options: dict[str, Any], model: Model) -> Job:
    cut = options.pop("cut")
    return Job(partial(BySegment, model, SegmentOptions.of(options), cut, overall=False))


def _lift(options: dict[str, Any], model: Model) -> Job:
    return Job(partial(lift, model, LiftOptions.of(options)))


def _best_threshold(options: dict[str, Any], model: Model) -> Job:
    return Job(partial(best_threshold, model, ThresholdOptions.of(options)))


def _compare(options: dict[str, Any], *models: Model) -> Job:
    if len(models) != 2:
        raise ModelError(f"Expected two models to compare, received {len(models)}.")
    return Job(partial(compare, models, EvaluateOptions.of(options)))


def _drift(options: dict[str, Any], model: Model) -> Job:
    drift = Drift(model, Scorer(model, EvaluateOptions.of(options)))
    return Job(drift.of, lambda found: results.drift(found.result()))


# By the name that ECL gives to `runtime.measure`. Each takes the options, and then the models.
JOBS: dict[str, Callable[..., Job]] = {
    "evaluate": _evaluate,
    "report": _report,
    "survey": _survey,
    "evaluate by": _evaluate_by,
    "lift": _lift,
    "best threshold": _best_threshold,
    "compare": _compare,
    "drift": _drift,
}


def answer(caller: Caller, request: dict[str, Any]) -> None:
    stage = request["options"].pop("stage", "whole")
    sent = caller.models() or [SentModel(b"", False)]
    list(caller.blocks())  # there are no rows to validate on
    data = None if stage == "merge" else packed.read_blocks(caller.blocks())
    if data or stage != "share":
        job = JOBS[request["job"]](request["options"], *(model.open() for model in sent))
        found = job.measure(data) if data else None
        for arrays, selection in _states(caller.blocks()) if stage == "merge" else ():
            if found is None:
                found = job.measure(Records(Selection.of(selection), []))
            found.merge(arrays)

        if found is None and job.needs_rows:
            raise no_rows("evaluate")
        if stage == "share" and data and found is not None:
            state = serialization.of_arrays(found.to_arrays(), asdict(data.selection))
            _give(caller, state, request["rank"])
        else:
            _tell(caller, job.result(found))
    wire.send(caller.line, Kind.END)


def _tell(caller: Caller, result: str | dict[str, Any]) -> None:
    if isinstance(result, str):
        caller.say(Kind.RESULT, result)
        return
    for warning in result.get("warnings", ()):
        caller.warn(warning)
    caller.result(result)


def _give(caller: Caller, state: bytes, rank: int) -> None:
    for number, start in enumerate(range(0, len(state), _PART_BYTES), rank * _PARTS_A_STATE):
        wire.send(caller.line, Kind.PART, *wire.part(number, state[start : start + _PART_BYTES]))


def _states(parts: Iterable[packed.Block]) -> Iterator[tuple[dict[str, Array], Any]]:
    """One worker's at a time. The parts come in order, as blocks."""
    for _, own in groupby(parts, lambda part: part.first // _PARTS_A_STATE):
        yield serialization.arrays_in(b"".join(part.rows for part in own))
