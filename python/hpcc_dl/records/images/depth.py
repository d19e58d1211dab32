"""Brings pictures of 16 bits a value to 8, on one scale for a whole field."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from hpcc_dl.records.columns import Array
from hpcc_dl.records.images.formats import BadImage

Levels = Sequence[int]  # the stored value that is black, and the first that is beyond white

_PNG_DEPTH, _TIFF_DEPTH = 24, 258  # a byte of the header, and a tag
_TIFF_LAYOUT, _IN_PLANES = 284, 2
_HOT_SHARE = 0.001  # of a picture's values, which may be a sensor's faults
_BRIGHT_SHARE = 0.02  # of the pictures, which may be unlike the rest
_HEADROOM = 4  # how far beyond the others those may raise white


def is_deep(file: memoryview, image: Image.Image) -> bool:
    if image.mode not in ("RGB", "RGBA"):
        return image.mode.startswith("I;16")
    if image.format == "PNG":
        return file[_PNG_DEPTH] == 16
    return image.format == "TIFF" and stored_bits(image) == 16


def stored_bits(image: Image.Image) -> int:
    return int(np.ravel(getattr(image, "tag_v2", {}).get(_TIFF_DEPTH, 16))[0])


def values(file: memoryview, image: Image.Image) -> Array:
    """Those of a deep image, without any alpha."""
    image.load()  # which finds any damage
    if image.mode.startswith("I;16"):
        return np.asarray(image)
    if getattr(image, "tag_v2", {}).get(_TIFF_LAYOUT) == _IN_PLANES:
        return _from_planes(image)
    import cv2  # as Pillow keeps only the top 8 bits of a colour

    page = image.tell()
    _, (stored,) = cv2.imdecodemulti(np.asarray(file), cv2.IMREAD_UNCHANGED, None, (page, page + 1))
    return np.asarray(stored[..., 2::-1] if stored.ndim == 3 else np.dstack([stored] * 3))


def extent(deep: Array) -> tuple[int, int, int]:
    """The least value, the greatest but for a few, and the greatest."""
    return int(deep.min()), int(np.quantile(deep, 1 - _HOT_SHARE, method="lower")), int(deep.max())


def levels_for(extents: Sequence[tuple[int, int, int]]) -> list[int]:
    """From 0 over as many bits as the pictures use, unless they all lie far from 0."""
    least, usual, most = np.transpose(extents or [(0, 0, 2**16 - 1)])
    bright = np.quantile(usual, 1 - _BRIGHT_SHARE, method="lower")
    low, high = int(least.min()), int(min(most.max(), _HEADROOM * bright or most.max()))
    if low > 0.75 * high:  # as in thermal pictures; the margins are for those that come later
        return [low - (high - low) // 2, high + 1 + (high - low) // 2]
    return [0, 2 ** high.bit_length()]


def narrowed(deep: Array, levels: Levels) -> Array:
    black, beyond = levels
    return ((deep.astype(np.int32) - black) * 256 // (beyond - black)).clip(0, 255).astype(np.uint8)


def _from_planes(image: Image.Image) -> Array:
    """OpenCV misreads these. Pillow gives their top bits, and only if they are compressed."""
    top = np.asarray(image)[..., :3].astype(np.uint16)
    if image.info.get("compression") == "raw" or not top.any():
        raise BadImage(
            "expected each pixel's 16-bit colours side by side, received a plane for each colour. "
            "Save the TIFF with contiguous samples, or as a PNG."
        )
    return top << 8
