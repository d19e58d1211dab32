"""The trials of a search, which all its workers post to and read."""

import dataclasses
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from hpcc_dl.communicator import Communicator
from hpcc_dl.errors import OptionError, check_format
from hpcc_dl.training.checkpoints import Identity
from hpcc_dl.training.checkpoints.folder import CheckpointFolder
from hpcc_dl.tuning.space import Point

FORMAT = 2
_FILE = "search.json"


@dataclass(frozen=True)
class Trial:
    number: int  # from 1
    point: Point
    state: str  # finished, stopped or failed
    costs: list[float]  # by epoch: the monitored metric, negated where more is better
    seconds: float
    worker: int
    reason: str = ""
    has_bins: bool = False  # which decides what an empty network stands for


class TrialStore:
    def __init__(self, store: Any, earlier: Sequence[Trial], trials: int) -> None:
        """`store` is one of torch.distributed's, whose annotations lack `append`."""
        self._store, self._earlier, self.count = store, list(earlier), trials
        self._pending = sorted(set(range(1, trials + 1)) - {trial.number for trial in earlier})
        store.append("trials", "\n")

    def claims(self, comm: Communicator) -> Iterator[int]:
        """The numbers of trials that no other worker will run. Each worker starts on its own."""
        turn = comm.rank
        while turn < len(self._pending):
            yield self._pending[turn]
            turn = comm.size - 1 + self._store.add("claimed", 1)

    def post(self, trial: Trial) -> None:
        self._store.append("trials", json.dumps(dataclasses.asdict(trial)) + "\n")

    def trials(self) -> list[Trial]:
        lines = filter(None, self._store.get("trials").decode().split("\n"))
        return [*self._earlier, *(Trial(**json.loads(line)) for line in lines)]


@dataclass(frozen=True)
class TrialLog:
    """The ended trials, as each node keeps them for a search to resume from."""

    folder: CheckpointFolder
    identity: Identity

    def write(self, trials: Sequence[Trial]) -> None:
        found = {"format": FORMAT, "identity": dataclasses.asdict(self.identity)}
        text = json.dumps(found | {"trials": list(map(dataclasses.asdict, trials))})
        self.folder.put(_FILE, text.encode())

    def read(self) -> list[dict[str, Any]]:
        if not (path := self.folder.path / _FILE).exists():
            return []
        try:
            found = json.loads(path.read_bytes())
        except ValueError:
            raise OptionError(f"checkpoint: {path} is damaged. Choose another name.") from None
        check_format("The search's log", found["format"], FORMAT, OptionError)
        self.identity.check(Identity(**found["identity"]), self.folder.path.name)
        return list(found["trials"])
