"""A publisher's file, whose content is handed over only when its checksum matches."""

import hashlib
import lzma
import tarfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path

from hpcc_dl.datasets.download import download
from hpcc_dl.errors import DataError

_DAMAGE = (OSError, EOFError, UnicodeError, lzma.LZMAError, tarfile.TarError, zlib.error)


@dataclass(frozen=True)
class Source:
    """The checksum is that of what `unpack` returns, because compressed copies differ."""

    url: str
    sha256: str
    unpack: Callable[[bytes], bytes] = bytes
    other_names: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    def download(self) -> bytes:
        """Returns the content of the publisher's copy."""
        try:
            return self._content(download(self.url))
        except (OSError, HTTPException, DataError) as error:
            raise DataError(
                f"Could not download {self.url}: {error}.\n"
                "Get the data set's files another way, and name their folder with --from FOLDER."
            ) from error

    def find(self, folder: Path) -> bytes:
        """Returns the content of the first sound copy in `folder` or below it."""
        rejected = []
        for name in (self.name, *self.other_names):
            # A bad copy does not end the search: MNIST and Fashion-MNIST share their file names.
            for path in folder.rglob(name):
                try:
                    return self._content(path.read_bytes())
                except (OSError, DataError) as error:
                    rejected.append(f"Rejected {path}: {error}.\n")
        raise DataError(
            f'Found no usable "{self.name}" in {folder} or its subfolders.\n'
            f"{''.join(rejected)}The publisher's copy is at {self.url}"
        )

    def _content(self, file: bytes) -> bytes:
        try:
            content = self.unpack(file)
        except _DAMAGE as error:
            raise DataError(f"the file is damaged ({error})") from error
        sha256 = hashlib.sha256(content).hexdigest()
        if sha256 != self.sha256:
            raise DataError(f"expected content with SHA-256 {self.sha256}, received {sha256}")
        return content
