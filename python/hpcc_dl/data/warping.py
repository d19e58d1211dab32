"""Moves and recolours a batch of images, each by matrices of its own.

Images are floats, [image, height, width, channel]. First `colours` maps a pixel's values and a 1 to
its new values, which are held between 0 and 1. Then `geometry` maps a new pixel's place to its
source's, in pixels from the centre. Beyond the edge, the nearest pixel stands in.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hpcc_dl.records.columns import Array
from hpcc_dl.records.images.threads import for_each_row


def warp(images: Tensor, geometry: Array, colours: Array | None) -> Tensor:
    """May overwrite `images`."""
    # On a CPU, torch's sampler takes ten times as long as OpenCV's.
    if images.is_cpu and images.shape[3] in (1, 3):
        return with_opencv(images, geometry, colours)
    return with_torch(images, geometry, colours)


def with_torch(images: Tensor, geometry: Array, colours: Array | None) -> Tensor:
    count, height, width, channels = images.shape

    def placed(matrices: Array) -> Tensor:
        return torch.from_numpy(matrices).to(images.device, images.dtype, non_blocking=True)

    if colours is not None:
        matrices = placed(colours).mT
        pixels = torch.baddbmm(matrices[:, -1:], images.flatten(1, 2), matrices[:, :-1])
        images = pixels.clamp_(0, 1).view(images.shape)
    # torch counts from -1 to 1 along each side.
    halves = np.array([width / 2, height / 2, 1])
    grid = functional.affine_grid(
        placed(geometry * halves / halves[:2, None]), [count, channels, height, width], False
    )
    planes = functional.grid_sample(images.permute(0, 3, 1, 2), grid, "bilinear", "border", False)
    return planes.permute(0, 2, 3, 1).contiguous()


def with_opencv(images: Tensor, geometry: Array, colours: Array | None) -> Tensor:
    import cv2

    cv2.setNumThreads(0)  # ours take an image each, which then stays in one core's cache
    pixels = images.contiguous().numpy()
    count, height, width, _ = pixels.shape
    # OpenCV counts from the centre of the first pixel.
    centre, maps = np.array([width - 1, height - 1]) / 2, geometry.copy()
    maps[..., 2] += centre - geometry[..., :2] @ centre
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP

    def change(row: int) -> None:
        # Reading in order first brings the image into the cache, where warping may jump about.
        image = pixels[row]
        if colours is None:
            loader = image.copy()
        else:
            loader = cv2.transform(image, colours[row])
            loader.clip(0, 1, out=loader)
        cv2.warpAffine(loader, maps[row], (width, height), image, flags, cv2.BORDER_REPLICATE)

    for_each_row(change, count)
    return torch.from_numpy(pixels)
