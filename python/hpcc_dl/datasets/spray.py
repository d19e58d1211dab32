"""Moves a file to or from a cluster, by way of a drop zone on this machine."""

import os
import shutil
import tempfile
import uuid
from dataclasses import dataclass
from pathlib import Path

from hpcc_dl.datasets.dfuplus import Dfuplus
from hpcc_dl.errors import DeepLearningError


@dataclass(frozen=True)
class Sprayer:
    dfuplus: Dfuplus
    cluster: str
    drop_zone: Path

    def __post_init__(self) -> None:
        if not self.drop_zone.is_dir():
            raise DeepLearningError(
                f"There is no drop zone at {self.drop_zone}. "
                "Run this on the machine that has one, and name its folder with --drop-zone."
            )

    def spray(self, path: Path, name: str, **options: object) -> None:
        """Makes the content of `path` the logical file, in place of one that was made here."""
        prefix, origins = f"{path.name}.", self.dfuplus.origins(name)
        if origins is not None and not any(origin.startswith(prefix) for origin in origins):
            raise DeepLearningError(
                f'The logical file "{name}" is already there, and hpcc-dl did not spray it. '
                "Rename or delete it in ECL Watch, and spray again."
            )
        try:
            with tempfile.NamedTemporaryFile(dir=self.drop_zone, prefix=prefix) as staged:
                shutil.copyfile(path, staged.name)
                os.fchmod(staged.fileno(), 0o644)  # The platform runs as another user.
                self.dfuplus.run_job(
                    action="spray",
                    srcip=".",  # which dfuplus resolves here, as it does not a dstip
                    srcfile=staged.name,
                    dstname=name,
                    dstcluster=self.cluster,
                    overwrite=1,
                    **options,
                )
        except OSError as error:
            raise DeepLearningError(
                f"Could not copy {path} to the drop zone {self.drop_zone}: {error.strerror}."
            ) from error

    def despray(self, name: str) -> bytes:
        """The content of a logical file."""
        staged = self.drop_zone.absolute() / f"despray.{uuid.uuid4().hex}"
        try:
            here = self.dfuplus.own_address()
            self.dfuplus.run_job(action="despray", srcname=name, dstip=here, dstfile=staged)
            return staged.read_bytes()
        finally:
            staged.unlink(missing_ok=True)
