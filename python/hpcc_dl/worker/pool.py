"""Decides which process takes a job, when another starts, and when one has stayed long enough.

Loading a model takes far longer than answering a request. So the requests of a published query wait
their turn at the processes that have its model, while spares load it, one at a time.
"""

import time
from pathlib import Path

from hpcc_dl import machine
from hpcc_dl.worker.process import Call, Process

_IDLE_SECONDS = 60.0
_PUBLISHED_IDLE_SECONDS = 24 * 3600.0  # nothing tells when a query has been withdrawn
# Each wait has an end, because the process that is waited for may be feeding the call that waits.
_WAIT_SECONDS, _WAIT_FOR_LOADING_SECONDS = 1.0, 30.0
# A model must come to be loaded even if that takes longer than a request may.
_ABANDONED_SECONDS, _ABANDONED_LOADING_SECONDS = 1.0, 600.0


def free_for(call: Call, processes: list[Process]) -> Process | None:
    """The one that last had this model, so that those which a burst has left can expire."""
    free = [process for process in processes if process.job == call.job and not process.is_busy]
    if own := [process for process in free if process.is_for(call)]:
        return max(own, key=lambda process: process.since)
    if to_copy(call, processes) or not may_load(call, processes):
        return None
    return next((process for process in free if not process.publisher), None)


def to_copy(call: Call, processes: list[Process]) -> Process | None:
    """One that has loaded the call's published model, so that the call need not."""
    return next((process for process in processes if process.copy and process.is_for(call)), None)


def may_load(call: Call, processes: list[Process]) -> bool:
    """Whether another process should load the call's model, when those that have it are busy."""
    own, now = [process for process in processes if process.is_for(call)], time.monotonic()
    if not call.publisher:
        return True
    if any(p.is_loading and now - p.since < _WAIT_FOR_LOADING_SECONDS for p in own):
        return False
    return len(own) < machine.allowed_cores() or now - call.arrived > _WAIT_SECONDS


def expired(processes: list[Process]) -> list[Process]:
    """Those that have had no caller for too long. Each published model keeps one for longer."""

    def patience(process: Process) -> float:
        if process.is_busy:
            return _ABANDONED_LOADING_SECONDS if process.is_loading else _ABANDONED_SECONDS
        served = [p.since for p in processes if p.model == process.model and p.publisher]
        is_kept = process.publisher and process.since == max(served)
        is_served = is_kept and Path(f"/proc/{process.publisher}").exists()
        return _PUBLISHED_IDLE_SECONDS if is_served else _IDLE_SECONDS

    now = time.monotonic()
    return [p for p in processes if not p.caller and now - p.since > patience(p)]
