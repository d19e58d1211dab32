"""Takes Python out of a step, by recording its operations once and replaying them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

from hpcc_dl.errors import first_line
from hpcc_dl.training.replay.watch import Watch

Result = TypeVar("Result")

_MOST_WATCHES = 4  # the first step makes the optimizer's state, and so is like no other
_MOST_CASES = 64  # a worker's share of a batch varies in size, and each size is a case
_KEEPS_STATE = "The network's code counts, or draws random numbers, in Python."


class Recorder(Protocol):
    name: str

    def is_worth(self, size: int) -> bool:
        """Is asked once for each recording, with the bytes that its work makes."""

    def warming_up(self) -> AbstractContextManager[None]:
        """Surrounds work that is later to be recorded."""

    def record(self, work: Callable[[], Result]) -> tuple[Callable[[], None], Result]:
        """Does the work. Gives a way to do it again on the same memory, and its result."""


@dataclass
class _Case:
    """Some work on tensors of certain shapes."""

    numbers: Tensor
    tensors: list[Tensor]
    watches: int = 0
    trace: object = None  # of the last that was watched
    is_steady: bool = False
    replay: Callable[[], None] | None = None
    result: Any = None


class Replayer:
    def __init__(
        self,
        recorder: Recorder | None,
        device: torch.device,
        python_state: Callable[[], object],
        note: Callable[[str], None],
    ) -> None:
        self._recorder, self._device = recorder, device
        self._python_state, self._note = python_state, note
        self._cases: dict[object, _Case] = {}
        self._last_state: object = None
        self.taken: set[str] = set()

    @property
    def is_recording(self) -> bool:
        """Whether it still may. What it has recorded is replayed in any case."""
        return self._recorder is not None

    def __call__(
        self,
        work: Callable[..., Result],
        numbers: list[float],
        tensors: Sequence[Tensor],
        *rest: Any,
    ) -> Result:
        """Calls `work` with the numbers as a tensor, or replays it. The `rest` must never change.

        The next call may overwrite the result.
        """
        given = torch.from_numpy(np.array(numbers, np.float32))
        key = (work, *(tensor.shape for tensor in tensors))
        if self._recorder and key not in self._cases and len(self._cases) < _MOST_CASES:
            copies = [torch.empty_like(tensor) for tensor in tensors]
            self._cases[key] = _Case(torch.empty_like(given, device=self._device), copies)
        case = self._cases.get(key)
        if case is None or not (case.replay or self._recorder):
            return work(given.to(self._device, non_blocking=True), list(tensors), *rest)

        case.numbers.copy_(given, non_blocking=True)
        torch._foreach_copy_(case.tensors, list(tensors))
        if case.replay:
            case.replay()
            return case.result
        prepare = self._record if case.is_steady else self._watch
        return prepare(case, partial(work, case.numbers, case.tensors, *rest))

    @contextmanager
    def span(self) -> Iterator[None]:
        """Surrounds a run of steps. Between two, a network's code may run and change its state."""
        state = self._python_state()
        if self._cases and state != self._last_state:
            self.close()
            self.taken.clear()
            self._give_up(_KEEPS_STATE)
        yield
        self._last_state = self._python_state()

    def close(self) -> None:
        """Frees the recordings. The collector might do so in the midst of a later capture."""
        self._cases.clear()

    def _watch(self, case: _Case, work: Callable[[], Result]) -> Result:
        """Work is fit to record once it has twice done just the same, with no word to the host."""
        assert self._recorder
        before = self._python_state()
        with self._recorder.warming_up(), Watch(self._device) as watch:
            result = work()
        keeps_state = self._python_state() == before
        case.is_steady = keeps_state and watch.trace == case.trace
        case.trace, case.watches = watch.trace, case.watches + 1
        if watch.obstacle and case.watches > 1:
            self._give_up(watch.obstacle)
        elif case.is_steady and not self._recorder.is_worth(watch.size):
            self._recorder = None
        elif not case.is_steady and case.watches == _MOST_WATCHES:
            self._give_up(
                "The step's operations differ from one time to the next."
                if keeps_state
                else _KEEPS_STATE
            )
        return result

    def _record(self, case: _Case, work: Callable[[], Result]) -> Result:
        assert self._recorder
        try:
            case.replay, case.result = self._recorder.record(work)
        except Exception as error:  # a fault of the network's own will come again
            self._give_up(first_line(error.__context__ or error))  # ending a capture fails too
        else:
            self.taken.add(self._recorder.name)
            return case.result
        return work()

    def _give_up(self, reason: str) -> None:
        if self._recorder:
            extent = " for some batches" if self.taken else ""
            self._note(f"Going on without {self._recorder.name}{extent}. {reason}")
        self._recorder = None
