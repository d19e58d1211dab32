"""Changes training images at random, by nothing but the seed, the epoch and each row's ordinal."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from hpcc_dl.data.loader import Batch, Loader, Pending, Wrapper
from hpcc_dl.data.warping import warp
from hpcc_dl.errors import OptionError, unknown
from hpcc_dl.options import SHARE, Rule, items, one_of
from hpcc_dl.preprocessing.encoders.base import Feed
from hpcc_dl.preprocessing.splits import random_keys
from hpcc_dl.records.columns import Array

# Each change's rule, and its amount when it is only named.
_AMOUNTS: dict[str, tuple[Rule, Any]] = {
    "crop": (SHARE, 0.2),
    "flip": (one_of("horizontal", "vertical", "both"), "horizontal"),
    "translate": (SHARE, 0.1),
    "scale": (SHARE, 0.1),
    "rotate": (Rule(float, "degrees from 0 to 180", lambda x: 0 <= x <= 180), 15.0),
    "colour": (SHARE, 0.2),
}
_LUMA = np.array([0.299, 0.587, 0.114])  # of ITU-R BT.601
_BATCHES_A_DRAW = 32  # NumPy's calls for a single batch would take as long as a GPU's step


class Changes(NamedTuple):
    """What is done to each image of a batch. Pairs are across, then down."""

    window: Array  # the share of each side that is kept
    window_centre: Array  # from the image's centre, in shares of each side
    mirror: Array  # -1 for an axis that is flipped, and otherwise 1
    zoom: Array
    degrees: Array  # anticlockwise
    shift: Array  # in shares of each side
    saturation: Array
    contrast: Array  # about middle grey
    brightness: Array

    def geometry(self, height: int, width: int) -> Array:
        """[image, 2, 3]: from a new pixel's place to its source's, both from the image's centre."""
        sides, angle = np.array([width, height]), np.radians(self.degrees)
        cos, sin = np.cos(angle), np.sin(angle)
        turn = np.stack([cos, -sin, sin, cos], axis=1).reshape(-1, 2, 2)
        linear = (self.mirror * (self.window / self.zoom)[:, None])[..., None] * turn
        offset = (self.window_centre * sides)[..., None] - linear @ (self.shift * sides)[..., None]
        return np.concatenate([linear, offset], axis=2)

    def colours(self, channels: int) -> Array:
        """[image, channels, channels + 1]: a pixel's new values, from its old ones and a 1."""
        saturation, contrast, brightness = (
            factor[:, None, None] for factor in (self.saturation, self.contrast, self.brightness)
        )
        grey = _LUMA if channels == 3 else np.eye(channels)
        linear = contrast * (saturation * np.eye(channels) + (1 - saturation) * grey)
        offset = (1 - contrast) / 2 * np.ones((channels, 1))
        return brightness * np.concatenate([linear, offset], axis=2)


@dataclass(frozen=True)
class Augmentation:
    """The most that each change may do."""

    crop: float = 0.0
    flip: str = ""
    translate: float = 0.0
    scale: float = 0.0
    rotate: float = 0.0
    colour: float = 0.0

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads the option `augment`, such as `flip, rotate: 15`."""
        amounts = {}
        for item in items(text.replace(";", ",")):
            name, colon, amount = map(str.strip, item.lower().partition(":"))
            name = "colour" if name == "color" else name
            if name not in _AMOUNTS:
                raise OptionError(unknown("augment: the change", name, _AMOUNTS))
            if name in amounts:
                raise OptionError(f'augment: expected one entry for "{name}", received two.')
            rule, usual = _AMOUNTS[name]
            amounts[name] = rule.parse(f"augment, {name}", amount) if colon else usual
        return cls(**amounts)

    def images_among(self, feeds: Mapping[str, Feed]) -> dict[str, Feed]:
        """The feeds to change: those of pixels or, if there are none, any grid of values."""
        if self == Augmentation():
            return {}
        grids = {n: f for n, f in feeds.items() if f.kind == "array" and len(f.shape) in (2, 3)}
        pixels = {name: feed for name, feed in grids.items() if feed.scale == 1 / 255}
        if not grids:
            raise OptionError(
                "augment: expected images among the features, received none. Bare pixels need a "
                "shape, such as the role pixels[28, 28, 1]."
            )
        if self.colour and not pixels:
            raise OptionError(
                "augment: colour needs a field with the role image or pixels, received none."
            )
        return pixels or grids

    def wrap(self, loader: Loader, feeds: Mapping[str, Feed], seed: int) -> Loader:
        images = self.images_among(feeds)
        return _Augmented(loader, self, images, seed) if images else loader

    def draw(self, ordinals: Array, seed: int, epoch: int) -> Changes:
        # Each change has keys of its own, so that adding one leaves the others as they were.
        keys = random_keys(ordinals, seed, epoch) + np.arange(12, dtype=np.uint64)[:, None]
        cut, *draws = random_keys(keys, seed, epoch) / 2.0**63 - 1
        centre, mirror, shift = (np.column_stack(draws[n : n + 2]) for n in (0, 2, 4))
        zoom, angle, *colours = draws[6:]
        window = 1 - self.crop * abs(cut)
        flips = np.array([self.flip in (axis, "both") for axis in ("horizontal", "vertical")])
        return Changes(
            window,
            centre * (1 - window[:, None]) / 2,
            np.where(flips & (mirror < 0), -1, 1),
            1 + self.scale * zoom,
            self.rotate * angle,
            self.translate * shift,
            *(1 + self.colour * draw for draw in colours),
        )

    def matrices(self, changes: Changes, shape: Sequence[int]) -> list[Tensor]:
        """What `warp` needs to make the changes to images of this shape."""
        height, width, channels = (*shape, 1)[:3]
        colours = [changes.colours(channels)] if self.colour else []
        return [torch.from_numpy(m).float() for m in (changes.geometry(height, width), *colours)]


@dataclass(frozen=True)
class _Augmented(Wrapper):
    augmentation: Augmentation
    images: dict[str, Feed]  # those of one row change alike
    seed: int

    def batches(self, plan: Sequence[Array], epoch: int = 0) -> Iterator[Pending]:
        batches = self.loader.batches(plan, epoch)
        if not epoch:
            yield from batches
            return
        for number, (make, tensors) in enumerate(batches):
            if number % _BATCHES_A_DRAW == 0:
                group = plan[number : number + _BATCHES_A_DRAW]
                drawn = self._draw(group, epoch, tensors[0].device)
            yield Pending(partial(self._changed, make, len(tensors)), [*tensors, *next(drawn)])

    def _draw(
        self, plan: Sequence[Array], epoch: int, device: torch.device
    ) -> Iterator[tuple[Tensor, ...]]:
        """Each batch's matrices, for one feed after another."""
        changes = self.augmentation.draw(self.ordinals[np.concatenate(plan)], self.seed, epoch)
        split = (
            matrices.to(device, non_blocking=True).split(list(map(len, plan)))
            for feed in self.images.values()
            for matrices in self.augmentation.matrices(changes, feed.shape)
        )
        return zip(*split, strict=True)

    def _changed(self, make: Callable[..., Batch], count: int, *tensors: Tensor) -> Batch:
        """`make` takes the first `count` tensors, and the rest are matrices."""
        batch, each = make(*tensors[:count]), (len(tensors) - count) // len(self.images)
        for name, start in zip(self.images, range(count, len(tensors), each), strict=True):
            batch.inputs[name] = warp(batch.inputs[name], *tensors[start : start + each])
        return batch
