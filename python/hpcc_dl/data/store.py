"""Chooses where a worker's rows stay while it trains: in memory, shared, cached or on disk."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch

from hpcc_dl import machine
from hpcc_dl.communicator import Communicator
from hpcc_dl.config import FitOptions
from hpcc_dl.data import shared_memory
from hpcc_dl.data.encoding import (
    IS_BAD,
    Arrays,
    Encoding,
    Shapes,
    as_examples,
    release_freed_memory,
)
from hpcc_dl.data.loader import Loader, Resident, as_batch
from hpcc_dl.data.screening import Screening
from hpcc_dl.data.skipping import Skipped
from hpcc_dl.data.splitting import Rule
from hpcc_dl.data.streaming import Cache, OnDisk, Streamed, Unencoded, by_ordinal, size_of, slices
from hpcc_dl.disk import megabytes, spool_folder
from hpcc_dl.errors import OptionError
from hpcc_dl.preprocessing.pipeline import Preprocessing
from hpcc_dl.preprocessing.splits import random_keys
from hpcc_dl.records import spool
from hpcc_dl.records.columns import Array
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.source import Chunk, Records, drained

# Of free memory. The rest is for fitting the encoders, and for the network.
_SHARE_TO_RECEIVE, _SHARE_TO_HOLD = 1 / 4, 1 / 2
_BYTES_BETWEEN_LOOKS = 16 * 2**20
# Rows this large that grow as they are encoded are pictures, cheaper to decode again than to read.
_BULKY_ROW_BYTES = 16 * 2**10


@dataclass(frozen=True)
class Shard:
    """One worker's rows."""

    chunks: list[Chunk]
    selection: Selection
    held_out: Rule  # picks those that are kept for validation
    mean_weight: float  # of all the workers' rows; dividing by it takes away the weights' unit
    is_screened: bool = True  # for outliers, which those given to validate on are not yet


@dataclass(frozen=True)
class Held:
    training: Loader
    validation: Loader
    storage: str  # where they are kept and why, in words for the user
    skipped: Skipped
    unsplit: Callable[[], tuple[Loader, Loader]]  # the two loaders, were no row held out

    def warnings(self, comm: Communicator) -> list[str]:
        """Tells of the bad rows met since the last call. Every worker calls this together."""
        own, known = self.training.ordinals, np.array(list(self.skipped.reasons), np.int64)
        bad = sum(int(np.isin(own[part], known).sum()) for part in slices(len(own)))
        self.skipped.check_some_are_good(len(own), bad, comm)
        return self.skipped.warnings(comm)


class _Need(NamedTuple):
    """A worker's rows, and its memory."""

    size: int
    digest: int  # workers that have the same rows have the same one
    free: int


def receive(data: Records, options: FitOptions, skipped: Skipped | None = None) -> list[Chunk]:
    """Takes in a worker's rows, which may be none. They go to a spool if they outgrow memory.

    Where bad rows are to be skipped, those without a target are left out and noted in `skipped`.
    """
    coming = filter(len, data.chunks)
    if skipped is not None and options.bad_rows == "skip":
        coming = filter(len, (skipped.screen(chunk, data.selection) for chunk in coming))
    chunks: list[Chunk] = []
    if options.hold in ("stream", "shared") or not _take_what_fits(coming, chunks):
        chunks = spool.spooled(chain(drained(chunks), coming))
        release_freed_memory()
    return sorted(chunks, key=lambda chunk: chunk.ordinals[0])


def screen(
    screening: Screening,
    chunks: list[Chunk],
    options: FitOptions,
    skipped: Skipped,
    comm: Communicator,
) -> None:
    """Takes any outliers out of the list. Every worker calls this together."""
    bad = screening.bad_ordinals(chunks, skipped, comm)
    skipped.check_some_are_good(sum(map(len, chunks)), len(bad), comm)
    if len(bad):
        left = (chunk.filter(~np.isin(chunk.ordinals, bad)) for chunk in drained(chunks))
        chunks[:] = receive(Records(screening.selection, left), options)


def hold(
    preprocessing: Preprocessing,
    shard: Shard,
    options: FitOptions,
    device: torch.device,
    comm: Communicator,
    skipped: Skipped | None = None,
) -> Held:
    """Every worker calls this together. It empties the shard's list of chunks."""
    chunks, skipped = shard.chunks, skipped or Skipped()
    if not shard.is_screened:
        screening = Screening(shard.selection, options.bad_rows, preprocessing.task)
        screen(screening, chunks, options, skipped, comm)
    skipping = skipped if options.bad_rows == "skip" else None
    encoding = Encoding(preprocessing, shard.selection, shard.mean_weight, skipping)
    # A worker that has no rows learns their shapes from one that has.
    known = comm.all_gather(encoding.shapes(chunks[0]).parts if chunks else None)
    shapes = Shapes(next(filter(None, known)))
    mode, reason = _choose(options.hold, chunks, shapes.row_bytes, comm)
    # Under a stream, whatever has a value for each row lies on the disk too.
    join = spool.concatenate if mode == "stream" else _concatenate
    held_out = join(map(shard.held_out, chunks), bool)
    ordinals = join((chunk.ordinals for chunk in chunks), np.int64)
    rows = join(by_ordinal(chunks) if mode == "stream" else [np.arange(len(ordinals))], np.int64)
    if mode == "stream":
        held_out = join((held_out[rows[part]] for part in slices(len(rows))), bool)
        ordinals = join((ordinals[rows[part]] for part in slices(len(rows))), np.int64)
    whole, arrays, how = _loader(mode, chunks, rows, ordinals, encoding, shapes, device, comm)

    def good_rows(sides: list[bool]) -> Iterator[Array]:
        for part in slices(len(whole)):
            is_bad = arrays[IS_BAD][whole.rows[part]] if IS_BAD in arrays else np.False_
            yield np.isin(held_out[part], sides) & ~is_bad

    def loader(held_out_is: list[bool]) -> Loader:
        return whole.only(join(good_rows(held_out_is), bool))

    def unsplit() -> tuple[Loader, Loader]:
        return loader(held_out_is=[False, True]), loader(held_out_is=[])

    training, validation = loader(held_out_is=[False]), loader(held_out_is=[True])
    trained_on = len(whole) - int(np.count_nonzero(held_out))
    skipped.check_some_are_good(len(whole), len(whole) - len(training) - len(validation), comm)
    skipped.check_some_are_good(trained_on, trained_on - len(training), comm)
    return Held(training, validation, f"{mode}: {how} ({reason})", skipped, unsplit)


