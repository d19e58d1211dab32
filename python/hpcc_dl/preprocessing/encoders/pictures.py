"""Encodes fields that hold image files. The decoders load only once there is one to read."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from hpcc_dl.errors import DataError
from hpcc_dl.preprocessing.encoders.base import Feed, Seen
from hpcc_dl.records import limits
from hpcc_dl.records.columns import Array, elements
from hpcc_dl.records.images.formats import NAMES, BadImage, format_of
from hpcc_dl.records.images.framing import Framing
from hpcc_dl.records.images.threads import for_each_row
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.selection import Role

_GLANCE = 100
_WHITE, _GREY = 255, 128
_LONGEST_SIDE = 128  # of the size that is chosen for a user who gives none
_ABSENT = (
    "expected an image, received none: it is missing, unreadable, or of more than "
    f"{limits.ROW_BYTES >> 20} MiB."
)


@dataclass(frozen=True)
class Picture:
    """Image files of any size and kind, as bytes of one shape."""

    shape: list[int]  # height, width, and 1 or 3 channels
    sizing: str = "resize"  # this and the next are a `Framing`
    resampling: str = "bilinear"
    page: int | None = None
    levels: list[int] | None = None  # `depth.Levels`, if training had pictures of 16 bits
    backdrop: int = _WHITE  # what shows through where a picture is transparent

    @classmethod
    def fit(cls, seen: Seen, role: Role) -> Self:
        usual = [] if len(role.shape) == 3 else _usual_shape(seen)
        shape = [*role.shape, *usual[len(role.shape) :]]
        return cls(shape, role.fit or "resize", "bilinear", role.page, *_tones(seen, role.page))

    @property
    def feed(self) -> Feed:
        return Feed("array", tuple(self.shape), "uint8", scale=1 / 255)

    def encode(self, column: pa.Array, problems: Problems) -> Array:
        from hpcc_dl.records.images.decoding import decode
        from hpcc_dl.records.images.opening import View

        files, framing = _files(column), Framing(self.sizing, self.resampling)
        view = View(self.page, self.levels, self.backdrop)
        batch = np.empty((len(files), *self.shape), np.uint8)
        faults: dict[int, str] = {}

        def fill(row: int) -> None:
            try:
                decode(files[row], batch[row], framing, view)
            except BadImage as error:
                batch[row], faults[row] = 0, str(error) if column[row].is_valid else _ABSENT

        for_each_row(fill, len(files))
        problems.flag(np.isin(np.arange(len(files)), list(faults)), faults.__getitem__)
        return batch


def holds_images(seen: Seen) -> bool:
    """Goes by how most of a few rows start, since any of them may be a bad one."""
    known = [format_of(file) is not None for file in _glance(seen) if file]
    return bool(known) and 2 * sum(known) >= len(known)


def _usual_shape(seen: Seen) -> list[int]:
    """The median size of a few images, made small. It is grey only if they all are."""
    from hpcc_dl.records.images import opening

    found = []
    for file in _glance(seen):
        with suppress(BadImage), opening.opened(file) as image:
            found.append((*opening.upright_size(image), 1 if opening.is_grey(image) else 3))
    if not found:
        raise DataError(
            f'Field "{seen.field.name}": expected images ({NAMES}) of at most '
            f"{limits.IMAGE_PIXELS:,} pixels, received none that can be read."
        )
    size = np.median(found, axis=0)[:2]
    size = (size * min(1, _LONGEST_SIDE / size.max())).round().clip(1)
    return [*map(int, size), max(channels for _, _, channels in found)]


def _tones(seen: Seen, page: int | None) -> tuple[list[int] | None, int]:
    """The levels and the backdrop with which a few images can all be seen."""
    from hpcc_dl.records.images import depth, opening

    extents, has_deep, backdrop = [], False, _WHITE
    for file in _glance(seen):
        with suppress(BadImage), opening.opened(file) as image:
            opening.turn_to(image, page)
            if depth.is_deep(file, image):
                has_deep = True  # even if it is a bad row, which only a scale will show
                extents.append(depth.extent(depth.values(file, image)))
            elif opening.vanishes_on_white(image):
                backdrop = _GREY
    return depth.levels_for(extents) if has_deep else None, backdrop


def _glance(seen: Seen) -> list[memoryview]:
    return _files(seen.rows(seen.chosen(_GLANCE)))


def _files(column: pa.Array) -> list[memoryview]:
    """Each row's bytes, where they lie."""
    content, lengths = elements(column)
    view, ends = content.to_numpy().data, np.cumsum(lengths).tolist()
    return [view[start:end] for start, end in zip([0, *ends], ends, strict=False)]
