"""The second pass over a text file, which converts each column's cells to its type."""

import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from hpcc_dl.errors import DataError
from hpcc_dl.records.files.limits import check_names
from hpcc_dl.records.files.simple_types import simplified
from hpcc_dl.records.files.text.cells import Cells
from hpcc_dl.records.files.text.dates import Dates
from hpcc_dl.records.files.text.missing import missing_words, trimmed
from hpcc_dl.records.files.text.parser import Parser


@dataclass(frozen=True)
class Column:
    name: str
    type: pa.DataType
    missing: Sequence[str]
    parser: Parser | None = None
    """None for text."""
    alternative: Parser | None = None
    """A parser that fits as well, and so must give the same values."""
    has_invalid_cells: bool = False
    """Whether some cell is known not to fit."""
    may_be_text: bool = False
    """Whether the user could still declare the column a category."""

    def read(self, cells: pa.Array, first_row: int, place: Callable[[int], str]) -> pa.Array:
        """Converts the cells that start at `first_row`. `place` says where a row is in the file."""
        cells = trimmed(cells, missing_words(self.missing, in_text=self.parser is None))
        if self.parser is None:
            return _regularised(cells)
        values = self.parser.read(cells)
        if values.null_count > cells.null_count:
            row = pc.index(pc.and_(values.is_null(), cells.is_valid()), True).as_py()
            raise self._invalid(self.parser, cells[row].as_py(), place(first_row + row))
        if self.alternative and values.null_count < len(values):
            row = pc.index(pc.not_equal(values, self.alternative.read(cells)), True).as_py()
            if row >= 0:
                raise self._ambiguous(self.parser, cells[row].as_py(), place(first_row + row))
        return simplified(_as_type(values, self.type))

    def _invalid(self, parser: Parser, cell: str, place: str) -> DataError:
        category = ", or give the column a role of category" if self.may_be_text else ""
        return DataError(
            f'Column "{self.name}", {place}: expected {parser.expects}, received "{cell[:80]}". '
            f'Mend or delete the row, pass --missing "{cell[:80]}" if it means that the value '
            f"is unknown{category}."
        )

    def _ambiguous(self, parser: Parser, cell: str, place: str) -> DataError:
        doubt = (
            "the day or the month first. Say which with --date-order dmy or --date-order mdy"
            if isinstance(parser, Dates)
            else 'decimals or thousands. Name the decimal mark with --decimal "." or --decimal ","'
        )
        return DataError(f'Column "{self.name}", {place}: "{cell}" could have {doubt}.')


def converted(cells: Cells, columns: Sequence[Column]) -> Iterator[pa.RecordBatch]:
    check_names(column.name for column in columns)
    # A file that is going to be refused is refused before any of it is used.
    if suspect := [column for column in columns if column.has_invalid_cells or column.alternative]:
        for _ in _batches(cells, suspect):
            pass
    return _batches(cells, columns)


def _batches(cells: Cells, columns: Sequence[Column]) -> Iterator[pa.RecordBatch]:
    def batch(block: pa.RecordBatch, first_row: int) -> pa.RecordBatch:
        given = dict(zip(block.schema.names, block.columns, strict=True))
        absent = pa.nulls(block.num_rows, pa.string())
        return pa.record_batch(
            {
                column.name: column.read(given.get(column.name, absent), first_row, cells.place)
                for column in columns
            }
        )

    rows = 0
    for block in cells.blocks():
        if block.num_rows:
            yield batch(block, rows)
        rows += block.num_rows
    if not rows:
        yield batch(pa.record_batch({}), 0)


def _as_type(values: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_nested(kind) and values.type != kind:
        # Arrow cannot cast to a struct that has more fields.
        return pa.array(values.to_pylist(), kind)
    return values.cast(kind, safe=False)


def _regularised(text: pa.Array) -> pa.Array:
    """Spells alike what looks alike: accents as macOS stores them, and no-break spaces."""
    if pc.string_is_ascii(text).false_count == 0:
        return text
    coded = text.dictionary_encode()
    words = [unicodedata.normalize("NFC", word) for word in coded.dictionary.to_pylist()]
    spaced = pc.replace_substring(pa.array(words, pa.string()), "\N{NO-BREAK SPACE}", " ")
    return spaced.take(coded.indices)
