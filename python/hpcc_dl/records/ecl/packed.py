"""Reads packed rows: the blocks of ECL's prepared data, and files of fixed-size records.

Prepared data is a set of blocks in any order. One whose `first` is 0 is the header: JSON that
holds the format's version, the layout and the selection. Every worker's share starts with one.
"""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hpcc_dl import bounded
from hpcc_dl.errors import DataError, OptionError
from hpcc_dl.records import limits
from hpcc_dl.records.ecl.layout import Layout, fixed_size, parse
from hpcc_dl.records.ecl.unpack import DAMAGED, unpack
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.source import Chunk, Records

FORMAT = 2  # which added decimals to the layout's types
_CHUNK_BYTES = 4 * 2**20
_MOST_RUNS = 256


class Block(NamedTuple):
    """A row of ECL's `np`."""

    first: int  # the ordinal of the first row
    sizes: bytes  # each row's byte count, as UNSIGNED4
    rows: bytes

    @property
    def following(self) -> int:
        return self.first + len(self.sizes) // 4


def read_blocks(blocks: Iterable[Block]) -> Records | None:
    """Opens prepared data. Gives None where there is none at all."""
    stream = iter(blocks)
    early: list[Block] = []
    for block in stream:
        if block.first == 0:
            layout, selection, own_layout = read_header(block)
            runs = _runs(chain(early, stream), block)
            return Records(selection, (join(layout, run) for run in runs), own_layout)
        early.append(block)
    if early:
        raise DataError("The prepared data has lost its header. Filter records before preparing.")
    return None


def read_header(block: Block) -> tuple[Layout, Selection, str]:
    """Gives the layout, the selection, and the layout's text if the records had that very one."""
    try:
        header: dict[str, Any] = bounded.load_json(block.rows)
        version = header["format"]
        if version in range(1, FORMAT + 1):
            own_layout = "" if header.get("is_converted") else header["layout"]
            return parse(header["layout"]), Selection.of(header["selection"]), own_layout
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DataError("The prepared data's header is damaged. Prepare it again.") from error
    raise DataError(
        f"The prepared data is of format {version}, and this runtime reads up to {FORMAT}. "
        "Upgrade the runtime with scripts/install."
    )


def join(layout: Layout, run: list[Block]) -> Chunk:
    """Decodes blocks as one chunk."""
    if any(len(block.sizes) % 4 or block.following >= 2**63 for block in run):
        raise DataError(DAMAGED)
    ordinals = np.concatenate([np.arange(block.first, block.following) for block in run])
    sizes = np.frombuffer(b"".join(block.sizes for block in run), "<u4")
    if sizes.max(initial=0) > limits.ROW_BYTES:
        raise DataError(
            f"Row {ordinals[sizes.argmax()]:,}: expected at most {limits.ROW_BYTES:,} bytes, "
            f"received {sizes.max():,}."
        )
    return Chunk(ordinals, unpack(layout, b"".join(block.rows for block in run), sizes))


def _runs(blocks: Iterable[Block], header: Block) -> Iterator[list[Block]]:
    """Sorts the interleaved blocks of several workers into runs that are worth decoding."""
    growing: dict[int, tuple[list[Block], int]] = {}  # by the ordinal that each waits for
    has_long_runs = False
    for block in blocks:
        if block.first == 0:
            if block != header:
                raise DataError(
                    "The prepared data mixes two layouts or targets. "
                    "Join the records first, and prepare them once."
                )
            continue
        run, size = growing.pop(block.first, ([], 0))
        run.append(block)
        size += len(block.rows)
        if size >= _CHUNK_BYTES or block.following in growing:
            has_long_runs = True
            yield run
        else:
            growing[block.following] = run, size
        if len(growing) > _MOST_RUNS:  # a worker's shard, in which no two runs adjoin
            yield from _merged(growing.values())
            growing.clear()
    # Merging across a run that has gone would put the chunks out of order.
    yield from (run for run, _ in growing.values()) if has_long_runs else _merged(growing.values())


def _merged(runs: Collection[tuple[list[Block], int]]) -> Iterator[list[Block]]:
    blocks = sorted(block for run, _ in runs for block in run)
    count = max(1, sum(size for _, size in runs) // _CHUNK_BYTES)
    bounds = [len(blocks) * n // count for n in range(count + 1)]
    return (blocks[start:end] for start, end in pairwise(bounds) if start < end)


def read_fixed_file(path: Path, layout_text: str) -> Iterator[pa.RecordBatch]:
    """Reads a file of the kind that `dfuplus format=fixed` sprays."""
    layout = parse(layout_text)
    size = fixed_size(layout)
    if size is None:
        loose = next(field.name for field in layout if field.size is None)
        raise OptionError(f'Layout: expected a size for "{loose}", as in STRING20 or DATA784.')
    total = path.stat().st_size
    if total % size:
        raise DataError(
            f"{path}: expected whole records of {size:,} bytes, received {total:,} bytes, which "
            f"leaves {total % size:,} over. Does the layout match the file's record size?"
        )
    with path.open("rb") as file:
        while rows := file.read(size * max(1, _CHUNK_BYTES // size)):
            yield unpack(layout, rows, np.full(len(rows) // size, size))
