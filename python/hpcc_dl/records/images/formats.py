"""The image formats that are read. Telling one needs no decoder, so other data never loads one."""

import re

from hpcc_dl.errors import DataError
from hpcc_dl.records import limits

# By Pillow's names. It knows more, some of which it would hand to other programs.
_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "GIF": rb"GIF8[79]a",
    "BMP": rb"BM.{12}[\x0c-\x7c]\0\0\0",
    "WEBP": rb"RIFF.{4}WEBP",
}
_ANY = re.compile(
    b"|".join(b"(?P<%b>%b)" % (name.encode(), start) for name, start in _SIGNATURES.items()),
    re.DOTALL,
)
SIGNATURE_BYTES = 18
NAMES = "JPEG, PNG, TIFF, GIF, BMP or WebP"


class BadImage(DataError):
    """What is wrong with one file. Whoever knows its field and row reports it."""


def format_of(file: bytes | memoryview) -> str | None:
    found = _ANY.match(file)
    return found.lastgroup if found else None


def check_size(height: int, width: int) -> None:
    if height * width > limits.IMAGE_PIXELS:
        raise BadImage(
            f"expected at most {limits.IMAGE_PIXELS:,} pixels, received {height:,} by {width:,}."
        )
