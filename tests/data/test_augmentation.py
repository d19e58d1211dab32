"""Each change against scikit-image's, SciPy's or Pillow's, and what a row's changes depend on."""

import numpy as np
import pyarrow as pa
import pytest
import torch
from PIL import Image, ImageEnhance
from scipy import ndimage, stats
from skimage import transform

from hpcc_dl.config import FitOptions
from hpcc_dl.data import warping
from hpcc_dl.data.augmentation import Augmentation
from hpcc_dl.data.loader import Batch
from hpcc_dl.errors import OptionError
from hpcc_dl.jobs import fit
from hpcc_dl.preprocessing.encoders.base import Feed
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.source import Chunk, Records
from making import Log, mlp, pending, rows_by_worker
from picture_files import photograph, saved
from processes import together

ALL_SIX = "crop, flip: both, translate, scale, rotate, colour"
PHOTO = photograph(48, 64)
PIXELS = np.asarray(PHOTO, np.float32) / 255
SIDES = np.array([64, 48])
FEEDS = {"image": Feed("array", (48, 64, 3), "uint8", scale=1 / 255), "age": Feed("numbers", (1,))}


@pytest.fixture(params=["with_torch", "with_opencv"])
def changed(request, monkeypatch):
    """Gives eight changed copies of an image, each with what was drawn for it."""
    if request.param == "with_opencv":
        pytest.importorskip("cv2")
    sample = getattr(warping, request.param)
    for name in ("with_torch", "with_opencv"):
        monkeypatch.setattr(warping, name, sample)

    def run(text, pixels=PIXELS):
        augmentation = Augmentation.parse(text)
        changes = augmentation.draw(np.arange(1, 9), seed=0, epoch=1)
        matrices = augmentation.matrices(changes, pixels.shape)
        images = warping.warp(torch.from_numpy(np.stack([pixels] * 8)), *matrices).numpy()
        return [(images[n], changes._make(part[n] for part in changes)) for n in range(8)]

    return run


def assert_same(ours, theirs, levels=0.1):
    np.testing.assert_allclose(ours, theirs, atol=levels / 255)


def by_planes(change):
    return np.dstack([change(Image.fromarray(PIXELS[..., n])) for n in range(3)])


def test_crop_agrees_with_pillow(changed):
    for ours, drawn in changed("crop: 0.5"):
        corners = [
            (0.5 + drawn.window_centre + side * drawn.window) * SIDES for side in (-0.5, 0.5)
        ]
        box = tuple(np.concatenate(corners))

        assert_same(ours, by_planes(lambda plane, box=box: plane.resize((64, 48), 2, box)))


def test_flip_agrees_with_numpy(changed):
    for ours, drawn in changed("flip: both"):
        assert_same(ours, PIXELS[:: drawn.mirror[1], :: drawn.mirror[0]])


def test_translate_agrees_with_scipy(changed):
    for ours, drawn in changed("translate: 0.3"):
        across, down = drawn.shift * SIDES

        assert_same(ours, ndimage.shift(PIXELS, (down, across, 0), order=1, mode="nearest"))


def test_scale_agrees_with_scikit_image(changed):
    for ours, drawn in changed("scale: 0.4"):
        to_centre = transform.SimilarityTransform(translation=-(SIDES - 1) / 2)
        zoom = to_centre + transform.SimilarityTransform(scale=drawn.zoom) + to_centre.inverse

        assert_same(ours, transform.warp(PIXELS, zoom.inverse, order=1, mode="edge"))


