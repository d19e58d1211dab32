"""Reads any image with Pillow, as a viewer would show it: upright, in 8-bit grey or colour."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageMode, ImageOps, UnidentifiedImageError

from hpcc_dl.records import limits
from hpcc_dl.records.images import depth
from hpcc_dl.records.images.formats import NAMES, BadImage, check_size, format_of

_TAGS = ExifTags.Base
_IS_THUMBNAIL = 1  # a bit of a TIFF page's NewSubfileType
_WHITE_IS_ZERO = 0  # a TIFF's PhotometricInterpretation
_NEARLY_WHITE = 224


class View(NamedTuple):
    """How a field's files are looked at."""

    page: int | None
    levels: depth.Levels | None  # without them, deep values keep their top 8 bits
    backdrop: int  # the grey that shows through what is transparent


@contextmanager
def opened(file: memoryview) -> Iterator[Image.Image]:
    """Reads only the header. A fault of the file, then or later, becomes `BadImage`."""
    if not (kind := format_of(file)):
        came = f"{len(file):,} bytes that start {bytes(file[:12])!r}" if file else "no bytes"
        raise BadImage(f"expected an image ({NAMES}), received {came}.")
    try:
        with Image.open(io.BytesIO(file), formats=[kind]) as image:
            check_size(image.height, image.width)
            yield image
    except (BadImage, MemoryError):
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise BadImage(f"expected at most {limits.IMAGE_PIXELS:,} pixels. {error}") from error
    except UnidentifiedImageError as error:
        raise damaged(kind, "its header cannot be read") from error
    except Exception as error:  # on a damaged file, Pillow's readers raise almost anything
        raise damaged(kind, error) from error


def damaged(kind: str, reason: object) -> BadImage:
    return BadImage(f"expected a whole {kind}, received one cut short or damaged ({reason}).")


def orientation(image: Image.Image) -> int:
    """EXIF's code for how the stored pixels must be turned. From 5 to 8, rows become columns."""
    code = image.getexif().get(_TAGS.Orientation)
    return code if isinstance(code, int) and 1 <= code <= 8 else 1


def upright_size(image: Image.Image) -> tuple[int, int]:
    """Height and width."""
    is_turned = image.format != "TIFF" and orientation(image) >= 5  # Pillow turns a TIFF itself
    return (image.width, image.height) if is_turned else (image.height, image.width)


def is_grey(image: Image.Image) -> bool:
    if image.mode != "P":
        return ImageMode.getmode(image.mode).basemode == "L"
    return not np.ptp(np.reshape(image.getpalette() or [], (-1, 3)), axis=1).any()


def vanishes_on_white(image: Image.Image) -> bool:
    """Whether it is drawn in white on nothing, as many icons are."""
    if not image.has_transparency_data:
        return False
    pixels = np.asarray(image.convert("RGBA"))
    drawn = pixels[pixels[..., 3] > 0]
    return bool(len(drawn) and np.ptp(pixels[..., 3]) and drawn[:, :3].min() >= _NEARLY_WHITE)


def as_seen(file: memoryview, image: Image.Image, mode: str, view: View) -> Image.Image:
    """Decodes to the mode L or RGB."""
    page, levels, backdrop = view
    turn_to(image, page)
    if depth.is_deep(file, image) and (levels or image.mode.startswith("I")):
        image = _narrowed(file, image, levels or (0, 2 ** depth.stored_bits(image)), backdrop)
    elif image.mode.startswith(("I", "F")):
        raise BadImage(
            "expected unsigned pixels of up to 16 bits, received signed, wider or floating ones. "
            "Store the bare values, and give them a role such as float32[64, 64]."
        )
    image.load()
    ImageOps.exif_transpose(image, in_place=True)
    if image.has_transparency_data:
        behind = Image.new("RGBA", image.size, (backdrop,) * 3)
        image = Image.alpha_composite(behind, image.convert("RGBA"))
    return image.convert(mode)


def turn_to(image: Image.Image, page: int | None) -> None:
    frames = _pages(image)
    if page is None and len(frames) > 1:
        raise BadImage(
            f"expected one page, received {len(frames):,}. Split the file, or choose a page with "
            "the role image(page = 1)."
        )
    if page and page > len(frames):
        raise BadImage(f"expected a page {page:,}, received only {len(frames):,}.")
    image.seek(frames[(page or 1) - 1])
    check_size(image.height, image.width)


def _pages(image: Image.Image) -> list[int]:
    if image.format == "MPO":  # a camera's JPEG, followed by previews and depth maps
        return [0]
    frames = list(range(getattr(image, "n_frames", 1)))
    if image.format != "TIFF" or len(frames) == 1:
        return frames

    def is_page(frame: int) -> bool:
        image.seek(frame)
        return not _tiff_tag(image, _TAGS.NewSubfileType, 0) & _IS_THUMBNAIL

    return list(filter(is_page, frames)) or frames


def _narrowed(
    file: memoryview, image: Image.Image, levels: depth.Levels, backdrop: int
) -> Image.Image:
    """In 8 bits. Pillow's own conversion of grey would clip at 255."""
    deep = depth.values(file, image)
    pixels = depth.narrowed(deep, levels)
    if _tiff_tag(image, _TAGS.PhotometricInterpretation, 1) == _WHITE_IS_ZERO:
        pixels = ~pixels
    if "transparency" in image.info:
        pixels[(np.atleast_3d(deep) == image.info["transparency"]).all(axis=2)] = backdrop
    narrow = Image.fromarray(pixels)
    if image.mode == "RGBA":
        narrow.putalpha(image.getchannel("A"))
    narrow.getexif()[_TAGS.Orientation] = orientation(image)
    return narrow


def _tiff_tag(image: Image.Image, tag: int, default: int) -> int:
    return int(np.ravel(getattr(image, "tag_v2", {}).get(tag, default))[0])
