"""Decodes one image into its place in a batch: JPEGs with libjpeg-turbo, the rest with Pillow."""

import math
import re

import numpy as np
import simplejpeg
from PIL import Image

from hpcc_dl.records.columns import Array
from hpcc_dl.records.images import opening
from hpcc_dl.records.images.formats import check_size, format_of
from hpcc_dl.records.images.framing import Framing, Placing

_METADATA, _SCAN = 0xE1, 0xDA  # a JPEG's markers for EXIF or XMP, and for its pixels
# After these warnings Pillow would carry on, and make up the pixels that are lost.
_LOSES_PIXELS = re.compile("premature end|bad huffman|bad arithmetic|instead of RST", re.I)
# By EXIF orientation: the steps down and across, once rows and columns are swapped if need be.
_STEPS = {2: (1, -1), 3: (-1, -1), 4: (-1, 1), 6: (1, -1), 7: (-1, -1), 8: (-1, 1)}


def decode(file: memoryview, out: Array, framing: Framing, view: opening.View) -> None:
    """Fills `out`, which is [height, width, 1 or 3] bytes. Raises `BadImage`."""
    if format_of(file) == "JPEG" and view.page in (None, 1) and _decode_jpeg(file, out, framing):
        return
    with opening.opened(file) as stored:
        image = opening.as_seen(file, stored, "L" if out.shape[2] == 1 else "RGB", view)
    size = (image.height, image.width)
    _paste(_resampled(image, size, framing.place(size, out.shape[:2]), framing), out)


def _decode_jpeg(file: memoryview, out: Array, framing: Framing) -> bool:
    """False for one that is left to Pillow, which also knows CMYK and forgives more."""
    try:
        rows, columns, colours, _ = simplejpeg.decode_jpeg_header(file)
    except (ValueError, KeyError):
        return False
    size = height, width = int(rows), int(columns)
    check_size(height, width)
    if colours in ("CMYK", "YCCK"):
        return False
    turn = _orientation(file)
    frame = (out.shape[1], out.shape[0]) if turn >= 5 else (out.shape[0], out.shape[1])
    placing = framing.place(size, frame)
    excess = min(kept / wanted for kept, wanted in zip(*placing, strict=True))
    divisor = next((n for n in (8, 4, 2) if n <= excess), 1)
    is_exact = placing == (size, frame) and size == (frame[0] * divisor, frame[1] * divisor)
    is_direct = is_exact and turn == 1
    try:
        pixels = simplejpeg.decode_jpeg(
            file,
            "GRAY" if out.shape[2] == 1 else "RGB",
            min_height=math.ceil(height / divisor),
            min_width=math.ceil(width / divisor),
            buffer=out if is_direct else None,
        )
    except ValueError as error:
        if _LOSES_PIXELS.search(str(error)):
            raise opening.damaged("JPEG", error) from error
        return False
    if not is_exact:
        image = Image.fromarray(pixels[..., 0] if out.shape[2] == 1 else pixels)
        pixels = _resampled(image, size, placing, framing, divisor)
    if not is_direct:
        down, across = _STEPS.get(turn, (1, 1))
        _paste((pixels.swapaxes(0, 1) if turn >= 5 else pixels)[::down, ::across], out)
    return True


def _orientation(jpeg: memoryview) -> int:
    # Pillow holds the interpreter while it reads a header, so it is asked only about metadata.
    at = 2
    while at + 4 <= len(jpeg) and jpeg[at] == 0xFF and jpeg[at + 1] not in (_METADATA, 0xFF):
        if jpeg[at + 1] == _SCAN:
            return 1
        at += 2 + 256 * jpeg[at + 2] + jpeg[at + 3]
    with opening.opened(jpeg) as image:
        return opening.orientation(image)


def _resampled(
    image: Image.Image, full: tuple[int, int], placing: Placing, framing: Framing, divisor: int = 1
) -> Array:
    """`image` has been decoded at the size `full` over `divisor`."""
    (height, width), (kept_height, kept_width) = full, placing.kept
    edges = (width - kept_width, height - kept_height, width + kept_width, height + kept_height)
    left, top, right, bottom = (edge / 2 / divisor for edge in edges)
    resampling = Image.Resampling[framing.resampling.upper()]
    resized = image.resize(placing.size[::-1], resampling, (left, top, right, bottom))
    return np.asarray(resized).reshape(*placing.size, -1)


def _paste(pixels: Array, out: Array) -> None:
    height, width, _ = pixels.shape
    top, left = (out.shape[0] - height) // 2, (out.shape[1] - width) // 2
    if pixels.shape != out.shape:
        out[:] = 0
    out[top : top + height, left : left + width] = pixels
