"""What a parser of cells does, and the parsers of booleans and of lists."""

from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any

import pyarrow as pa

from hpcc_dl import bounded


class Parser(ABC):
    """One way to read cells. A column's cells choose among them by which they fit."""

    expects: str
    """What a cell should be, as a message says it."""
    convention = ""
    """The value of --decimal or --date-order that asks for this parser."""

    @abstractmethod
    def parse(self, cell: str) -> Any:
        """The cell's value, or None if it does not fit."""

    def complaint(self, cell: str) -> str | None:
        """What to say of a cell that does not fit, if there is more than that it does not."""
        return None

    def cast(self, cells: pa.Array) -> pa.Array | None:
        """A short cut for the usual spelling, which may give up by raising `ArrowInvalid`."""
        return None

    def read(self, cells: pa.Array) -> pa.Array:
        """The cells' values, with nulls for those that do not fit."""
        with suppress(pa.ArrowInvalid):
            if (values := self.cast(cells)) is not None:
                return values
        coded = cells.dictionary_encode()
        return self.gather([*map(self.parse, coded.dictionary.to_pylist())]).take(coded.indices)

    def gather(self, values: list[Any]) -> pa.Array:
        return pa.array(values)


class Booleans(Parser):
    expects = "true or false"

    def parse(self, cell: str) -> bool | None:
        return {"true": True, "false": False}.get(cell.lower())


class Lists(Parser):
    expects = "a JSON list"

    def parse(self, cell: str) -> Any:
        try:
            return bounded.load_json(cell) if cell.startswith("[") else None
        except ValueError:
            return None
