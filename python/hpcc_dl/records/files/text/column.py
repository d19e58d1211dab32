"""Converts a column's cells to the type that was decided for it."""

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from hpcc_dl.errors import DataError
from hpcc_dl.records.files.simple_types import simplified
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
