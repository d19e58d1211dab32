"""The jobs evaluate and report, which measure a model on rows wherever they lie.

On Thor each runs twice. First every worker measures its own rows, and gives its state. Thor then
takes those to one worker, which merges them. So the workers never wait for each other.
"""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from functools import partial
from itertools import groupby
from typing import Any

from hpcc_dl.config import EvaluateOptions
from hpcc_dl.embed import wire
from hpcc_dl.embed.wire import Kind
from hpcc_dl.inference.evaluation import Evaluation
from hpcc_dl.inference.scorer import Scorer
from hpcc_dl.jobs import results
from hpcc_dl.records import serialization
from hpcc_dl.records.columns import Array
from hpcc_dl.records.ecl import packed
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.source import Records, no_rows
from hpcc_dl.report.findings import Findings, examine
from hpcc_dl.worker.caller import Caller, SentModel

_PART_BYTES, _PARTS_A_STATE = 2**20, 2**16


def answer(caller: Caller, request: dict[str, Any]) -> None:
    stage, is_report = request["options"].pop("stage", "whole"), request["job"] == "report"
    sent, *_ = caller.models() or [SentModel(b"", False)]
    list(caller.blocks())  # there are no rows to validate on
    data = None if stage == "merge" else packed.read_blocks(caller.blocks())
    if data or stage != "share":
        model = sent.open()
        scorer = Scorer(model, EvaluateOptions.of(request["options"]))
        measure = partial(examine, scorer) if is_report else scorer.measure
        found: Evaluation | Findings | None = measure(data) if data else None
        for arrays, selection in _states(caller.blocks()) if stage == "merge" else ():
            found = found or measure(Records(Selection.of(selection), []))
            found.merge(arrays)

        if stage == "share" and data and found:
            state = serialization.of_arrays(found.to_arrays(), asdict(data.selection))
            _give(caller, state, request["rank"])
        elif isinstance(found, Evaluation):
            caller.result(results.evaluation(found.result()))
        elif is_report:
            from hpcc_dl.report import page  # matplotlib is slow to load, and few jobs need it

            caller.say(Kind.RESULT, page.render(model, scorer, found))
        else:
            raise no_rows("evaluate")
    wire.send(caller.line, Kind.END)


def _give(caller: Caller, state: bytes, rank: int) -> None:
    for number, start in enumerate(range(0, len(state), _PART_BYTES), rank * _PARTS_A_STATE):
        wire.send(caller.line, Kind.PART, *wire.part(number, state[start : start + _PART_BYTES]))


def _states(parts: Iterable[packed.Block]) -> Iterator[tuple[dict[str, Array], Any]]:
    """One worker's at a time. The parts come in order, as blocks."""
    for _, own in groupby(parts, lambda part: part.first // _PARTS_A_STATE):
        yield serialization.arrays_in(b"".join(part.rows for part in own))
