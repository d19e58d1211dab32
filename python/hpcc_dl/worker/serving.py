"""Runs a job for the platform: reads its request and inputs from a socket, and answers there."""

import json
import os
import socket
import struct
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from hpcc_dl.cluster.meeting import Place, open_door
from hpcc_dl.embed import wire
from hpcc_dl.embed.wire import Kind
from hpcc_dl.errors import DeepLearningError
from hpcc_dl.models import combining
from hpcc_dl.models.model import version
from hpcc_dl.records import cells, packed
from hpcc_dl.records.describe import describe
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.source import Records
from hpcc_dl.training import legacy
from hpcc_dl.training.settings import EvaluateOptions, FitOptions
from hpcc_dl.tuning.settings import FoldOptions, SearchOptions
from hpcc_dl.tuning.space import Space
from hpcc_dl.worker import answering, doctor, fitting, reports, scoring, work_items
from hpcc_dl.worker.caller import Caller, SentModel
from hpcc_dl.worker.cross_validation import cross_validate

_CELLS_A_PART = 4_096


def serve(line: socket.socket, running_jobs: Callable[[], int]) -> None:
    caller = Caller(line)
    with suppress(ConnectionError):  # the workunit has ended, and nobody is left to tell
        try:
            request = json.loads(wire.receive(line).payload)
            _take_the_callers_cores(line)
            if request["job"] == "score":
                answering.answer(caller, request, running_jobs)
            elif request["job"] == "doctor":
                doctor.answer(caller, request)
            elif request["job"] in ("learn", "apply"):
                _run_on_cells(caller, request)
            else:
                _run(caller, request)
        except DeepLearningError as error:
            caller.say(Kind.ERROR, str(error))
        except Exception:
            caller.say(Kind.ERROR, f"The job failed unexpectedly.\n{traceback.format_exc()}")


def _take_the_callers_cores(line: socket.socket) -> None:
    """Thor pins each worker to some cores, and the supervisor has those of its first caller."""
    (pid,) = struct.unpack_from("i", line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    with suppress(OSError):  # they are in different containers
        os.sched_setaffinity(0, os.sched_getaffinity(pid))


def _place(request: dict[str, Any]) -> Place | None:
    """Among the workers, where the job runs on several."""
    if "place" not in request:
        return None
    rank, size, host, port = request["place"]
    return Place(rank, size, host, port, None if rank else open_door(host, port))


def _run_on_cells(caller: Caller, request: dict[str, Any]) -> None:
    options, network = request["options"], request["network"] or ""
    caller.models()  # there are none: ML_Core's come as cells
    given, independents = cells.read(caller.blocks()), cells.read(caller.blocks())
    if request["job"] == "learn":
        task, settings = options.pop("task"), FitOptions.of(options)
        found = work_items.learn(network, task, independents, given, settings, caller)
    else:
        found = work_items.apply(network, options["wanted"], given, independents, caller)
    for rows in found:
        for start in range(0, len(rows), _CELLS_A_PART):
            piece = rows[start : start + _CELLS_A_PART].tobytes()
            wire.send(caller.line, Kind.PART, *wire.part(1, piece))
    wire.send(caller.line, Kind.END)


def _run(caller: Caller, request: dict[str, Any]) -> None:
    job, options, workunit = request["job"], request["options"], request["workunit"] or ""
    sent, *others = caller.models() or [SentModel(b"", False)]
    validation = packed.read_blocks(list(caller.blocks()))
    given = packed.read_blocks(caller.blocks())
    data = given or Records(Selection(), [])
    network, place = request["network"] or "", _place(request)
    if job in ("fit", "train"):
        settings = FitOptions.of(options) if job == "fit" else legacy.fit_options(**options)
        start_from = sent.open() if sent.content else None
        if model := fitting.fit(
            network, data, settings, caller, validation, start_from, workunit, place
        ):
            caller.give(model)
    elif job == "search":
        from hpcc_dl.worker import searching  # Optuna is slow to load, and few jobs need it

        dimensions, how = options.pop("space"), SearchOptions.of(options.pop("search"))
        space = Space.of(dimensions, network, FitOptions.of(options))
        if model := searching.search(space, how, data, caller, validation, workunit, place):
            caller.give(model)
    elif job == "folds":
        folds = FoldOptions.of({"folds": options.pop("folds")})
        if rows := cross_validate(network, data, folds, FitOptions.of(options), caller, place):
            caller.result({"folds": rows})
    elif job in ("ensemble", "average"):
        combine = combining.ensemble if job == "ensemble" else combining.average
        caller.give(combine([one.open() for one in (sent, *others)], workunit))
    elif job == "report":
        from hpcc_dl.report import page  # matplotlib is slow to load, and few jobs need it

        model = sent.open()
        scorer = scoring.Scorer(model, EvaluateOptions.of(options))
        caller.say(Kind.RESULT, page.render(model, scorer, given))
    elif job == "evaluate":
        scorer = scoring.Scorer(sent.open(), EvaluateOptions.of(options))
        caller.result(reports.evaluation(scorer.evaluate(data)))
    elif job == "inspect":
        caller.result(reports.overview(sent.open()) | {"version": version(sent.content)})
    elif job == "threshold":
        threshold = EvaluateOptions.of(options).threshold
        caller.give(scoring.with_threshold(sent.open(), threshold))
    elif job == "summary":
        caller.result({"layers": fitting.preview(network, given)})
    elif job == "describe":
        caller.result({"fields": describe(data)})
    else:
        raise LookupError(job)
    wire.send(caller.line, Kind.END)
