"""Leaves bad rows out of training, remembers why, and tells the user."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import pyarrow as pa

from hpcc_dl.communicator import Communicator
from hpcc_dl.errors import DataError
from hpcc_dl.preprocessing.pipeline import row_weights, target_fields
from hpcc_dl.records.columns import Array, as_floats, elements, kind_of
from hpcc_dl.records.labels import blank_out
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.source import Chunk
from hpcc_dl.tasks.targets import TargetField, flag_lacking_all

_NAMED = 3


@dataclass(frozen=True)
class Skipped:
    """The bad rows that one worker has met in one set of records."""

    reasons: dict[int, str] = field(default_factory=dict)  # by ordinal
    reported: set[int] = field(default_factory=set)  # those of them that the user has been told of
    counted: set[int] = field(default_factory=set)  # this worker's part of everybody's `reported`

    def note(self, chunk: Chunk, found: Mapping[int, str]) -> Array:
        """`found` is by position in the chunk. Gives true for each of those rows."""
        self.reasons.update({int(chunk.ordinals[row]): why for row, why in found.items()})
        is_bad = np.zeros(len(chunk), bool)
        is_bad[list(found)] = True
        return is_bad

    def screen(self, chunk: Chunk, selection: Selection) -> Chunk:
        """Drops rows that lack a target or a weight, which are read before anything is encoded."""
        problems, schema = Problems(chunk.ordinals, keep=True), chunk.columns.schema
        flag_lacking_all(targets := target_fields(schema, selection), chunk, problems)
        for target in targets:
            flag_infinite(target, chunk, problems)
        if name := selection.weight_field(schema.names):
            row_weights(name, chunk, problems)
        return chunk.filter(~self.note(chunk, problems.found))

    def warnings(self, comm: Communicator) -> list[str]:
        """Of the rows that any worker has met since the last call. All call this together."""
        reasons = dict(self.reasons)  # a thread may be adding to them
        new = {ordinal: reasons[ordinal] for ordinal in reasons.keys() - self.reported}
        self.reported.update(new)
        count, first = summary(new, comm, self.counted)
        if not count:
            return []
        rest = count - len(first)
        ending = f" And {rest:,} more." if rest else ""
        return [f"Skipped {count:,} bad row{'s' * (count > 1)}. {' '.join(first)}{ending}"]

    def check_some_are_good(self, own_rows: int, own_bad: int, comm: Communicator) -> None:
        """Every worker calls this together."""
        first = [why for _, why in sorted(dict(self.reasons).items())[:1]]
        rows, bad, whys = zip(*comm.all_gather([own_rows, own_bad, first]), strict=True)
        if sum(bad) == sum(rows) > 0:
            why = next(chain.from_iterable(whys))
            raise DataError(f"Expected some good rows, but all {sum(bad):,} are bad. {why}")


def summary(
    reasons: Mapping[int, str], comm: Communicator, counted: set[int] | None = None
) -> tuple[int, list[str]]:
    """How many bad rows all the workers have, and what is wrong with the first few.

    Two may have the same row, so each counts a part of the ordinals, but none already `counted`.
    """
    own = np.fromiter(reasons, np.int64, len(reasons))
    sent = comm.all_to_all([own[own % comm.size == rank].tobytes() for rank in range(comm.size)])
    counted = set() if counted is None else counted
    new = set(np.frombuffer(b"".join(sent), np.int64).tolist()) - counted
    counted |= new
    firsts = [(ordinal, reasons[ordinal]) for ordinal in np.sort(own)[:_NAMED].tolist()]
    counts, every = zip(*comm.all_gather([len(new), firsts]), strict=True)
    named = dict(chain.from_iterable(every))
    return sum(counts), [named[ordinal] for ordinal in sorted(named)[: min(_NAMED, sum(counts))]]


def flag_infinite(target: TargetField, chunk: Chunk, problems: Problems) -> None:
    column = blank_out(chunk.column(target.name), target.unknown)
    problems = problems.of_field(target.name)
    problems.flag_infinite(column)
    if kind_of(column.type) == "set of number" and pa.types.is_floating(column.type.value_type):
        content, lengths = elements(column)
        values = as_floats(content)
        problems.of_elements(lengths).flag(
            ~np.isfinite(values), lambda i: f"expected finite numbers, received {values[i]:g}."
        )
