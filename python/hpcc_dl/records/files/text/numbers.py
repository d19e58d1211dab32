"""Reads numbers as people and spreadsheets write them."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from hpcc_dl.records.files.text.parser import Parser
from hpcc_dl.records.files.text.units import LONGEST_NUMBER, singular, unit_of

_NEGATIVE = re.compile(r"\((.+)\)|(.+)-|\N{MINUS SIGN}(.+)")
_NUMBER = {
    decimal: re.compile(
        rf"[-+]?(?:(?=[{decimal}]?\d)(?:\d*|[1-9]\d{{0,2}}(?:[{thousands} ']\d{{3}})+)"
        rf"(?:[{decimal}]\d*)?(?:e[-+]?\d+)?|inf|infinity)",
        re.ASCII | re.IGNORECASE,
    )
    for decimal, thousands in (".,", ",.")
}
_PLAIN = {".": str.maketrans("", "", ", '"), ",": str.maketrans(",", ".", ". '")}


@dataclass(frozen=True)
class Numbers(Parser):
    convention: str = "."
    """The decimal mark. The other mark, a space or an apostrophe may group thousands."""
    unit: str = ""
    """What stands beside every number, such as $ or kg."""

    expects = "a number"

    @cached_property
    def _spellings(self) -> re.Pattern[str]:
        stem = singular(self.unit)
        return re.compile(re.escape(stem) + "[sS]?" * (singular(f"{stem}s") == stem))

    def parse(self, cell: str) -> int | float | None:
        if len(cell) > LONGEST_NUMBER:
            return None
        if self.unit:
            cell, has_unit = self._spellings.subn("", cell, 1)
            if not has_unit:
                return None
        cell = unicodedata.normalize("NFKC", cell).strip()
        if negative := _NEGATIVE.fullmatch(cell):
            cell = "-" + "".join(negative.groups(""))
        if not _NUMBER[self.convention].fullmatch(cell):
            return None
        cell = cell.translate(_PLAIN[self.convention])
        number = float(cell)
        is_whole = cell.lstrip("+-").isdigit() and len(cell) < 99 and abs(int(cell)) < 2**63
        return int(cell) if is_whole else number

    def gather(self, values: list[int | float | None]) -> pa.Array:
        if any(isinstance(value, float) for value in values):  # Arrow will not round an integer
            values = [None if value is None else float(value) for value in values]
        return pa.array(values)

    def complaint(self, cell: str) -> str | None:
        unit = unit_of(cell)
        if unit == self.unit or Numbers(self.convention, unit).parse(cell) is None:
            return None
        expected = f"a number in {self.unit}" if self.unit else "a bare number"
        return f'expected {expected}, as in other rows, received "{cell}". Use one unit throughout'

    def cast(self, cells: pa.Array) -> pa.Array | None:
        # A cast that fails is slow, so the characters decide which to try.
        text = cells.buffers()[2].to_pybytes()
        if self.unit or b"x" in text or (self.convention == "," and b"." in text):
            return None
        if self.convention == "," and b"," in text:
            return pc.replace_substring(cells, ",", ".").cast(pa.float64())
        return cells.cast(pa.float64() if b"." in text or b"e" in text else pa.int64())


def has_codes(cells: pa.Array) -> bool:
    """Whether some cells are digits that a number would not keep: 01234, or twenty of them."""
    digits = pc.ascii_is_decimal(cells)
    if not digits.true_count:
        return False
    lengths = pc.binary_length(cells)
    codes = pc.and_(pc.starts_with(cells, "0"), pc.greater(lengths, 1))
    if pc.max(lengths).as_py() >= 19:
        huge = pc.greater(pc.utf8_lpad(cells, 99, "0"), f"{2**63 - 1:099}")
        codes = pc.or_(codes, huge)
    return bool(pc.and_(digits, codes).true_count)
