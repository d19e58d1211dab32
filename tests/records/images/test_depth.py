"""Pictures of 16 bits a value, against the values that they were made from."""

import io
import struct
import zlib

import numpy as np
import pyarrow as pa
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps

from hpcc_dl.errors import DataError
from hpcc_dl.preprocessing.encoders.pictures import Picture
from hpcc_dl.records.problems import Problems

COLOUR = np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint16)
GREY = COLOUR[..., :1]
OPAQUE = np.full_like(GREY, 65_535)


def png(values, *more):
    height, width, channels = values.shape
    header = struct.pack(">IIBB3x", width, height, 16, (0, 4, 2, 6)[channels - 1])
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    parts = [b"IHDR" + header, *more, b"IDAT" + rows, b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(part) - 4) + part + struct.pack(">I", zlib.crc32(part))
        for part in parts
    )


def tiff(values, **settings):
    file = io.BytesIO()
    tifffile.imwrite(file, values.squeeze(), **settings)
    return file.getvalue()


@pytest.fixture
def seen(prepared):
    return lambda files, **given: prepared({"image": files}, **given).examples.inputs["array_0"]


@pytest.mark.parametrize("factor", [1, 16, 257], ids=["below 256", "12 bits", "16 bits"])
@pytest.mark.parametrize("values", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize(
    "saved",
    [png, tiff, lambda values: tiff(values, byteorder=">", compression="zlib")],
    ids=["PNG", "TIFF", "big-endian TIFF"],
)
def test_a_field_has_one_scale_that_suits_its_bits(seen, saved, values, factor):
    bright, dim = seen([saved(values * factor), saved(values // 4 * factor)])

    assert_array_equal(bright, values)
    assert_array_equal(dim, values // 4)


@pytest.mark.parametrize("values", [GREY, COLOUR], ids=["grey", "colour"])
def test_alpha_is_not_taken_for_brightness(seen, values):
    alpha = OPAQUE * (np.arange(50) > 9)[:, None]

    pixels = seen([png(np.dstack([values, alpha]))] * 2)[0]

    assert (pixels == np.where(alpha, values, 255)).all()


def test_colours_in_planes_are_read_or_refused(seen):
    def planes(values, compression):
        layout = {"photometric": "rgb", "planarconfig": "separate", "compression": compression}
        return [tiff(np.moveaxis(values, 2, 0), **layout)] * 2

    assert_array_equal(seen(planes(COLOUR * 257, "zlib"))[0], COLOUR)
    for files in (planes(COLOUR, "zlib"), planes(COLOUR * 257, None)):
        with pytest.raises(DataError, match=r"row 1: .* a plane for each colour"):
            seen(files)


def test_a_page_is_chosen(seen):
    file = tiff(np.stack([COLOUR * 257, COLOUR[::-1]]))

    assert_array_equal(seen([file] * 2, roles="image: image(page = 2)")[0], COLOUR[::-1])


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("values", [GREY, COLOUR], ids=["grey", "colour"])
def test_deep_pictures_are_turned_upright(seen, values, orientation):
    plain = Image.fromarray(values.squeeze().astype(np.uint8))
    (exif := plain.getexif())[0x0112] = orientation
    tagged = png(values, b"eXIf" + exif.tobytes().removeprefix(b"Exif\0\0"))
    files = [tagged, tiff(values, extratags=[(0x0112, "H", 1, orientation)])]

    for pixels in seen(files):
        assert_array_equal(pixels.squeeze(), ImageOps.exif_transpose(plain))


def test_a_hot_pixel_and_a_glaring_picture_leave_the_others_visible(seen):
    hot = GREY.copy()
    hot[0, 0] = 65_535

    pixels = seen([png(hot), png(OPAQUE)] + [png(GREY)] * 6)

    assert_array_equal(pixels[2], GREY // 4)
    assert pixels[0, 0, 0] == pixels[1].min() == 255


def test_values_that_lie_far_from_zero_keep_their_contrast(seen):
    pixels = seen([png(GREY + 29_000)] * 2)[0]

    assert np.ptp(pixels) > 120
    assert np.corrcoef(pixels.ravel(), GREY.ravel())[0, 1] > 0.999


def test_the_scale_is_stored_and_is_not_that_of_later_pictures(prepared, encoded):
    fitted = prepared({"image": [png(GREY * 16)] * 2})

    (pixels,) = encoded(fitted, {"image": [png(GREY), png(GREY * 64)]}).values()

    assert_array_equal(pixels, [GREY // 16, np.minimum(GREY * 4, 255)])


@pytest.mark.parametrize("values", [GREY, COLOUR], ids=["grey", "colour"])
def test_a_model_without_a_scale_keeps_the_top_bits(values):
    files = pa.array([png(values * 16)])

    pixels = Picture(list(values.shape)).encode(files, Problems(np.array([1])))

    assert_array_equal(pixels[0], values // 16)
