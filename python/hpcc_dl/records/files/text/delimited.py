"""Reads CSV and TSV: with Arrow while the file is regular, and with Python's parser if not.

Arrow is much the faster, but cannot do it all. It accepts a quote that is never closed, takes a
quote after a space as text, can only skip a row with a spare separator, and does not count lines.
"""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hpcc_dl.errors import DataError
from hpcc_dl.records.files.hints import Hints
from hpcc_dl.records.files.limits import Batch, check_names
from hpcc_dl.records.files.text.cells import BLOCK_BYTES, Cells, Row, gathered
from hpcc_dl.records.files.text.column import converted
from hpcc_dl.records.files.text.header import AROUND_NAMES, Header, find_header
from hpcc_dl.records.files.text.inference import infer
from hpcc_dl.records.files.text.numbers import Numbers
from hpcc_dl.records.files.text.splitting import split
from hpcc_dl.records.files.text.statistics import collect_statistics
from hpcc_dl.records.files.writer import unescaped

_UNNAMED = re.compile(r"(Unnamed: \d+)?")


class _Irregular(Exception):
    """The file needs the parser that is slower, but forgives more and counts lines."""


def read_delimited(path: Path, hints: Hints) -> Iterator[Batch]:
    header = find_header(path, hints)
    names = unescaped(pa.array(header.names, pa.string())).to_pylist()
    unnamed = {i: f"column_{i + 1}" for i, name in enumerate(names) if _UNNAMED.fullmatch(name)}
    names = [unnamed.get(place, name) for place, name in enumerate(names)]
    check_names(names)

    rows = partial(_rows, path, header, names)
    try:
        cells = Cells(names, partial(_blocks, path, header, names), rows, unescaped)
        statistics = collect_statistics(cells, hints)
    except _Irregular:
        cells = Cells(names, lambda: gathered(rows()), rows, unescaped)
        statistics = collect_statistics(cells, hints)

    shown = dict(zip(names, header.names, strict=True))
    for place, name in unnamed.items():
        stats = statistics[name]
        if not (stats.count or any(stats.absent) or shown[name]):
            del shown[name]
        numbers_the_rows = place == 0 and stats.types.get(Numbers()) == pa.int64()
        is_idle = not stats.count or (numbers_the_rows and stats.is_uniform())
        if is_idle and name not in hints.notations:
            del statistics[name]
    return converted(cells, infer(statistics.values(), hints, header.separator), shown)


def _blocks(path: Path, header: Header, names: list[str]) -> Iterator[pa.RecordBatch]:
    if header.pads_quotes or header.separator == " ":
        raise _Irregular
    options = {
        "read_options": pyarrow.csv.ReadOptions(
            column_names=names, skip_rows=header.lines, block_size=BLOCK_BYTES
        ),
        "parse_options": pyarrow.csv.ParseOptions(delimiter=header.separator),
        "convert_options": pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()), check_utf8=False
        ),
    }
    try:
        with pyarrow.csv.open_csv(pa.OSFile(str(path)), **options) as reader:
            for block in reader:
                # Arrow lets a quote that is never closed swallow the rows after it.
                texts = (column.buffers()[2].to_pybytes() for column in block.columns)
                if any(b"\n" in text or b"\r" in text for text in texts):
                    raise _Irregular
                yield _only_records(block, header)
    except pa.ArrowInvalid as error:
        raise _Irregular from error


def _only_records(block: pa.RecordBatch, header: Header) -> pa.RecordBatch:
    words, doubtful = pa.array(["", *header.words]), pa.scalar(True)
    for column in block.columns:
        doubtful = pc.and_(
            doubtful, pc.is_in(pc.utf8_lower(pc.utf8_trim(column, AROUND_NAMES)), words)
        )
        if not doubtful.true_count:
            return block
    rows = zip(*block.filter(doubtful).to_pydict().values(), strict=True)
    idle = pc.replace_with_mask(doubtful, doubtful, pa.array(map(header.is_no_record, rows)))
    return block.filter(pc.invert(idle))


def _pads_quotes(path: Path, separator: str) -> bool:
    """Unless spaces stand before opening quotes, those that start a value are kept."""
    padded = re.compile(f'(?<![^{re.escape(separator)}\n]) +"(?!"[^,;\t|\n])')
    with path.open(encoding="utf-8") as file:
        blocks = iter(lambda: file.read(BLOCK_BYTES) + file.readline(), "")
        return any(' "' in lines and padded.search(lines) for lines in blocks)


def _rows(path: Path, header: Header, names: list[str]) -> Iterator[Row]:
    # Empty cells at the end of a row, or of the header, come and go with the program that saved it.
    fewest = max((place for place, name in enumerate(header.names, 1) if name), default=0)
    with path.open(encoding="utf-8-sig", newline="") as file:
        for _ in range(header.lines):
            file.readline()
        skips = header.separator == " " or _pads_quotes(path, header.separator)
        rows = split(file, header.separator, header.lines, skipinitialspace=skips, strict=True)
        for cells, above, _ in rows:
            if not header.is_no_record(cells):
                if len(cells) < fewest or any(map(str.strip, cells[len(names) :])):
                    raise _ragged(above + 1, cells, header)
                yield above + 1, dict(zip(names, cells, strict=False))


def _ragged(line: int, cells: list[str], header: Header) -> DataError:
    return DataError(
        f"Line {line:,}: expected {len(header.names):,} values, one for each column, received "
        f'{len(cells):,}: "{header.separator.join(cells)[:80]}". Mend or delete the line, and '
        f"quote values that hold {header.separator!r}. If that is not the separator, "
        "name it with --separator."
    )
