"""Counts, over a whole file, how many of a column's cells each reading fits."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from hpcc_dl.errors import DataError
from hpcc_dl.records.files.simple_types import are_whole_days
from hpcc_dl.records.files.text.dates import MOMENT, Dates
from hpcc_dl.records.files.text.missing import missing_words, trimmed
from hpcc_dl.records.files.text.numbers import Numbers, has_codes, unit_of
from hpcc_dl.records.files.text.parser import Booleans, Lists, Reading

_READINGS = (Numbers("."), Numbers(","), Dates(), Dates("dmy"), Dates("mdy"), Booleans(), Lists())
_SAMPLE = 32
_MOST_EXAMPLES = 256


class Survey:
    """What has been seen of one column so far."""

    def __init__(self, name: str, missing: Sequence[str]) -> None:
        self.name = name
        self.count = 0
        """How many cells are not missing."""
        self.fits: Counter[Reading] = Counter()
        self.types: dict[Reading, pa.DataType] = {}
        self.has_times = False
        self.has_codes = False
        self._missing = missing_words(missing, in_text=False)
        self._readings: list[Reading] = list(_READINGS)
        self._examples: set[str] = set()

    def add(self, cells: pa.Array) -> None:
        cells = trimmed(cells, self._missing).drop_null()
        if len(cells) == 0:
            return
        sample = set(cells[:: len(cells) // _SAMPLE + 1].to_pylist())
        if len(self._examples) < _MOST_EXAMPLES:
            self._examples |= sample
        if self.count:
            favourites = self.best()
        else:
            if unit := unit_of(cells[0].as_py()):
                self._readings += [Numbers(".", unit), Numbers(",", unit)]
            favourites = [one for one in self._readings if all(_fitting(one, sample))]
        self.count += len(cells)
        self.has_codes = self.has_codes or has_codes(cells)

        # Readings that do not fit are slow, so they are tried only when they stand a chance.
        if len(cells) not in [self._try(reading, cells) for reading in favourites]:
            for reading in self._readings:
                if reading not in favourites and any(_fitting(reading, sample)):
                    self._try(reading, cells)

    def best(self) -> list[Reading]:
        """The readings that fit the most cells."""
        most = max(self.fits.values(), default=0)
        return [reading for reading in self._readings if most and self.fits[reading] == most]

    def is_uniform(self) -> bool:
        """Whether some reading fits every cell."""
        return self.count in self.fits.values()

    def is_meant_for(self, reading: Reading) -> bool:
        """Whether the cells that do not fit are strays, rather than a sign of a text column."""
        fits = self.fits[reading]
        strays = self.count - fits
        if strays <= self.count / 10 or (strays == 1 and fits > 1):
            return True
        akin = [other for other in self._readings if type(other) is type(reading)]
        words = sum(all(other.parse(cell) is None for other in akin) for cell in self._examples)
        # Two spellings are mixed, or a few words such as "unknown" stand among many values.
        return words == 0 or (words <= 3 and len(self._examples) - words > 10)

    def _try(self, reading: Reading, cells: pa.Array) -> int:
        """Counts the cells that fit, and widens the type that they need."""
        try:
            values = reading.read(cells)
            kinds = [values.type, self.types.get(reading, pa.null())]
            schemas = [pa.schema([("values", kind)]) for kind in kinds]
            self.types[reading] = pa.unify_schemas(schemas, promote_options="permissive").types[0]
        except (pa.ArrowException, OverflowError, UnicodeError) as error:
            raise DataError(
                f'Column "{self.name}": expected lists whose items are all of one type. '
                f"Mend them, or give the column a role of text. ({error})"
            ) from error
        fits: int = len(values) - values.null_count
        self.fits[reading] += fits
        if values.type == MOMENT:
            self.has_times = self.has_times or not are_whole_days(values)
        return fits


def _fitting(reading: Reading, cells: Iterable[str]) -> Iterator[bool]:
    return (reading.parse(cell) is not None for cell in cells)
