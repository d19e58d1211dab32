"""Keeps sprayable files in a folder, making those that are missing."""

import os
from pathlib import Path

from hpcc_dl.datasets.catalog import DataSet
from hpcc_dl.disk import write_whole
from hpcc_dl.errors import DataError

_PACKAGE = Path(__file__).resolve().parent
# The project's datasets/ folder: where a wheel puts it, and where a checkout has it.
_SHIPPED_FOLDERS = (_PACKAGE / "shipped", _PACKAGE.parents[2] / "datasets")


def get(data_set: DataSet, origin: Path | None = None, folder: Path | None = None) -> list[Path]:
    """Returns the paths of `data_set.files` in `folder`, by default the user's cache.

    They are made from the copy that ships with the project, else from the publisher's files
    under `origin`, else from a download.
    """
    paths = [(folder or _cache_folder()) / file.name for file in data_set.files]
    if all(map(os.path.isfile, paths)):
        return paths
    origin = _shipped_copy(data_set) or origin
    contents = [source.find(origin) if origin else source.download() for source in data_set.sources]
    for path, content in zip(paths, data_set.convert(*contents), strict=True):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(path, content)
        except OSError as error:
            raise DataError(
                f"Could not write {path}: {error.strerror}. Name another folder with --to FOLDER."
            ) from error
    return paths


def _cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "hpcc-dl", "datasets")


def _shipped_copy(data_set: DataSet) -> Path | None:
    return next(filter(Path.is_dir, (folder / data_set.name for folder in _SHIPPED_FOLDERS)), None)
