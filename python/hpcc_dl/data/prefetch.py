"""Prepares things before they are needed, and moves them to and from a GPU while it computes."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from hpcc_dl.records.columns import Array

Item = TypeVar("Item")
_ALIGNMENT = 256  # bytes; what a tensor of its own would have on a GPU
_BATCHES_AHEAD = 3


@dataclass(frozen=True)
class Packing:
    """How some tensors lie in one buffer of bytes, so that one copy moves them all."""

    parts: list[tuple[int, int, tuple[int, ...], torch.dtype]]  # start, end, shape and type

    @classmethod
    def of(cls, tensors: Sequence[Tensor], rows: int | None = None) -> Self:
        """For the tensors whole, or for so many rows of each."""
        parts, start = [], 0
        for tensor in tensors:
            shape = tuple(tensor.shape) if rows is None else (rows, *tensor.shape[1:])
            end = start + math.prod(shape) * tensor.element_size()
            parts.append((start, end, shape, tensor.dtype))
            start = math.ceil(end / _ALIGNMENT) * _ALIGNMENT
        return cls(parts)

    def buffer(self, device: torch.device | None = None, is_pinned: bool = False) -> Tensor:
        # torch reuses pinned memory, and not before the copies that involve it have ended.
        size = self.parts[-1][1]
        return torch.empty(size, dtype=torch.uint8, device=device or "cpu", pin_memory=is_pinned)

    def views(self, buffer: Tensor) -> list[Tensor]:
        return [buffer[start:end].view(kind).view(shape) for start, end, shape, kind in self.parts]


def ahead(items: Iterator[Item], depth: int) -> Iterator[Item]:
    """The same items, which a thread makes up to `depth` before they are asked for."""

    def following() -> list[Item]:
        return list(islice(items, 1))

    thread = ThreadPoolExecutor(1, "ahead")
    try:
        coming = deque(thread.submit(following) for _ in range(depth))
        while made := coming.popleft().result():
            coming.append(thread.submit(following))
            yield made.pop()
    finally:
        thread.shutdown(cancel_futures=True)


def to_device(
    picks: Iterable[tuple[Sequence[Tensor], Tensor]], device: torch.device
) -> Iterator[list[Tensor]]:
    """For each pair of tensors on the host and row numbers, those rows on the device."""
    stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def sent() -> Iterator[tuple[Packing, Tensor, torch.cuda.Event | None]]:
        for tensors, rows in picks:
            packing = Packing.of(tensors, len(rows))
            buffer = packing.buffer(is_pinned=stream is not None)
            for tensor, view in zip(tensors, packing.views(buffer), strict=True):
                # torch would start a second team of threads. "raise" would copy twice.
                np.take(tensor.numpy(), rows.numpy(), axis=0, out=view.numpy(), mode="clip")
            if stream is None:
                yield packing, buffer.to(device), None
                continue
            with torch.cuda.stream(stream):
                buffer = buffer.to(device, non_blocking=True)
            yield packing, buffer, stream.record_event()

    for packing, buffer, arrival in ahead(sent(), _BATCHES_AHEAD):
        if arrival is not None:
            computing = torch.cuda.current_stream(device)
            computing.wait_event(arrival)
            buffer.record_stream(computing)
        yield packing.views(buffer)


def to_host(results: Iterable[Sequence[Tensor]]) -> Iterator[list[Tensor]]:
    """Each group of tensors, on the host. One travels while the next is computed."""
    travelling: deque[tuple[Packing, Tensor, torch.cuda.Event]] = deque()

    def landed() -> list[Tensor]:
        packing, pinned, arrival = travelling.popleft()
        arrival.synchronize()
        return packing.views(packing.buffer().copy_(pinned))  # pinned memory is too scarce to keep

    for tensors in results:
        if not tensors[0].is_cuda:
            yield [tensor.cpu() for tensor in tensors]
            continue
        travelling.append(_fetch(tensors))
        if len(travelling) > 1:
            yield landed()
    while travelling:
        yield landed()


def collected(results: Iterable[Sequence[Tensor]]) -> list[Array]:
    """Each tensor of the batches, joined over all of them on the host.

    No batch's own tensors are kept: small ones that live on stop glibc reusing its large ones.
    """
    arrays: list[Array] = []
    contents: list[bytearray] = []
    rows = 0
    for tensors in to_host(results):
        arrays, rows = [tensor.numpy() for tensor in tensors], rows + len(tensors[0])
        contents = contents or [bytearray() for _ in arrays]
        for content, values in zip(contents, arrays, strict=True):
            content.extend(values.tobytes())
    return [
        np.frombuffer(content, last.dtype).reshape(rows, *last.shape[1:])
        for content, last in zip(contents, arrays, strict=True)
    ]


def _fetch(tensors: Sequence[Tensor]) -> tuple[Packing, Tensor, torch.cuda.Event]:
    packing, device = Packing.of(tensors), tensors[0].device
    buffer, pinned = packing.buffer(device), packing.buffer(is_pinned=True)
    for view, tensor in zip(packing.views(buffer), tensors, strict=True):
        view.copy_(tensor.detach())
    stream = torch.cuda.Stream(device)  # from torch's pool, so it costs nothing
    stream.wait_stream(torch.cuda.current_stream(device))
    with torch.cuda.stream(stream):
        pinned.copy_(buffer, non_blocking=True)
    buffer.record_stream(stream)
    return packing, pinned, stream.record_event()
