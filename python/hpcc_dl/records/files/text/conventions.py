"""Settles the decimal mark or the date order of a column whose own cells leave it open."""

import re
from collections.abc import Collection, Iterator

import pyarrow as pa

from hpcc_dl.records.files.hints import Hints
from hpcc_dl.records.files.text.dates import Dates
from hpcc_dl.records.files.text.parser import Parser
from hpcc_dl.records.files.text.statistics import ColumnStatistics

TYPED = ""
"""In the place of a separator, for a format whose numbers always have a decimal point."""


class Conventions:
    """What is known of one file."""

    def __init__(
        self, statistics: Collection[ColumnStatistics], hints: Hints, separator: str
    ) -> None:
        self._hints, self._separator = hints, separator
        order = hints.date_order
        self._stated = {hints.decimal, order, "m.d.y" if order == "mdy" else order}
        # One column's 12,5 or 31/01/2024 shows how to read another's 1,234 or 01/02/2024.
        self._shown: set[str] = set()
        self._unchanged: set[str] = set()
        self._changed: set[str] = set()
        for stats in statistics:
            if stats.is_uniform() and len(parsers := self._candidates(stats)) == 1:
                trained, shown = hints.notation(stats.name), parsers[0].convention
                self._shown.add(shown)
                if before := trained.decimal or trained.date_order:
                    (self._unchanged if before == shown else self._changed).add(shown)

    def parsers(self, stats: ColumnStatistics) -> list[Parser]:
        """Those that the column may be read with. More than one leaves a doubt."""
        parsers = self._candidates(stats)
        if len(parsers) > 1:
            for preferred in self._preferences(stats, {one.convention for one in parsers}):
                parsers = [one for one in parsers if one.convention in preferred] or parsers
        return parsers

    def _candidates(self, stats: ColumnStatistics) -> list[Parser]:
        """The parsers that fit best, but a rare order of dates only if something speaks for it."""
        best = stats.best()
        asked = {*self._stated, self._hints.notation(stats.name).date_order}
        rare = {"m.d.y"} if _may_start_with_years(stats) else {"m.d.y", "ymd"}
        return [one for one in best if one.convention not in rare - asked] or best

    def _preferences(
        self, stats: ColumnStatistics, open_: set[str]
    ) -> Iterator[Collection[object]]:
        """The strongest evidence comes first."""
        is_number, separator = "." in open_, self._separator
        trained = self._hints.notation(stats.name)
        if is_number and (not stats.marks or (separator == TYPED and "." in stats.marks)):
            yield {"."}
        yield self._stated
        remembered = self._remembered_mark(stats) if is_number else trained.date_order
        if remembered in open_:
            rivals = (open_ - {remembered}) & self._shown
            is_standard = separator == "," and stats.marks == {remembered} == {"."}
            if is_standard or not rivals - self._unchanged:
                yield {remembered}
            elif (remembered in self._shown) != bool(rivals & self._changed):
                yield {remembered} if remembered in self._shown else self._changed
        elif remembered != "":
            yield self._shown
            if is_number and (separator == "," or trained.decimal != ","):
                yield self._customary(stats)

    def _remembered_mark(self, stats: ColumnStatistics) -> str | None:
        """Training tells only of the marks that it saw. Empty means that it cannot be trusted."""
        trained = self._hints.notation(stats.name)
        if trained.decimal in stats.marks:
            return trained.decimal
        if trained.thousands not in stats.marks:
            return None
        # Grouping is for show, and seldom survives a change from one kind of file to another.
        usual = "," if self._separator == ";" else "."
        if self._separator != trained.separator and trained.decimal != usual:
            return None if self._shown & {".", ","} else ""
        return trained.decimal

    def _customary(self, stats: ColumnStatistics) -> set[str]:
        """The decimal point, where it is safe to assume."""
        whole = {one.convention for one in stats.best() if stats.types[one] == pa.int64()}
        # Semicolons go with decimal commas, so among them 1.234 may be a whole number.
        is_safe = self._separator in (",", TYPED) or (whole == {","} and self._separator != ";")
        return {"."} if is_safe else set()


def _may_start_with_years(stats: ColumnStatistics) -> bool:
    """31/01/24 is taken to end in its year, unless the other reading makes better sense."""
    dates = {one.convention: one for one in stats.best() if isinstance(one, Dates)}
    if "ymd" not in dates:
        return False
    years = {order: stats.extremes[parser] for order, parser in dates.items()}
    if not all(year in dates["ymd"].reaching(*years["ymd"]).years for year in years["ymd"]):
        return False
    spans = {order: last - first for order, (first, last) in years.items()}
    has_dashes = all(re.match(r"\d\d-", cell) for cell in stats.examples)
    return has_dashes or spans["ymd"] < max(spans.values())