def test_rotate_agrees_with_scikit_image(changed):
    for ours, drawn in changed("rotate: 180"):
        assert_same(ours, transform.rotate(PIXELS, drawn.degrees, order=1, mode="edge"))


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_colour_agrees_with_pillow(changed, mode):
    # Pillow rounds down and clips at each of its three steps, so this avoids black and white.
    image = PHOTO.convert(mode).point(lambda level: 70 + level // 2)
    middle = Image.new("L", image.size, 128).convert(mode)
    for ours, drawn in changed("colour: 0.4", np.asarray(image, np.float32) / 255):
        theirs = ImageEnhance.Color(image).enhance(drawn.saturation)
        theirs = ImageEnhance.Brightness(Image.blend(middle, theirs, drawn.contrast))

        assert_same(ours, np.asarray(theirs.enhance(drawn.brightness)) / 255, levels=5)


def test_colours_stay_between_black_and_white(changed):
    images = np.stack([ours for ours, _ in changed("colour: 0.9")])

    assert (images.min(), images.max()) == (0, 1)


def test_changes_together_agree_with_a_chain_of_transforms(changed):
    for ours, drawn in changed("crop, flip: both, translate, scale, rotate: 40"):
        chain = (
            transform.AffineTransform(translation=-(SIDES - 1) / 2 - drawn.window_centre * SIDES)
            + transform.AffineTransform(scale=drawn.mirror / drawn.window)
            + transform.AffineTransform(scale=drawn.zoom, rotation=-np.radians(drawn.degrees))
            + transform.AffineTransform(translation=(SIDES - 1) / 2 + drawn.shift * SIDES)
        )

        assert_same(ours, transform.warp(PIXELS, chain.inverse, order=1, mode="edge"))


def test_amounts_are_even_over_their_range_and_unrelated():
    drawn = Augmentation.parse("crop: 0.3, flip, translate: 0.2, scale, rotate: 30, color").draw(
        np.arange(1, 4_001), seed=5, epoch=2
    )
    room = (1 - drawn.window[:, None]) / 2
    ranges = [
        (drawn.window, 0.7, 1),
        *((place, -1, 1) for place in (drawn.window_centre / room).T),
        *((shift, -0.2, 0.2) for shift in drawn.shift.T),
        (drawn.zoom, 0.9, 1.1),
        (drawn.degrees, -30, 30),
        *((factor, 0.8, 1.2) for factor in (drawn.saturation, drawn.contrast, drawn.brightness)),
    ]

    for values, low, high in ranges:
        assert low <= values.min() < values.max() <= high
        assert stats.kstest(values, stats.uniform(low, high - low).cdf).pvalue > 0.001
    assert drawn.mirror.mean(axis=0) == pytest.approx([0, 1], abs=0.05)
    correlations = np.corrcoef([drawn.mirror[:, 0], *(values for values, _, _ in ranges)])
    assert abs(correlations - np.eye(11)).max() < 0.06


class Copies:
    """A source whose rows are all the same."""

    def __init__(self, ordinals, device="cpu"):
        self.ordinals, self.device = np.array(ordinals), device

    def batches(self, plan, epoch=0):
        for rows in plan:
            image = torch.from_numpy(np.stack([PIXELS] * len(rows))).to(self.device)
            yield pending(Batch({"image": image, "age": torch.ones(len(rows), 1)}, None, None))


def seen(ordinals, plan, seed=0, epoch=1):
    source = Augmentation.parse(ALL_SIX).wrap(Copies(ordinals), FEEDS, seed)
    batches = [batch.made() for batch in source.batches(list(map(np.array, plan)), epoch)]
    assert all((batch.inputs["age"] == 1).all() for batch in batches)
    return torch.cat([batch.inputs["image"] for batch in batches])


def test_a_row_changes_alike_in_any_batch_on_any_worker():
    alone = seen([1, 2, 3, 4], [[0, 1, 2, 3]])

    assert torch.equal(seen([2, 4], [[1], [0]]), alone[[3, 1]])
    assert torch.equal(seen([1, 2, 3, 4], [[0], [1], [2]] * 12)[-3:], alone[:3])
    assert not torch.equal(alone[0], alone[1])
    assert not torch.equal(seen([1], [[0]], seed=1)[0], alone[0])
    assert not torch.equal(seen([1], [[0]], epoch=2)[0], alone[0])


def test_two_workers_reach_the_weights_of_one_on_augmented_files():
    files = [saved(PHOTO.rotate(9 * row), "JPEG") for row in range(40)]
    chunk = Chunk.at(1, pa.record_batch({"image": files, "y": ["up"] * 20 + ["down"] * 20}))
    selection = Selection(target="y", roles="image: image[8, 8]")

    def work(world, log):
        size, rank = (world.size, world.rank) if world else (1, 0)
        options = FitOptions(epochs=2, validation_share=0, augment=ALL_SIX, workers=size)
        share = Records(selection, [chunk.filter((chunk.ordinals > 30) % size == rank)])
        return fit.fit(mlp(4, dropout=0), share, options, log, world=world)

    (two,) = filter(None, together(2, work))

    assert rows_by_worker(two) == [30, 10]
    for name, weights in work(None, Log()).member.weights.items():
        np.testing.assert_allclose(two.member.weights[name], weights, atol=1e-5)


def test_nothing_changes_outside_training():
    assert (seen([1, 2], [[0, 1]], epoch=0).numpy() == PIXELS).all()


def test_a_batch_stays_on_its_device():
    source = Augmentation.parse(ALL_SIX).wrap(Copies([1, 2], "meta"), FEEDS, 0)

    batch = next(source.batches([np.arange(2)], epoch=1)).made()

    assert (batch.inputs["image"].device.type, batch.inputs["image"].shape[1:]) == (
        "meta",
        PIXELS.shape,
    )


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("rotation: 10", 'Did you mean "rotate"'),
        ("rotate: 400", "rotate: expected degrees from 0 to 180, received 400"),
        ("scale: 1.2", "scale: expected a number of at least 0 and below 1"),
        ("crop:", "crop: expected a number"),
        ("flip: up", "both, horizontal, vertical"),
        ("colour, color", 'one entry for "colour"'),
    ],
)
def test_a_wrong_change_is_refused(text, complaint):
    with pytest.raises(OptionError, match=complaint):
        Augmentation.parse(text)


def test_only_images_are_changed():
    series, flat = Feed("array", (24, 5)), Feed("array", (784,), "uint8", scale=1 / 255)

    assert list(Augmentation.parse("flip").images_among({**FEEDS, "series": series})) == ["image"]
    with pytest.raises(OptionError, match=r"pixels\[28, 28, 1\]"):
        Augmentation.parse("flip").images_among({"image": flat})
    with pytest.raises(OptionError, match="colour needs"):
        Augmentation.parse("colour").images_among({"series": series})
