"""The folder in which one node keeps a run's checkpoints."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from hpcc_dl.disk import write_whole
from hpcc_dl.errors import OptionError, TrainingError
from hpcc_dl.training import checkpoints

_KEPT = 2


@dataclass(frozen=True)
class CheckpointFolder:
    path: Path

    @classmethod
    def named(cls, name: str) -> "CheckpointFolder":
        site = os.environ.get("HPCC_DL_CHECKPOINTS")
        return cls(
            (Path(site) if site else Path.home() / ".local/state/hpcc-dl/checkpoints") / name
        )

    def newest(self) -> tuple[int, list[Path]]:
        """The step of the latest that is whole, or 0, and any later ones that are damaged."""
        damaged: list[Path] = []
        for path in reversed(self._files()):
            if checkpoints.is_whole(path.read_bytes()):
                return int(path.stem), damaged
            damaged.append(path)
        return 0, damaged

    def read(self, step: int) -> bytes:
        return self._path(step).read_bytes()

    def write(self, step: int, content: bytes) -> None:
        """Older ones go only once this one is safely there."""
        with self._writable():
            write_whole(self._path(step), content)
            older = [path for path in self._files() if int(path.stem) <= step]
            drafts = self.path.glob(".*.checkpoint.*")  # that a killed run was writing
            for path in [*older[:-_KEPT], *drafts]:
                path.unlink(missing_ok=True)

    def put(self, name: str, content: bytes) -> None:
        with self._writable():
            write_whole(self.path / name, content)

    @contextmanager
    def reserved(self) -> Iterator[None]:
        """Keeps out a second run of the same name."""
        with self._writable():
            lock = (self.path / "lock").open("w")
        with lock:
            try:
                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                raise OptionError(
                    f'checkpoint: another run is using "{self.path.name}". Choose another name.'
                ) from None
            yield

    @contextmanager
    def _writable(self) -> Iterator[None]:
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            yield
        except OSError as error:
            raise TrainingError(
                f"Cannot write a checkpoint in {self.path} on {os.uname().nodename}: "
                f"{error.strerror}. HPCC_DL_CHECKPOINTS names another folder."
            ) from error

    def _files(self) -> list[Path]:
        return sorted(self.path.glob("[0-9]" * 12 + ".checkpoint"))

    def _path(self, step: int) -> Path:
        return self.path / f"{step:012}.checkpoint"
