"""Refuses, or leaves out, the rows whose target or weight is unlike those of all the others."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace

import numpy as np

from hpcc_dl.communicator import Communicator
from hpcc_dl.data import samples
from hpcc_dl.data.skipping import Skipped, flag_infinite, summary
from hpcc_dl.errors import DataError
from hpcc_dl.preprocessing.pipeline import row_weights, target_fields
from hpcc_dl.records.columns import Array
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.source import Chunk
from hpcc_dl.tasks import screening
from hpcc_dl.tasks.base import Task
from hpcc_dl.tasks.outliers import Beyond, Outliers, wild_weights
from hpcc_dl.tasks.targets import TargetField, flag_lacking_all

_WAY_OUT = (
    "Mend it, or leave such rows out with badRows := 'skip'. If it is meant, use badRows := 'keep'."
)


@dataclass(frozen=True)
class Screening:
    selection: Selection
    bad_rows: str
    known: Task | None  # where a model already has one
    units: int | None = None  # of the network's output, where it states them

    def bad_ordinals(self, chunks: list[Chunk], skipped: Skipped, comm: Communicator) -> Array:
        """Those of this worker's rows to leave out, which it notes. All call this together."""
        for chunk in chunks if self.known else []:
            self._refuse_unknown(chunk)
        reasons: dict[int, str] = {}
        for flag in self._outliers(chunks, comm) if self.bad_rows != "keep" else []:
            for chunk in chunks:
                flag(chunk, problems := Problems(chunk.ordinals, keep=True))
                for row, why in problems.found.items():
                    reasons.setdefault(int(chunk.ordinals[row]), why)
        if self.bad_rows == "fail":
            count, firsts = summary(reasons, comm)
            if count:
                rows = f" There are {count:,} such rows." if count > 1 else ""
                raise DataError(f"{firsts[0]}{rows} {_WAY_OUT}")
        skipped.reasons.update(reasons)
        return np.array(list(reasons), np.int64)

    def _refuse_unknown(self, chunk: Chunk) -> None:
        """A model reads its targets in its own way, and would take a new "unknown" for a value."""
        if self.known and self.selection.unknown:
            self.known.check_target(self.selection)
            for target in target_fields(chunk.columns.schema, self.selection):
                flag_infinite(target, chunk, problems := Problems(chunk.ordinals))
                if target.unknown != self.known.part(target.name).task.fields[0].unknown:
                    flag_lacking_all([target], chunk, problems)

    def _fields(self, chunk: Chunk) -> tuple[list[dict[str, object]], str | None, str | None]:
        schema = chunk.columns.schema
        if self.known:
            self.known.check_target(self.selection)
        fields = self.known.fields if self.known else target_fields(schema, self.selection)
        for field in fields:  # a fault is found here, where a message can name the other fields
            chunk.column(field.name)
        exposure = self.selection.exposure_field(schema.names)
        if self.known and self.known.exposure:
            self.known.exposures(chunk.slice(0, 0), Problems(chunk.ordinals))
            exposure = self.known.exposure.name
        return list(map(asdict, fields)), self.selection.weight_field(schema.names), exposure

    def _outliers(self, chunks: list[Chunk], comm: Communicator) -> Iterator[Outliers]:
        # A worker that has no rows learns their fields from one that has.
        everybody = comm.all_gather(chunks and self._fields(chunks[0]))
        targets, weight, exposure = next(filter(None, everybody))
        fields = [TargetField(**target) for target in targets]
        if not (names := [*(field.name for field in fields), *filter(None, [weight, exposure])]):
            return
        rows, counts, _ = samples.of_fields(chunks, names, comm)
        if self.bad_rows == "skip":
            for flag in screening.unusable(fields, rows, self.selection, self.known):
                yield flag
                flag(rows, problems := Problems(rows.ordinals, keep=True))
                is_good = ~np.isin(np.arange(len(rows)), list(problems.found))
                rows, counts = rows.filter(is_good), counts[is_good]
            if not len(rows):
                return
        yield from screening.outliers(fields, rows, counts, self.selection, self.units, self.known)
        if weight:
            weights = row_weights(weight, rows, Problems(rows.ordinals))
            if (wild := wild_weights(weights, counts)).any():
                expected = f"a weight like the others, which reach {weights[~wild].max():.7g}"
                bounds = Beyond.of(TargetField(weight, "number", []), weights, wild, expected)
                yield replace(bounds, remark=", which outweighs them all").flag
