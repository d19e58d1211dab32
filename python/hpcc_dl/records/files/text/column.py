"""The second pass over a text file, which converts each column's cells to its type."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from hpcc_dl.errors import DataError
from hpcc_dl.records.files.limits import Batch, check_names
from hpcc_dl.records.files.notation import Notation
from hpcc_dl.records.files.simple_types import simplified
from hpcc_dl.records.files.text.cells import BLOCK_CELLS, Cells
from hpcc_dl.records.files.text.dates import MOMENT, Dates
from hpcc_dl.records.files.text.missing import blanked, missing_words, trimmed
from hpcc_dl.records.files.text.numbers import Numbers
from hpcc_dl.records.files.text.parser import Parser
from hpcc_dl.records.labels import blank_out


@dataclass(frozen=True)
class Column:
    name: str
    type: pa.DataType
    """A string with a parser spells plainly each cell that fits, and keeps any other as it is."""
    notation: Notation
    parser: Parser | None = None
    """None for text."""
    rivals: Sequence[Parser] = ()
    """The parsers that fit as well, and so must give the same values."""
    has_invalid_cells: bool = False
    """Whether some cell is known not to fit."""
    may_be_text: bool = False
    """Whether the user could still declare the column a category."""
    has_gaps: bool = True
    """Whether any cell could be missing. Looking for them takes time."""

    @property
    def is_suspect(self) -> bool:
        return self.has_invalid_cells or bool(self.rivals)

    @property
    def field(self) -> pa.Field:
        """With its notation, but not yet its type."""
        return self.notation.marking(pa.field(self.name, pa.null()))

    def read(self, cells: pa.Array, first_row: int, place: Callable[[int], str]) -> pa.Array:
        """Converts the cells that start at `first_row`. `place` says where a row is in the file."""
        missing = missing_words(self.notation.missing or (), self.notation.values)
        cells = blanked(cells, missing) if self.has_gaps else trimmed(cells)
        if self.parser is None:
            return _regularised(cells)
        values = self.parser.read(cells)
        is_lenient = self.type == pa.string()
        if values.null_count > cells.null_count and not is_lenient:
            row = pc.index(pc.and_(values.is_null(), cells.is_valid()), True).as_py()
            raise self._invalid(self.parser, cells[row].as_py(), place(first_row + row))
        for rival in self.rivals if values.null_count < len(values) else ():
            row = pc.index(pc.not_equal(values, rival.read(cells)), True).as_py()
            if row >= 0:
                raise self._ambiguous(self.parser, cells[row].as_py(), place(first_row + row))
        if is_lenient:
            plain = blank_out(values, self.notation.missing or ()).cast(pa.string())
            return pc.if_else(values.is_valid(), plain, _regularised(cells))
        values = _as_type(values, self.type)
        if isinstance(self.parser, Numbers):  # -999.0 is -999 too
            values = blank_out(values, self.notation.missing or ())
        return values if self.type == MOMENT else simplified(values)

    def _invalid(self, parser: Parser, cell: str, place: str) -> DataError:
        category = ", or give the column a role of category" if self.may_be_text else ""
        complaint = parser.complaint(cell) or (
            f'expected {parser.expects}, received "{cell[:80]}". Mend or delete the row, pass '
            f'--missing "{cell[:80]}" if it means that the value is unknown'
        )
        return DataError(f'Column "{self.name}", {place}: {complaint}{category}.')

    def _ambiguous(self, parser: Parser, cell: str, place: str) -> DataError:
        orders = " or ".join(
            f"--date-order {one.convention.replace('.', '')}" for one in (parser, *self.rivals)
        )
        doubt = (
            f"its day, month and year in more than one order. Say which with {orders}"
            if isinstance(parser, Dates)
            else 'decimals or thousands. Name the decimal mark with --decimal "." or --decimal ","'
        )
        return DataError(f'Column "{self.name}", {place}: "{cell}" could have {doubt}.')


def converted(cells: Cells, columns: Sequence[Column], shown: Mapping[str, str]) -> Iterator[Batch]:
    """`shown` has the columns to give verbatim, each with the name that the file has for it."""
    check_names(column.name for column in columns)
    # A file that is going to be refused is refused before any of it is used.
    if suspect := [column for column in columns if column.is_suspect]:
        for _ in _batches(cells, suspect, {}):
            pass
    return _batches(cells, columns, shown)


def _batches(cells: Cells, columns: Sequence[Column], shown: Mapping[str, str]) -> Iterator[Batch]:
    fields = [column.field for column in columns]

    def batch(block: pa.RecordBatch, first_row: int) -> Batch:
        given = defaultdict(
            lambda: pa.nulls(block.num_rows, pa.string()),
            zip(block.schema.names, block.columns, strict=True),
        )
        values = [one.read(cells.meant(given[one.name]), first_row, cells.place) for one in columns]
        schema = pa.schema(f.with_type(v.type) for f, v in zip(fields, values, strict=True))
        verbatim = pa.record_batch([given[name] for name in shown], list(shown.values()))
        return Batch(pa.record_batch(values, schema), verbatim)

    rows, step = 0, BLOCK_CELLS // max(1, len(columns))
    for block in cells.blocks():
        for start in range(0, block.num_rows, step):
            yield batch(block.slice(start, step), rows + start)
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
