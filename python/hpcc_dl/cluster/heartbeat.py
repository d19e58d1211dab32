"""Finds the worker that has died, hung or dropped out of reach, and ends the job for all.

Each worker beats in the rendezvous store and listens for the next one's beat. Whoever finds a fault
posts it there. The main thread may be stuck for good by then, so another thread ends the process.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from torch.distributed import Store

_CUT_OFF = "cannot connect to every other worker"
_BEAT_SECONDS = 0.25
_DIAGNOSIS_SECONDS = 3.0
# The first step may have to compile, or to start a GPU.
_FIRST_BATCHES, _ALLOWANCE_AT_FIRST = 2, 5


class Heartbeat:
    def __init__(
        self,
        store: Store,
        rank: int,
        names: list[str],
        timeout: float,
        abandon: Callable[[str], NoReturn],
    ) -> None:
        self._store, self._rank, self._names = store, rank, names
        self._timeout, self._abandon = timeout, abandon
        self._next = (rank + 1) % len(names)
        self._stopped, self._fault = threading.Event(), ""
        self._reached = self._heard = time.monotonic()  # the store, and the next worker
        self._progressed: float | None = None  # None where a step may rightly take any time
        self._waiting: float | None = None
        self._connecting: float | None = None
        self._cut_off = rank  # who is blamed if this worker cannot connect
        self._batches, self._any_progressed = 0, self._reached  # its own, and anybody's latest
        self._threads = [
            threading.Thread(target=duty, daemon=True) for duty in (self._beat, self._judge)
        ]
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        self._stopped.set()
        for thread in self._threads:
            thread.join(_DIAGNOSIS_SECONDS)

    def progress(self, is_due_again: bool = True) -> None:
        self._progressed = time.monotonic() if is_due_again else None
        self._batches += 1

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Marks time that is another worker's doing."""
        self._waiting = time.monotonic()
        try:
            yield
        finally:
            self._progressed = self._progressed and time.monotonic()
            self._waiting = None

    @contextmanager
    def connecting(self) -> Iterator[None]:
        """gloo goes on trying for several times the timeout that it is given."""
        self._connecting = time.monotonic()
        try:
            yield
        except RuntimeError as error:
            # Its other links close too, and those at their far ends must not take the blame.
            self._first_symptom(f"{_CUT_OFF}: {error}")
            raise
        finally:
            self._connecting = None

    def post(self, fault: str) -> None:
        """Tells the others, unless somebody already has."""
        with suppress(RuntimeError):
            self._store.compare_set("fault", "", fault)

    def diagnose(self) -> str:
        """Says why a connection failed."""
        try:
            before, until = self._beats(), time.monotonic() + _DIAGNOSIS_SECONDS
            while time.monotonic() < until:
                if self._store.check(["fault"]):
                    return self._store.get("fault").decode()
                time.sleep(_BEAT_SECONDS)
            beats = zip(self._names, before, self._beats(), strict=True)
            return next(
                (_gone(name) for name, first, last in beats if first == last),
                self._first_symptom("lost its connection to the other workers."),
            )
        except RuntimeError:
            return self._fault or _gone(self._names[0])

    def _first_symptom(self, own: str) -> str:
        """Offers what this worker has seen, and gives the first that any worker offered."""
        return self._store.compare_set("symptom", "", f"{self._names[self._rank]} {own}").decode()

    def _beats(self) -> list[int]:
        return [self._store.add(f"beat/{rank}", 0) for rank in range(len(self._names))]

    def _first_stuck(self) -> int:
        """Says that this worker is stuck connecting, and gives the lowest rank that has said so.

        gloo opens links in order of rank, so a cut link also holds up workers above its lower end.
        """
        self._store.set(f"stuck/{self._rank}", "yes")
        return next(rank for rank in range(self._rank + 1) if self._store.check([f"stuck/{rank}"]))

    def _beat(self) -> None:
        last = told = everybodys = 0
        try:
            while not self._stopped.wait(_BEAT_SECONDS):
                self._store.add(f"beat/{self._rank}", 1)
                beat = self._store.add(f"beat/{self._next}", 0)
                if self._store.check(["fault"]):
                    self._fault = self._store.get("fault").decode()
                self._reached = time.monotonic()
                if beat != last:
                    last, self._heard = beat, self._reached
                untold = self._batches - told
                told, total = told + untold, self._store.add("batches", untold)
                if total != everybodys:
                    everybodys, self._any_progressed = total, self._reached
                if (connecting := self._connecting) and self._reached - connecting > self._timeout:
                    self._cut_off = self._first_stuck()
        except RuntimeError:
            self._fault = self._fault or _gone(self._names[0])

    def _judge(self) -> None:
        while not self._stopped.wait(_BEAT_SECONDS):
            if fault := self._fault or self._overdue():
                # The store may be what has hung, so the post is given only a moment.
                threading.Thread(target=self.post, args=[fault], daemon=True).start()
                if not self._stopped.wait(4 * _BEAT_SECONDS):
                    self._abandon(fault)

    def _overdue(self) -> str:
        now, own, limit = time.monotonic(), self._names[self._rank], self._timeout
        progressed, waiting, connecting = self._progressed, self._waiting, self._connecting
        if now - self._reached > limit:
            return f"{self._names[0]} has not answered for {limit:g} s."
        if self._reached - self._heard > limit:
            return f"{self._names[self._next]} has not been heard from for {limit:g} s."
        # It may be a silent worker that holds this one up, so that is given time to be found.
        if connecting and now - connecting > limit + _DIAGNOSIS_SECONDS:
            name = self._names[self._cut_off]
            return f"{name} {_CUT_OFF} within {limit:g} s. Is there a firewall between them?"
        if self._batches <= _FIRST_BATCHES:
            limit *= _ALLOWANCE_AT_FIRST
        if progressed and not waiting and now - progressed > limit:
            return f"{own} has made no progress for {limit:g} s. If it is only slow, raise timeout."
        if progressed and waiting and now - max(waiting, self._any_progressed) > 2 * limit:
            return f"{own} has waited {2 * limit:g} s for the others, and cannot reach them."
        return ""


def _gone(name: str) -> str:
    return f"{name} has stopped, or cannot be reached."
