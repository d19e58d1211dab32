"""Lets workers call on the first one whenever they are ready. It answers each from a thread."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from hpcc_dl.cluster.process_group import ProcessGroup

# Takes the ticket of the work that a caller has done, which is empty at its first call, and its
# values, which are then replaced. Gives its next ticket, and an empty one to send it home.
Answer = Callable[[range, Tensor], range]


@contextmanager
def calling(group: ProcessGroup, answer: Answer, like: Tensor, has_rows: bool) -> Iterator[Answer]:
    """Gives the way to call `answer`, which runs on the first worker, for one caller at a time."""
    callers = [rank for rank, calls in enumerate(group.all_gather(has_rows)) if calls and rank]
    if group.rank:
        yield lambda ticket, values: _call(group, ticket, values)
        return
    lock = threading.Lock()
    faults: list[Exception] = []

    def in_turn(ticket: range, values: Tensor) -> range:
        with lock:
            if faults:
                raise faults[0]
            return answer(ticket, values)

    def attend(caller: int) -> None:
        try:
            _attend(group, caller, in_turn, torch.empty_like(like))
        except Exception as error:
            faults.append(error)

    threads = [threading.Thread(target=attend, args=[rank], daemon=True) for rank in callers]
    for thread in threads:
        thread.start()
    yield in_turn
    with group.waiting():
        while not faults and (busy := [thread for thread in threads if thread.is_alive()]):
            busy[0].join(0.1)
    if faults:
        raise faults[0]


def _call(group: ProcessGroup, ticket: range, values: Tensor) -> range:
    with group.waiting():
        _send(group, 0, ticket, values)
        return _receive(group, 0, values)


def _attend(group: ProcessGroup, caller: int, answer: Answer, values: Tensor) -> None:
    while True:
        ticket = answer(_receive(group, caller, values), values)
        _send(group, caller, ticket, values)
        if not ticket:
            return


def _send(group: ProcessGroup, to: int, ticket: range, values: Tensor) -> None:
    group.send(torch.tensor([ticket.start, ticket.stop]), to)
    if ticket:
        group.send(values, to)


def _receive(group: ProcessGroup, sender: int, values: Tensor) -> range:
    header = torch.empty(2, dtype=torch.int64)
    group.receive(header, sender)
    if ticket := range(*header.tolist()):
        group.receive(values, sender)
    return ticket
