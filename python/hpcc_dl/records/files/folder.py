"""Reads a folder of pictures, with a subfolder for each class, as a BLOB spray would lay it out."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from hpcc_dl.errors import DataError
from hpcc_dl.records import limits
from hpcc_dl.records.files.limits import BATCH_BYTES, check_names
from hpcc_dl.records.images.formats import SIGNATURE_BYTES, format_of
from hpcc_dl.records.selection import FILE_NAME

# Few, since a small file may stand for many pixels.
_BATCH_FILES = 256
_SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx")
_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".gif", ".bmp", ".webp")


def holds_pictures(path: Path) -> bool:
    """True for a folder, and for a single picture."""
    return path.is_dir() or (path.is_file() and path.suffix.lower() in _SUFFIXES)


def read_pictures(
    path: Path, label: str = "label", image: str = "image", needs_labels: bool = True
) -> Iterator[pa.RecordBatch]:
    """Yields each file's name, top subfolder and bytes, in the order of their names.

    Whether the bytes are a picture is for their encoder to say. `label` and `image` name columns.
    """
    names = [FILE_NAME, label, image]
    check_names(names)
    schema = pa.schema(zip(names, [pa.string(), pa.string(), pa.binary()], strict=True))
    entries, rows, size = _entries(path, needs_labels), [], 0
    for number, (name, file) in enumerate(entries, 1):
        content = _content(file)
        rows.append((name, name.partition("/")[0] if "/" in name else None, content))
        size += len(content or b"")
        if len(rows) == _BATCH_FILES or size >= BATCH_BYTES or number == len(entries):
            yield pa.record_batch(list(zip(*rows, strict=True)), schema)
            rows, size = [], 0


def _entries(top: Path, needs_labels: bool) -> list[tuple[str, str]]:
    """Each file's name from the top folder down, and its path."""
    try:
        found = list(_walk(top, "", ())) if top.is_dir() else [(_text(top.name), str(top))]
    except OSError as error:
        raise DataError(f"{error.filename}: {error.strerror}.") from error
    # Beside the classes may lie a licence, or a list.
    entries = [(name, path) for name, path in found if "/" in name or _is_picture(Path(path))]
    for name, _ in entries:
        if needs_labels and "/" not in name:
            raise DataError(
                f'{top}: expected each picture in a subfolder that names its class, but "{name}" '
                "is in none."
            )
    if not entries:
        raise DataError(
            f"{top}: expected a file, or a folder of pictures with a subfolder for each class, "
            "received a folder without pictures."
        )
    return entries


def _walk(folder: Path, prefix: str, above: tuple[Path, ...]) -> Iterator[tuple[str, str]]:
    if (real := folder.resolve()) in above:  # a link to a folder that holds it
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith(".") or entry.name.lower() in _SYSTEM_FILES:
            continue
        name = prefix + _text(entry.name)
        if entry.is_dir():
            yield from _walk(Path(entry), f"{name}/", (*above, real))
        elif entry.is_file() or not Path(entry).exists():  # a broken link is a bad row
            yield name, entry.path


def _text(name: str) -> str:
    return os.fsencode(name).decode("utf-8", "backslashreplace")


def _is_picture(path: Path) -> bool:
    """One that lacks its suffix still counts, as it does in a subfolder, or a row would be lost."""
    if path.suffix.lower() in _SUFFIXES:
        return True
    with suppress(OSError), path.open("rb") as file:
        return format_of(file.read(SIGNATURE_BYTES)) is not None
    return False


def _content(path: str) -> bytes | None:
    """None makes a bad row, which the user may choose to skip."""
    with suppress(OSError), open(path, "rb", buffering=0) as file:  # noqa: PTH123 (it is quicker)
        if os.fstat(file.fileno()).st_size <= limits.ROW_BYTES:
            return file.readall()
    return None