def _concatenate(parts: Iterable[Array], dtype: type) -> Array:
    return np.concatenate([np.zeros(0, dtype), *parts])


def _take_what_fits(coming: Iterator[Chunk], chunks: list[Chunk]) -> bool:
    """Whether they all did. Free memory also falls as the node's other workers take theirs."""
    size = looked_at = 0
    for chunk in coming:
        chunks.append(chunk)
        size += chunk.columns.nbytes
        if size > looked_at + _BYTES_BETWEEN_LOOKS:
            looked_at = size
            if size > _SHARE_TO_RECEIVE * machine.free_memory():
                return False
    return True


def _choose(
    wanted: str, chunks: list[Chunk], row_bytes: int, comm: Communicator
) -> tuple[str, str]:
    """Gives the mode, which is the same for every worker, and the reason for it."""
    size = sum(map(len, chunks)) * row_bytes
    digest = sum(int(random_keys(chunk.ordinals, seed=0).sum()) for chunk in chunks) % 2**64
    # The user's own choice may take what Thor has reserved.
    free = machine.free_memory() if wanted == "auto" else machine.available_memory()
    nodes: dict[str, list[_Need]] = {}
    for host, need in zip(comm.hosts, comm.all_gather([size, digest, free]), strict=True):
        nodes.setdefault(host, []).append(_Need(*need))

    def tightest(mode: str) -> tuple[int, int]:
        """The bytes needed and the bytes free, on the node that has least to spare."""
        pairs = []
        for needs in nodes.values():
            copies = {n.digest: n for n in needs}.values() if mode == "shared" else needs
            pairs.append((sum(n.size for n in copies), min(n.free for n in needs)))
        return max(pairs, key=lambda pair: pair[0] / max(1, pair[1]))

    if wanted != "auto":
        needed, free = tightest(wanted)
        if wanted != "stream" and needed > free:
            raise OptionError(
                f"hold: {wanted} needs {megabytes(needed)} on a node where {megabytes(free)} of "
                "memory is free. Use stream or auto."
            )
        return wanted, "as asked"
    for mode in ("preload", "shared"):
        needed, free = tightest(mode)
        reason = f"the rows take {megabytes(needed)} of a node, and {megabytes(free)} is free"
        if needed <= _SHARE_TO_HOLD * free:
            return mode, reason
    return "stream", reason


def _loader(
    mode: str,
    chunks: list[Chunk],
    rows: Array,
    ordinals: Array,
    encoding: Encoding,
    shapes: Shapes,
    device: torch.device,
    comm: Communicator,
) -> tuple[Resident | Streamed, Arrays, str]:
    """Gives all the rows, any arrays that hold them encoded, and where they are in words."""
    feeds, count, arrays = encoding.preprocessing.feeds, len(ordinals), Arrays()
    loader: Resident | Streamed
    if mode == "preload":
        encoding.drain(arrays := shapes.empty(count), chunks)
        loader = Resident.of(as_examples(arrays), ordinals, feeds, device)
        how = f"data resident on {loader.home}"
    elif mode == "shared":
        arrays, rows = shared_memory.share(chunks, ordinals, encoding, shapes, comm)
        held = as_batch(as_examples(arrays), torch.device("cpu"))
        loader, how = Resident(held, feeds, device, rows, ordinals), "one copy of the data a node"
    elif mode == "cache":
        cache = Cache(Unencoded(list(chunks), encoding, shapes), shapes, count)
        loader = Streamed(cache, feeds, device, rows, ordinals)
        how = "rows kept from their first use"
    elif shapes.row_bytes > max(_BULKY_ROW_BYTES, 2 * size_of(chunks) / max(1, count)):
        unencoded = Unencoded(list(chunks), encoding, shapes)
        loader = Streamed(unencoded, feeds, device, rows, ordinals, unencoded.row_bytes)
        how = "rows decoded in every epoch"
    else:
        encoding.drain(arrays := shapes.over(spool.space(shapes.size(count)), count), chunks)
        loader = Streamed(OnDisk(arrays, shapes), feeds, device, rows, ordinals, shapes.row_bytes)
        how = f"rows read from {spool_folder()} in every epoch"
    chunks.clear()
    return loader, arrays, how
