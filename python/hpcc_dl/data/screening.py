"""Refuses, or leaves out, the rows whose target or weight is unlike those of all the others."""

import json
from dataclasses import asdict, dataclass

import numpy as np
import pyarrow as pa

from hpcc_dl.communicator import Communicator
from hpcc_dl.data.pooling import narrowed, pooled
from hpcc_dl.data.skipping import Skipped, flag_unusable
from hpcc_dl.errors import DataError
from hpcc_dl.preprocessing.pipeline import row_weights, target_fields
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.source import Chunk, ordinals_of
from hpcc_dl.tasks import registry
from hpcc_dl.tasks.base import Task
from hpcc_dl.tasks.outliers import wild_weights
from hpcc_dl.tasks.targets import TargetField

_WAY_OUT = (
    "Mend it, or leave such rows out with badRows := 'skip'. If it is meant, use badRows := 'keep'."
)


@dataclass(frozen=True)
class Screening:
    selection: Selection
    bad_rows: str
    known: Task | None  # where a model already has one
    units: int | None = None  # of the network's output, where it states them

    def apply(self, chunks: list[Chunk], skipped: Skipped, comm: Communicator) -> None:
        """Takes the rows out of the list, and notes them. Every worker calls this together."""
        for chunk in chunks if self.known else []:
            self._refuse_unknown(chunk)
        if self.bad_rows == "keep":
            return
        # A worker that has no rows learns their fields from one that has.
        targets, weight = next(filter(None, comm.all_gather(chunks and self._fields(chunks[0]))))
        fields = [TargetField(**target) for target in targets]
        if not (names := [field.name for field in fields] + [weight] * bool(weight)):
            return
        every = pooled((narrowed(chunk, names) for chunk in chunks), comm)
        found = self._outliers(every, fields, weight) if every else []
        if not (reasons := dict(json.loads(comm.broadcast(json.dumps(found).encode())))):
            return
        if self.bad_rows == "fail":
            rows = f" There are {len(reasons):,} such rows." if len(reasons) > 1 else ""
            raise DataError(f"{reasons[min(reasons)]}{rows} {_WAY_OUT}")
        skipped.reasons.update(reasons)
        left = [chunk.filter(~np.isin(chunk.ordinals, list(reasons))) for chunk in chunks]
        chunks[:] = filter(len, left)

    def _refuse_unknown(self, chunk: Chunk) -> None:
        """A model reads its targets in its own way, and would take a new "unknown" for a value."""
        if self.selection.unknown:
            for target in target_fields(chunk.columns.schema, self.selection):
                flag_unusable(target, chunk, Problems(chunk.ordinals))

    def _fields(self, chunk: Chunk) -> tuple[list[dict[str, object]], str | None]:
        schema = chunk.columns.schema
        if self.known:
            self.known.check_target(self.selection)
        fields = self.known.fields if self.known else target_fields(schema, self.selection)
        for field in fields:  # a fault is found here, where a message can name the other fields
            chunk.column(field.name)
        return list(map(asdict, fields)), self.selection.weight_field(schema.names)

    def _outliers(
        self, chunks: list[Chunk], fields: list[TargetField], weight: str | None
    ) -> list[tuple[int, str]]:
        """Each one's ordinal, and what is wrong with it."""
        rows = Chunk(ordinals_of(chunks), pa.concat_batches([chunk.columns for chunk in chunks]))
        problems = Problems(rows.ordinals, keep=True)
        registry.flag_outliers(fields, rows, self.selection, self.units, self.known, problems)
        if weight:
            weights = row_weights(weight, rows, Problems(rows.ordinals))
            most = weights[~(wild := wild_weights(weights))].max()
            problems.of_field(weight).flag(
                wild,
                lambda row: (
                    f"expected a weight like the others, which reach {most:.7g}, received "
                    f"{weights[row]:.7g}, which outweighs them all."
                ),
            )
        return [(int(rows.ordinals[row]), why) for row, why in problems.found.items()]
