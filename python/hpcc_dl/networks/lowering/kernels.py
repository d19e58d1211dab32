"""Operations that a CPU does faster this way than torch's.

Weights are laid out as Keras has them.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hpcc_dl import machine

_STRETCH, _STRETCHES = 128, 2**16  # a mask's stretch has so many values, and so many differ
_THIN_KERNEL = 32  # values; oneDNN's convolution is slow with so few
_MOST_PATCH_VALUES = 2**25
# MKL, which multiplies torch's matrices, uses AVX-512 on Intel's processors alone.
_ONEDNN_IS_WIDER = {"AuthenticAMD", "avx512f"} <= machine.processor()
_LEAST_FOR_ONEDNN = 2**24  # multiplications, which repay its rearranging the weights


def is_traced() -> bool:
    return torch.compiler.is_compiling() or torch.jit.is_tracing()  # type: ignore[attr-defined]


def suit(values: Tensor) -> bool:
    """Whether these are on a CPU, with no export following what they become."""
    return values.is_cpu and not is_traced()


def dropout(values: Tensor, rate: float) -> Tensor:
    """Its mask is short stretches of a long one, each from a random place."""
    if not suit(values):
        return functional.dropout(values, rate)
    count = values.numel()
    starts = torch.empty(math.ceil(count / _STRETCH), dtype=torch.int64).random_(_STRETCHES)
    mask = _stretches(rate, values.dtype).index_select(0, starts)
    return values * mask.view(-1)[:count].view(values.shape)


@lru_cache(maxsize=8)
def _stretches(rate: float, dtype: torch.dtype) -> Tensor:
    ranks = torch.randperm(_STRETCHES, generator=torch.Generator().manual_seed(0))
    mask = ((ranks >= rate * _STRETCHES) / (1 - rate)).to(dtype)
    return torch.cat([mask, mask[: _STRETCH - 1]]).unfold(0, _STRETCH, 1)


def dense(rows: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
    is_large = _ONEDNN_IS_WIDER and len(rows) * kernel.numel() >= _LEAST_FOR_ONEDNN
    if is_large and suit(rows) and not torch.is_autocast_enabled("cpu"):
        return _ByOneDnn.apply(rows, kernel, bias)
    return torch.addmm(bias, rows, kernel)


class _ByOneDnn(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
        context.save_for_backward(rows, kernel)
        return torch.ops.mkldnn._linear_pointwise(rows, kernel.t(), bias, "none", [], "")

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        rows, kernel = context.saved_tensors
        of_rows = None
        if context.needs_input_grad[0]:
            of_rows = torch.ops.mkldnn._linear_pointwise(grad, kernel, None, "none", [], "")
        return of_rows, rows.t() @ grad, grad.sum(0)  # oneDNN would first have to transpose both


def suit_patches(images: Tensor, kernel: Tensor) -> bool:
    """For images that need no gradient, such as a network's input."""
    *window, _, _ = kernel.shape
    is_thin = math.prod(kernel.shape[:-1]) <= _THIN_KERNEL
    has_room = images.numel() * math.prod(window) <= _MOST_PATCH_VALUES
    return suit(images) and is_thin and has_room and not images.requires_grad


def convolve_patches(
    images: Tensor, kernel: Tensor, bias: Tensor, strides: tuple[int, ...], activate: Any
) -> Tensor:
    """A convolution of [image, height, width, channel], as a product for each image."""
    windows = images.unfold(1, len(kernel), strides[0]).unfold(2, kernel.shape[1], strides[1])
    seen = windows.permute(4, 5, 3, 0, 1, 2)
    patches = images.new_empty(seen.shape[:3].numel() + 1, *seen.shape[3:])
    patches[:-1].view(seen.shape).copy_(seen)
    patches[-1].fill_(1)  # which multiplies the bias
    matrix = torch.cat([kernel.flatten(0, 2), bias[None]]).expand(len(images), -1, -1)
    places = activate(torch.bmm(patches.flatten(2).permute(1, 2, 0), matrix))
    return places.unflatten(1, seen.shape[4:])


def mean_of_words(table: Tensor, ids: Tensor) -> Tensor:
    """Each row's mean embedding, without its padding."""
    if suit(ids):
        return _mean_of_words(table, ids)[0]
    return functional.embedding_bag(ids.long(), table, mode="mean", padding_idx=0)


# To torch each of these is one operation of fixed shapes, which a step can record.
@torch.library.custom_op("hpcc_dl::mean_of_words", mutates_args=())
def _mean_of_words(table: Tensor, ids: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Also gives the words end to end, with room to spare after them, and each row's count."""
    is_word = ids.numpy() != 0
    found, counts = ids.numpy()[is_word], torch.from_numpy(np.count_nonzero(is_word, axis=1))
    words = torch.empty(ids.numel(), dtype=torch.int64)
    words.numpy()[: len(found)] = found
    sums = _sums(table.detach(), words[: len(found)], counts)
    return sums.div_(counts.clamp(min=1)[:, None]), words, counts


@torch.library.custom_op("hpcc_dl::table_gradient", mutates_args=())
def _table_gradient(grad: Tensor, words: Tensor, counts: Tensor, size: int) -> Tensor:
    """A word's gradient sums over its rows, so it is a bag again."""
    rows = np.arange(len(grad)).repeat(counts.numpy())
    words = words[: len(rows)]
    keys = words.numpy().astype("uint16" if size <= 2**16 else "uint32")  # which sort fastest
    by_word = torch.from_numpy(rows[keys.argsort(kind="stable")])
    shares = (grad / counts.clamp(min=1)[:, None]).contiguous()
    return _sums(shares, by_word, torch.bincount(words, minlength=size))


def _keep_words(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, ...]) -> None:
    ctx.kept = (*output[1:], len(inputs[0]))
    ctx.set_materialize_grads(False)


_mean_of_words.register_autograd(
    lambda ctx, grad, *_: (_table_gradient(grad, *ctx.kept), None), setup_context=_keep_words
)


def _sums(table: Tensor, ids: Tensor, counts: Tensor) -> Tensor:
    return functional.embedding_bag(ids, table, counts.cumsum(0) - counts, mode="sum")
