"""Decoded pixels against Pillow's, and against the pixels that a file was made from."""

import io
import struct
import zlib

import numpy as np
import pyarrow as pa
import pytest
import simplejpeg
import skimage.data
import tifffile
from PIL import Image, ImageOps

from hpcc_dl.errors import DataError, OptionError
from hpcc_dl.jobs.describe import describe
from hpcc_dl.preprocessing.encoders.pictures import Picture
from hpcc_dl.records.problems import Problems
from making import records
from picture_files import photograph, saved

PHOTO = photograph()
GREY = np.asarray(PHOTO.convert("L"))
JPEG, PNG = saved(PHOTO, "JPEG"), saved(PHOTO)
BILINEAR = Image.Resampling.BILINEAR


def decoded(file, shape=(48, 64, 3), **settings):
    problems = Problems(np.array([1]), name="image")
    return Picture(list(shape), **settings).encode(pa.array([file], pa.binary()), problems)[0]


def pillows(file):
    return ImageOps.exif_transpose(Image.open(io.BytesIO(file)))


def gap(ours, theirs):
    return np.abs(ours.astype(int) - np.asarray(theirs).reshape(ours.shape))


def tiff(pixels, **settings):
    file = io.BytesIO()
    tifffile.imwrite(file, pixels, **settings)
    return file.getvalue()


