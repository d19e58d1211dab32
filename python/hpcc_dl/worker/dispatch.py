"""Runs a job for the platform: reads its request and inputs from a socket, and answers there."""

import json
import socket
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from hpcc_dl.config import FitOptions
from hpcc_dl.embed import wire
from hpcc_dl.embed.wire import Kind
from hpcc_dl.errors import DeepLearningError
from hpcc_dl.jobs import ml_core
from hpcc_dl.records.ecl import cells
from hpcc_dl.worker import doctor, measuring, requests, scoring
from hpcc_dl.worker.caller import Caller


def serve(line: socket.socket, running_jobs: Callable[[], int]) -> list[int]:
    """Gives the file of any published model that the job has loaded, for `scoring.load_copy`."""
    caller = Caller(line)
    with suppress(ConnectionError):  # the workunit has ended, and nobody is left to tell
        try:
            request = json.loads(wire.receive(line).payload)
            if request["job"] == "score":
                scoring.answer(caller, request, running_jobs)
            elif request["job"] == "doctor":
                doctor.answer(caller, request)
            elif request["job"] in measuring.JOBS:
                measuring.answer(caller, request)
            elif request["job"] in ("learn", "apply"):
                _run_on_cells(caller, request)
            else:
                requests.answer(caller, request)
        except DeepLearningError as error:
            caller.say(Kind.ERROR, str(error))
        except Exception:
            caller.say(Kind.ERROR, f"The job failed unexpectedly.\n{traceback.format_exc()}")
    return [scoring.unsent_copies.pop()] if scoring.unsent_copies else []


def _run_on_cells(caller: Caller, request: dict[str, Any]) -> None:
    options, network = request["options"], request["network"] or ""
    caller.models()  # there are none: ML_Core's come as cells
    given, independents = cells.read(caller.blocks()), cells.read(caller.blocks())
    if request["job"] == "learn":
        task, settings = options.pop("task"), FitOptions.of(options)
        found = ml_core.learn(network, task, independents, given, settings, caller)
    else:
        found = ml_core.apply(network, options["wanted"], given, independents, caller)
    caller.give_rows(found)
    wire.send(caller.line, Kind.END)
