"""Operations for the CPU that measure faster than torch's own. Autograd can follow only `dense`.

Images are [image, height, width, channel], and weights are laid out as Keras has them.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

_STRETCH, _STRETCHES = 128, 2**16  # its values, and how many different ones there are
_THIN_KERNEL = 32  # values; oneDNN's convolution is slow with so few
_PATCH_VALUES = 2**20  # at a time, so that they stay in the cache
_MOST_THIN_VALUES = 2**25  # of the patches that scoring makes at once
_LEAST_FOR_ONEDNN = 256  # rows, which repay its rearranging the weights
_WIDE_VECTORS = torch.backends.cpu.get_cpu_capability() == "AVX512"


def is_traced() -> bool:
    return torch.compiler.is_compiling() or torch.jit.is_tracing()  # type: ignore[attr-defined]


def is_scoring(values: Tensor) -> bool:
    """Whether these are on a CPU, with no gradient or export following what they become."""
    if torch.is_grad_enabled() or is_traced():
        return False
    return values.is_cpu and not torch.is_autocast_enabled("cpu")


def dropout_mask(values: Tensor, rate: float) -> Tensor:
    """Short stretches of one long mask, each from a random place. Drawing every value is slow."""
    count = values.numel()
    starts = torch.randint(_STRETCHES, [math.ceil(count / _STRETCH)])
    mask = _stretches(rate, values.dtype).index_select(0, starts)
    return mask.view(-1)[:count].view(values.shape)


@lru_cache(maxsize=8)
def _stretches(rate: float, dtype: torch.dtype) -> Tensor:
    ranks = torch.randperm(_STRETCHES, generator=torch.Generator().manual_seed(0))
    mask = ((ranks >= rate * _STRETCHES) / (1 - rate)).to(dtype)
    return torch.cat([mask, mask[:_STRETCH]]).unfold(0, _STRETCH, 1)


def dense(values: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
    is_long = is_scoring(values) and values.shape[0] >= _LEAST_FOR_ONEDNN
    if is_long and torch.backends.mkldnn.is_available():
        # Its own relu would turn an overflow's NaN into 0.
        return torch.ops.mkldnn._linear_pointwise(values, kernel.t(), bias, "none", [], "")
    return torch.addmm(bias, values, kernel)


class Words(NamedTuple):
    """Rows of ids, without their padding."""

    ids: Tensor
    counts: Tensor

    @classmethod
    def of(cls, padded: Tensor) -> "Words":
        is_word = (ids := padded.numpy()) != 0
        parts = ids[is_word].astype(np.int64, copy=False), np.count_nonzero(is_word, axis=1)
        return cls(*map(torch.from_numpy, parts))

    def mean(self, table: Tensor) -> Tensor:
        return _sums(table.detach(), self.ids, self.counts).div_(self.counts.clamp(min=1)[:, None])

    def table_grad(self, grad: Tensor, size: int) -> Tensor:
        """A word's gradient sums over its rows, so it is a bag again."""
        keys = self.ids.numpy().astype("uint16" if size <= 2**16 else "uint32")  # sorts fastest
        rows = np.arange(len(grad)).repeat(self.counts.numpy())[keys.argsort(kind="stable")]
        shares = (grad / self.counts.clamp(min=1)[:, None]).contiguous()
        return _sums(shares, torch.from_numpy(rows), torch.bincount(self.ids, minlength=size))


def _sums(table: Tensor, ids: Tensor, counts: Tensor) -> Tensor:
    return functional.embedding_bag(ids, table, counts.cumsum(0) - counts, mode="sum")


class Window(NamedTuple):
    """How a convolution's kernel moves over an image. Pairs are down, then across."""

    size: Sequence[int]
    strides: Sequence[int]
    padding: Sequence[int]

    def over(self, images: Tensor) -> Tensor:
        """A view: [image, down, across, the kernel's row, its column, channel]."""
        (down, across), size, strides = self.padding, self.size, self.strides
        padded = functional.pad(images, (0, 0, across, across, down, down))
        return padded.unfold(1, size[0], strides[0]).unfold(2, size[1], strides[1]).movedim(3, -1)


def is_thin(kernel: Tensor) -> bool:
    return math.prod(kernel.shape[:-1]) <= _THIN_KERNEL


def has_room_for_patches(images: Tensor, window: Window) -> bool:
    return images.numel() * math.prod(window.size) <= _MOST_THIN_VALUES


def thin_convolution(
    images: Tensor, kernel: Tensor, bias: Tensor, window: Window
) -> tuple[Tensor, Tensor]:
    """As one product. Also gives its patches: a row for each of the kernel's values, and ones."""
    seen = window.over(images).permute(3, 4, 5, 0, 1, 2)
    patches = torch.empty(seen.shape[:3].numel() + 1, *seen.shape[3:])
    patches[:-1].view(seen.shape).copy_(seen)
    patches[-1] = 1
    matrix = torch.cat([kernel.view(-1, len(bias)), bias[None]])
    return torch.mm(patches.flatten(1).t(), matrix).view(*seen.shape[3:], -1), patches


def thin_grads(patches: Tensor, grad: Tensor) -> Tensor:
    """Those of the kernel's values, and last the bias's. One long product would keep to a core."""
    return torch.bmm(patches.flatten(2).transpose(0, 1), grad.flatten(1, 2)).sum(0)


def suits_patches(grad: Tensor, kernel: Tensor) -> bool:
    """oneDNN's gradient of a kernel runs at half its usual rate without AVX-512."""
    _, height, width, filters = grad.shape
    is_small = height * width * kernel.numel() // filters <= _PATCH_VALUES
    return not _WIDE_VECTORS and is_small and height * width >= 2 * filters


def kernel_grad(images: Tensor, grad: Tensor, window: Window) -> Tensor:
    seen, grads = window.over(images), grad.flatten(1, 2)
    step = min(len(images), max(torch.get_num_threads(), _PATCH_VALUES // seen[0].numel()))
    sums = torch.zeros(step, seen.shape[3:].numel(), grad.shape[-1])
    for patches, own in zip(seen.split(step), grads.split(step), strict=True):
        sums[: len(own)].baddbmm_(patches.reshape(*own.shape[:2], -1).mT, own)
    return sums.sum(0).view(*seen.shape[3:], -1)


def greatest_of_four(images: Tensor) -> Tensor:
    """Pools 2 by 2, for even sides. torch's own also notes where each value came from."""
    for axis in (1, 2):
        images = torch.maximum(*images.unflatten(axis, (-1, 2)).unbind(axis + 1))
    return images
