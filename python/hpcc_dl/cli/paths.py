"""Checks the files that a command names, and reads the small ones, before any long work."""

import argparse
import io
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hpcc_dl.errors import DataError, OptionError

_MOST_TEXT_BYTES = 64 * 2**20


def training_inputs(arguments: argparse.Namespace) -> list[Path | None]:
    return [arguments.file, arguments.validation, arguments.network, arguments.custom]


def read_text(path: Path) -> str:
    """A network's JSON or Python. --encoding describes the rows, so it does not apply."""
    with path.open("rb") as file:
        content = file.read(_MOST_TEXT_BYTES + 1)
    if len(content) > _MOST_TEXT_BYTES:
        raise OptionError(f"{path}: expected at most {_MOST_TEXT_BYTES >> 20} MiB, received more.")
    try:
        return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise OptionError(
            f"{path}, line {line:,}: expected UTF-8 text, received other bytes. Save it as UTF-8."
        ) from None


@contextmanager
def rereadable(path: Path) -> Iterator[Path]:
    """The file itself, or a copy of what comes through a pipe."""
    if not path.is_fifo():
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="hpcc-dl-") as scratch:
        with path.open("rb") as pipe, (copy := Path(scratch, path.name)).open("wb") as file:
            shutil.copyfileobj(pipe, file)
        try:
            yield copy
        except DataError as error:
            raise DataError(str(error).replace(str(copy), str(path))) from error


def check_writable(out: Path, inputs: list[Path | None]) -> None:
    """Finds out before training, and not after it."""
    is_open = out.parent.is_dir() and os.access(out.parent, os.W_OK)
    if not is_open or (out.exists() and not out.is_file()):
        raise OptionError(
            f"--out: expected a file in a folder that can be written, received {out}."
        )
    if out.exists() and any(path and path.exists() and path.samefile(out) for path in inputs):
        raise OptionError(f"--out: {out} is also an input, which the model would replace.")
