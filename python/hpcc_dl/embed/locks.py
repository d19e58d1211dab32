"""Lets model.save wait for a name, by reading Dali's list of locks.

A superfile transaction that finds a file in use sleeps for 30 to 90 seconds, in silence, and tries
again for ever. So a save ends its transaction only once nothing else has its files open.

Each wait gives why it failed, or ''. The plugin would add a C++ backtrace to an exception.
"""

import re
import time
from typing import Iterator, List, NamedTuple, Sequence, Set, Tuple

from hpcc_dl.embed import dali, served

_PATIENCE_SECONDS = 15.0
# The columns are the process, session, connection, mode, time, age and path.
_LINE = re.compile(r"^(\S+) *\|\w+ *\|(\w+) *\|[^|]*\|[^|]*\|(-?\d+) *\|(.*)$", re.MULTILINE)


class _Lock(NamedTuple):
    age: int  # which comes first, so that an older lock is the greater
    connection: str
    process: str  # its address
    path: str

    @property
    def file(self) -> str:
        is_file = re.match(r'/?Files/.*File\[@name="[^"]*"\]/?$', self.path)
        parts = re.findall(r'\[@name="([^"]*)"\]', self.path) if is_file else []
        return re.sub(r"^\.::", "", "::".join(parts))  # the scope of a name that has none

    @property
    def workunit(self) -> str:
        found = re.match(r"/?WorkUnits/(W[\w-]+)/?$", self.path)
        return found[1] if found else ""


def await_turn(server: str, workunit: str, queue: str, file: str) -> str:
    """Each save holds the superfile `queue` open, and waits for those that opened it earlier."""
    place, ahead = "", []
    for locks, own in _watched(server, workunit):
        queued = sorted(lock for lock in locks if lock.file == queue)  # the latest first
        place = place or next((lock.connection for lock in queued if lock.process in own), "")
        ours = [lock for lock in queued if lock.connection == place]
        ahead = [lock for lock in queued if ours and lock > ours[0]]
        if not ahead:
            break
    return _refusal(server, queue.rpartition("::")[0], ahead, locks, file) if ahead else ""


def await_readers(server: str, workunit: str, names: Sequence[str], file: str) -> str:
    """Waits until only this workunit's transaction has these files open."""
    others: List[_Lock] = []
    for locks, own in _watched(server, workunit):
        others = []
        for name in filter(None, names):
            held = [lock for lock in locks if lock.file == name]
            ours = next((lock for lock in held if lock.process in own), None)
            others += [lock for lock in held if lock is not ours]
        if not others and served.is_between_looks():
            break
    return _refusal(server, others[0].file, others, locks, file) if others else ""


def _watched(server: str, workunit: str) -> Iterator[Tuple[List[_Lock], Set[str]]]:
    """Dali's locks, and the workunit's own processes. It gives nothing where Dali does not tell."""
    deadline, has_told = time.monotonic() + _PATIENCE_SECONDS, False
    while time.monotonic() < deadline:
        lines = _LINE.findall(dali.ask(server, "dalilocks"))
        locks = [_Lock(int(age), number, process, path) for process, number, age, path in lines]
        own = {lock.process for lock in locks if lock.workunit == workunit}
        if own:
            has_told = True
            yield locks, own
        elif not has_told:
            return
        time.sleep(0.05)


def _refusal(server: str, name: str, held: List[_Lock], locks: List[_Lock], file: str) -> str:
    def holder(process: str) -> str:
        workunits = sorted({lock.workunit for lock in locks if lock.process == process} - {""})
        if workunits:
            return f"workunit {' or '.join(workunits)}"
        node, _, port = process.rpartition(":")
        path = f'/Status/Servers/Server[@node="{node}"][@mpport="{port}"]/@name'
        role = re.search(r"is: '(.+)'", dali.ask(server, "get", path))
        return f"the {role[1] if role else 'process'} at {process}"

    holders = ", and ".join(sorted({holder(lock.process) for lock in held}))
    return (
        f'model.save waited {_PATIENCE_SECONDS:g} s for "~{name}", which is held by {holders}. '
        f'Nothing was replaced. The new model is kept as "~{file}", for model.load.'
    )