def turned(image, kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return saved(image, kind, exif=exif)


KINDS = {
    "JPEG": JPEG,
    "JPEG 4:4:4": saved(PHOTO, "JPEG", subsampling=0),
    "progressive JPEG": saved(PHOTO, "JPEG", progressive=True),
    "grey JPEG": saved(PHOTO.convert("L"), "JPEG"),
    "CMYK JPEG": saved(PHOTO.convert("CMYK"), "JPEG"),
    "JPEG with padding after it": JPEG + bytes(100),
    "JPEG with stray bytes between segments": JPEG[:20] + b"\0\0" + JPEG[20:],
    "a camera's JPEG with a preview": saved(
        PHOTO, "MPO", save_all=True, append_images=[PHOTO.reduce(2).convert("CMYK")]
    ),
    "PNG": PNG,
    "grey PNG": saved(PHOTO.convert("L")),
    "palette PNG": saved(PHOTO.quantize()),
    "GIF": saved(PHOTO, "GIF"),
    "BMP": saved(PHOTO, "BMP"),
    "WebP": saved(PHOTO, "WEBP"),
    "LZW TIFF": saved(PHOTO, "TIFF", compression="tiff_lzw"),
    "CMYK TIFF": saved(PHOTO.convert("CMYK"), "TIFF"),
    "fax TIFF": saved(PHOTO.convert("1"), "TIFF", compression="group4"),
    "16-bit colour TIFF": tiff(np.asarray(PHOTO).astype(np.uint16) * 257),
}


@pytest.mark.parametrize("kind", KINDS)
def test_pixels_agree_with_pillows(kind):
    file = KINDS[kind]

    assert gap(decoded(file), pillows(file).convert("RGB")).max() == 0
    # A JPEG holds its own grey, which Pillow works out again from rounded colours.
    assert gap(decoded(file, (48, 64, 1)), pillows(file).convert("L")).mean() < 0.1


@pytest.mark.parametrize(
    "file",
    [
        saved(Image.fromarray(GREY.astype(np.uint16) * 257)),
        tiff(GREY.astype(np.uint16) * 257),
        tiff(GREY.astype(np.uint16) * 257, byteorder=">"),
        tiff(~(GREY.astype(np.uint16) * 257), photometric="miniswhite"),
        tiff(~GREY, photometric="miniswhite"),
    ],
    ids=["PNG", "TIFF", "big-endian TIFF", "white is zero", "white is zero in 8 bits"],
)
def test_deep_grey_is_scaled_and_not_clipped(file):
    assert gap(decoded(file, (48, 64, 1)), GREY).max() == 0


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_what_is_transparent_becomes_white(mode):
    image, alpha = PHOTO.convert(mode), np.linspace(0, 255, 48 * 64).astype(np.uint8)
    image.putalpha(Image.fromarray(alpha.reshape(48, 64)))
    share = alpha.reshape(48, 64, 1) / 255

    expected = np.asarray(image.convert("RGB")) * share + 255 * (1 - share)
    assert gap(decoded(saved(image)), expected).max() < 1


def test_white_drawings_on_nothing_are_seen_against_grey(prepared):
    is_drawn = GREY > 128
    files = [
        saved(Image.fromarray(np.dstack([np.full_like(GREY, ink), is_drawn * np.uint8(255)])))
        for ink in (255, 0)
    ]

    ((white, black),) = prepared({"image": files}).examples.inputs.values()

    assert gap(white, np.where(is_drawn, 255, 128)).max() == 0
    assert gap(black, np.where(is_drawn, 0, 128)).max() == 0


@pytest.mark.parametrize("kind", ["PNG", "GIF"])
def test_a_palettes_transparent_colour_becomes_white(kind):
    image = PHOTO.quantize(8)

    expected = np.where(np.asarray(image)[..., None] == 3, 255, image.convert("RGB"))
    assert gap(decoded(saved(image, kind, transparency=3)), expected).max() == 0


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_an_image_is_turned_upright(prepared, kind, orientation):
    file = turned(PHOTO, kind, orientation)
    upright = pillows(file)

    (feature,) = prepared({"image": [file] * 2}).preprocessing.features

    assert feature.encoder.shape == ([64, 48, 3] if orientation >= 5 else [48, 64, 3])
    assert gap(decoded(file, feature.encoder.shape), upright).max() == 0


@pytest.mark.parametrize("file", [PNG, JPEG, turned(PHOTO, "JPEG", 6)], ids=["PNG", "JPEG", "EXIF"])
@pytest.mark.parametrize("size", [(40, 40), (96, 80)])
@pytest.mark.parametrize(
    ("sizing", "reference"),
    [("resize", Image.Image.resize), ("crop", ImageOps.fit), ("pad", ImageOps.pad)],
)
def test_resizing_cropping_and_padding_agree_with_pillows(file, size, sizing, reference):
    ours = decoded(file, (size[1], size[0], 3), sizing=sizing)

    assert gap(ours, reference(pillows(file), size, BILINEAR)).max() <= 1


def test_another_filter_can_be_asked_for():
    ours = decoded(PNG, (24, 32, 3), resampling="bicubic")

    assert gap(ours, PHOTO.resize((32, 24), Image.Resampling.BICUBIC)).max() == 0


@pytest.mark.parametrize(
    ("side", "sizing", "read"),
    [(100, "resize", (100, 150)), (40, "crop", (50, 75)), (36, "pad", (25, 38))],
)
def test_a_large_jpeg_is_decoded_at_a_reduced_scale(monkeypatch, side, sizing, read):
    file, decode, shapes = saved(photograph(200, 300), "JPEG"), simplejpeg.decode_jpeg, []

    def watched(*arguments, **settings):
        pixels = decode(*arguments, **settings)
        shapes.append(pixels.shape[:2])
        return pixels

    monkeypatch.setattr(simplejpeg, "decode_jpeg", watched)
    ours = decoded(file, (side, side, 3), sizing=sizing)

    reference = {"resize": Image.Image.resize, "crop": ImageOps.fit, "pad": ImageOps.pad}[sizing]
    assert shapes == [read]
    assert gap(ours, reference(pillows(file), (side, side), BILINEAR)).mean() < 4


def test_a_half_size_jpeg_agrees_with_pillows_draft():
    draft = Image.open(io.BytesIO(JPEG))
    draft.draft("RGB", (32, 24))

    assert gap(decoded(JPEG, (24, 32, 3)), draft).max() == 0


@pytest.mark.parametrize("kind", ["TIFF", "GIF", "PNG", "WEBP"])
def test_a_file_of_several_pages_is_refused_until_one_is_chosen(kind):
    first, second = PHOTO.convert("L"), ImageOps.mirror(PHOTO.convert("L"))
    file = saved(first, kind, save_all=True, append_images=[second], lossless=True)

    with pytest.raises(DataError, match=r"one page, received 2\..*image\(page = 1\)"):
        decoded(file)
    with pytest.raises(DataError, match="expected a page 3, received only 2"):
        decoded(file, page=3)
    assert gap(decoded(file, page=1), first.convert("RGB")).max() == 0
    assert gap(decoded(file, page=2), second.convert("RGB")).max() == 0


def test_a_scans_thumbnail_is_not_a_page():
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        writer.write(GREY[::4, ::4], subfiletype=1)
        writer.write(GREY)

    assert gap(decoded(file.getvalue(), (48, 64, 1)), GREY).max() == 0


def enlarged(kind, side):
    """A small file whose header claims a size."""
    if kind == "JPEG":
        at = JPEG.index(b"\xff\xc0") + 5
        return JPEG[:at] + struct.pack(">HH", side, side) + JPEG[at + 4 :]
    header = b"IHDR" + struct.pack(">II", side, side) + PNG[24:29]
    return PNG[:12] + header + struct.pack(">I", zlib.crc32(header)) + PNG[33:]


BAD = {
    "empty": (b"", "expected an image .* received no bytes"),
    "absent": (None, "expected an image, received none"),
    "a web page": (b"<html>Not found</html>", "received 22 bytes that start b'<html>Not fo'"),
    "half a JPEG": (JPEG[:-200], "expected a whole JPEG"),
    "half a JPEG, ended again": (JPEG[:-200] + JPEG[-2:], "expected a whole JPEG"),
    "floats": (tiff(GREY.astype(np.float32)), "unsigned pixels of up to 16 bits"),
    "a vast JPEG": (enlarged("JPEG", 9_000), "at most 80,000,000 pixels, received 9,000 by 9,000"),
    "a vast PNG": (enlarged("PNG", 9_000), "at most 80,000,000 pixels, received 9,000 by 9,000"),
    "a vaster PNG": (enlarged("PNG", 60_000), "at most 80,000,000 pixels"),
}


@pytest.mark.parametrize("fault", BAD)
def test_a_bad_file_is_refused_by_its_row(fault):
    file, complaint = BAD[fault]

    with pytest.raises(DataError, match=f'Field "image", row 1: .*{complaint}'):
        decoded(file)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_a_file_cut_anywhere_is_a_bad_row_or_has_all_its_pixels(kind):
    file = KINDS[kind]
    cuts = [file[:end] for end in np.geomspace(1, len(file) - 1, 40).astype(int)]
    problems = Problems(np.arange(40), keep=True)

    pixels = Picture([48, 64, 3]).encode(pa.array(cuts), problems)

    whole = decoded(file)
    assert len(problems.found) >= 35
    for row in range(40):
        assert (pixels[row] == (0 if row in problems.found else whole)).all()


def test_threads_put_every_image_in_its_own_row(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    files = [saved(PHOTO.rotate(angle), "JPEG") for angle in range(40)]
    files[7] = b"not an image"
    problems = Problems(np.arange(39), keep=True)

    pixels = Picture([48, 64, 3]).encode(pa.array(files)[1:], problems)

    assert list(problems.found) == [6]
    assert all(gap(pixels[n - 1], pillows(files[n])).max() == 0 for n in range(1, 40) if n != 7)


@pytest.mark.parametrize(
    ("files", "role", "shape"),
    [
        ([JPEG, PNG, b"junk"], "", [48, 64, 3]),
        (
            [KINDS["grey JPEG"], KINDS["fax TIFF"], saved(Image.fromarray(GREY), "GIF")],
            "",
            [48, 64, 1],
        ),
        ([KINDS["grey JPEG"], KINDS["GIF"]], "", [48, 64, 3]),
        ([saved(Image.fromarray(skimage.data.coffee()), "JPEG")] * 2, "", [85, 128, 3]),
        ([KINDS["grey PNG"]] * 2, "image: image[20, 30]", [20, 30, 1]),
        ([JPEG] * 2, "image: image[20, 30, 1](fit = pad, page = 1)", [20, 30, 1]),
    ],
    ids=["mixed", "all grey", "some grey", "large", "a size", "a shape"],
)
def test_the_role_and_shape_follow_from_the_files(files, role, shape):
    columns = {"image": files, "y": [0, 1, 0][: len(files)]}

    image, _ = describe(records(columns, target="y", roles=role))

    assert (image.role, image.maximum) == (f"image{shape}", max(map(len, files)))


def test_fitting_reads_only_the_headers_of_jpegs(monkeypatch):
    monkeypatch.delattr(simplejpeg, "decode_jpeg")
    monkeypatch.delattr(Image.Image, "load")

    image, _ = describe(records({"image": [JPEG] * 500, "y": [0, 1] * 250}, target="y"))

    assert image.role == "image[48, 64, 3]"


def test_a_stored_encoder_keeps_its_settings(prepared, encoded):
    fitted = prepared({"image": [PNG] * 2}, roles="image: image[40, 40](fit = pad)")

    (pixels,) = encoded(fitted, {"image": [PNG]}).values()

    # Saved models hold these very keys.
    assert fitted.preprocessing.to_json()["features"][0]["encoder"] == {
        "shape": [40, 40, 3],
        "sizing": "pad",
        "resampling": "bilinear",
        "page": None,
        "levels": None,
        "backdrop": 255,
    }
    assert gap(pixels[0], ImageOps.pad(PHOTO, (40, 40), BILINEAR)).max() == 0


@pytest.mark.parametrize(
    ("role", "error", "complaint"),
    [
        ("image[64]", OptionError, r"\[height, width\]"),
        ("image[3, 64, 64]", OptionError, "1 or 3 channels"),
        ("image(fit = crops)", OptionError, 'Did you mean "crop"'),
        ("image(page = 0)", OptionError, "at least 1"),
        ("image", DataError, "received none that can be read"),
    ],
)
def test_a_wrong_role_is_refused(prepared, role, error, complaint):
    with pytest.raises(error, match=complaint):
        prepared({"image": [b"abc", b"de"]}, roles=f"image: {role}")
