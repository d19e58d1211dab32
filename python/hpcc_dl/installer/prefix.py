"""The runtime's folder: a virtual environment for each release, and a link to the one in use."""

import fcntl
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from hpcc_dl import __version__
from hpcc_dl.disk import write_whole
from hpcc_dl.errors import DeepLearningError

FORMAT = 1
_RECEIPT = "receipt.json"


@dataclass(frozen=True)
class Receipt:
    """What a release was made from. Only one that has been proven has a receipt."""

    python: str
    build: str
    pins: str  # a digest of the requirements
    sources: str  # and of the checkout
    link: str  # the file by which the platform's Python finds it
    torch: str  # this and those below are choices, which an upgrade keeps
    extras: list[str]
    site: str | None

    def has_packages_of(self, other: "Receipt") -> bool:
        return (self.python, self.build, self.pins) == (other.python, other.build, other.pins)


@dataclass(frozen=True)
class Prefix:
    folder: Path

    @property
    def current(self) -> Path | None:
        link = self.folder / "bin"
        release = self.folder / link.readlink().parent if link.is_symlink() else self.folder
        return release if release.parent == self.releases else None

    @property
    def releases(self) -> Path:
        return self.folder / "hpcc-dl-releases"

    @property
    def python(self) -> Path:
        """Where scripts/install downloads one, on a node that has none new enough."""
        return self.folder / "hpcc-dl-python"

    def receipt(self) -> Receipt | None:
        if not self.current:
            return None
        with suppress(FileNotFoundError, ValueError, TypeError, KeyError):  # it will be rebuilt
            fields = json.loads((self.current / _RECEIPT).read_text())
            if (found := fields.pop("format")) != FORMAT:
                raise DeepLearningError(
                    f"{self.current / _RECEIPT}: expected format {FORMAT}, found {found}. "
                    "Uninstall it with the scripts/install that made it."
                )
            return Receipt(**fields)
        return None

    @contextmanager
    def locked(self) -> Iterator[None]:
        if os.path.lexists(self.folder / "bin") and not self.current:
            raise DeepLearningError(
                f"{self.folder} has a bin that this script did not make. Choose another --prefix."
            )
        is_disposable = self.current or self.python.exists() or not self.folder.exists()
        self.releases.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self.releases, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            raise DeepLearningError(f"Another installer is at work in {self.folder}.") from None
        try:
            for release in self.releases.iterdir():  # left by an installer that was killed
                if release != self.current and not (release / _RECEIPT).exists():
                    shutil.rmtree(release)
            yield
        finally:
            with suppress(OSError):  # they are not empty
                self.releases.rmdir()
                if is_disposable:
                    self.folder.rmdir()
            os.close(descriptor)

    @contextmanager
    def draft(self, receipt: Receipt) -> Iterator[Path]:
        """A new release's folder, which is removed unless the block succeeds."""
        release = Path(tempfile.mkdtemp(prefix=f"{__version__}-", dir=self.releases))
        try:
            release.chmod(0o755)
            yield release
            self.record(release, receipt)
        except BaseException:
            shutil.rmtree(release)
            raise

    def record(self, release: Path, receipt: Receipt) -> None:
        write_whole(release / _RECEIPT, json.dumps({"format": FORMAT, **asdict(receipt)}).encode())

    def switch_to(self, release: Path) -> None:
        (draft := self.folder / ".bin").unlink(missing_ok=True)
        draft.symlink_to(release.relative_to(self.folder) / "bin")
        draft.replace(self.folder / "bin")

    def keep_only(self, *kept: Path | None) -> None:
        if self.current not in kept:
            (self.folder / "bin").unlink(missing_ok=True)
        for release in set(self.releases.iterdir()) - set(kept):
            shutil.rmtree(release)
