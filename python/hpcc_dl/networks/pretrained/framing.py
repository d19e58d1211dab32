"""An image encoder's own resizing, cropping and scaling, on whole batches on the device."""

from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hpcc_dl.networks.lowering.kernels import is_traced

_BICUBIC = 3  # Pillow's number for it
_UNCROPPED_FROM = 384  # the size at which ConvNeXt's processor ignores its crop_pct
_TOLERANCE = 0.01  # of the range of a pixel, on average


@dataclass(frozen=True)
class Framing:
    size: list[int]  # [height, width] to stretch to, or [side] for the shorter side alone
    crop: list[int]  # [height, width] of the centre that is kept
    smoothing: str
    scales: list[float]  # by channel, for pixels from 0 to 1
    shifts: list[float]

    @classmethod
    def like(cls, processor: Any) -> Self:
        """Reads the settings of a transformers image processor, and checks the result with it."""
        settings = processor.to_dict()
        stated, cropped = settings.get("size") or {}, settings.get("crop_size") or {}
        side = stated.get("shortest_edge")
        size = [side] if side else [stated["height"], stated["width"]]
        crop = [size[0], size[-1]]
        if side and settings.get("crop_pct"):
            size = [int(side / settings["crop_pct"])] if side < _UNCROPPED_FROM else crop
        elif settings.get("do_center_crop"):
            crop = [cropped["height"], cropped["width"]]
        scale = 255 * (settings["rescale_factor"] if settings.get("do_rescale") else 1)
        mean, deviation = np.zeros(1), np.ones(1)
        if settings.get("do_normalize"):
            mean, deviation = (np.atleast_1d(settings[key]) for key in ("image_mean", "image_std"))
        smoothing = "bicubic" if settings.get("resample") == _BICUBIC else "bilinear"
        found = cls(
            size, crop, smoothing, (scale / deviation).tolist(), (-mean / deviation).tolist()
        )
        if not found._agrees_with(processor):
            raise ValueError(
                "expected an image processor that only resizes, crops the centre and scales, "
                f"received {type(processor).__name__}."
            )
        return found

    def __call__(self, pixels: Tensor) -> Tensor:
        """From [row, height, width], with or without channels, to [row, 3, height, width]."""
        images = pixels[:, None] if pixels.ndim == 3 else pixels.permute(0, 3, 1, 2)
        shape, size = list(images.shape[2:]), self.size
        if len(size) == 1:
            size = [size[0] * side // min(shape) for side in shape]
        if size != shape:
            images = functional.interpolate(images, size, mode=self.smoothing, antialias=True)
            images = images.clamp(0, 1)
        (height, width), (rows, columns) = size, self.crop
        images = images.narrow(2, (height - rows) // 2, rows)
        images = images.narrow(3, (width - columns) // 2, columns).expand(-1, 3, -1, -1)
        place = _placed.__wrapped__ if is_traced() else _placed  # an export's tensors are not real
        scales, shifts = place((*self.scales, *self.shifts), images.device).view(2, -1, 1, 1)
        return torch.addcmul(shifts, images, scales)

    def _agrees_with(self, processor: Any) -> bool:
        rows, columns = np.mgrid[:60, :80]
        ramps = np.dstack([4 * rows, 3 * columns, 255 - rows - 2 * columns]).astype(np.uint8)
        expected = processor(images=ramps, return_tensors="pt")["pixel_values"]
        given = self(torch.from_numpy(ramps)[None] / 255)
        most = _TOLERANCE * max(self.scales)
        return given.shape == expected.shape and bool((given - expected).abs().mean() < most)


@cache
def _placed(numbers: tuple[float, ...], device: torch.device) -> Tensor:
    """A step that sent them from the host each time could not be replayed."""
    return torch.tensor(numbers, device=device)
