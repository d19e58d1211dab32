"""Moves and recolours a batch of images, each by matrices of its own.

Images are floats, [image, height, width, channel]. First `colours` maps a pixel's values and a 1 to
its new values, which are held between 0 and 1. Then `geometry` maps a new pixel's place to its
source's, in pixels from the centre. Beyond the edge, the nearest pixel stands in.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hpcc_dl.records.images.threads import for_each_row


def warp(batch: Tensor, geometry: Tensor, colours: Tensor | None = None) -> Tensor:
    """May overwrite the batch, whose images need not have an axis of channels."""
    images = batch.reshape(*batch.shape[:3], -1)
    # On a CPU, torch's sampler takes ten times as long as OpenCV's.
    sample = with_opencv if images.is_cpu and images.shape[3] in (1, 3) else with_torch
    return sample(images, geometry, colours).reshape(batch.shape)


def with_torch(images: Tensor, geometry: Tensor, colours: Tensor | None) -> Tensor:
    """It makes no matrix product, whose places TF32 would round."""
    _, height, width, _ = images.shape
    if colours is not None:
        matrices = colours[:, None, None]
        images = (matrices[..., :-1] * images[..., None, :]).sum(-1) + matrices[..., -1]
        images.clamp_(0, 1)
    across, down = (
        torch.arange((1 - side) / 2, side / 2, device=images.device) for side in (width, height)
    )
    by_across, by_down, offset = geometry[:, None, None].unbind(-1)
    grid = offset.addcmul(by_across, across[:, None]).addcmul(by_down, down[:, None, None])
    for axis, side in enumerate((width, height)):  # torch counts from -1 to 1 along each side
        grid[..., axis].mul_(2 / side)
    planes = functional.grid_sample(images.permute(0, 3, 1, 2), grid, "bilinear", "border", False)
    return planes.permute(0, 2, 3, 1).contiguous()


def with_opencv(images: Tensor, geometry: Tensor, colours: Tensor | None) -> Tensor:
    import cv2

    cv2.setNumThreads(0)  # ours take an image each, which then stays in one core's cache
    pixels = images.contiguous().numpy()
    count, height, width, _ = pixels.shape
    # OpenCV counts from the centre of the first pixel.
    centre, maps = np.array([width - 1, height - 1]) / 2, geometry.numpy().astype(np.float64)
    maps[..., 2] += centre - maps[..., :2] @ centre
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP

    def change(row: int) -> None:
        # Reading in order first brings the image into the cache, where warping may jump about.
        image = pixels[row]
        if colours is None:
            loader = image.copy()
        else:
            loader = cv2.transform(image, colours[row].numpy())
            loader.clip(0, 1, out=loader)
        cv2.warpAffine(loader, maps[row], (width, height), image, flags, cv2.BORDER_REPLICATE)

    for_each_row(change, count)
    return torch.from_numpy(pixels)
