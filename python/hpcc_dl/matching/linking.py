"""Puts two sets of records before a model of pairs, whose fields have the sides' prefixes."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from hpcc_dl.communicator import Communicator
from hpcc_dl.errors import DataError, ModelError, did_you_mean, listing
from hpcc_dl.inference.scorer import Scorer
from hpcc_dl.matching.blocking import Postings
from hpcc_dl.matching.hits import ranks
from hpcc_dl.matching.settings import LinkOptions
from hpcc_dl.matching.vectors import naming
from hpcc_dl.models.model import Model
from hpcc_dl.records.columns import Array
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.source import Chunk

SIDES = ("left", "right")
_PAIRS_AT_ONCE = 2**15


class Linker:
    def __init__(self, model: Model) -> None:
        pairing = model.members[0].preprocessing.pairing
        if pairing is None:
            raise ModelError(
                "Expected a model of pairs, received one of single records. "
                "Train it on Datasets.pairs, or with --pairs."
            )
        self._fields = [field for field in pairing.fields if field.kind != "vector"]
        spelt = {side.name for field in self._fields for side in field.sides}  # never refused
        self._checked = [feature for feature in model.features if feature.name not in spelt]
        # Each of the model's fields, with its side and its name in that side's own records.
        self.sources: dict[str, tuple[int, str]] = {}
        for name in (feature.name for feature in model.features):
            fitting = [p for p in pairing.prefixes if name.lower().startswith(p.lower())]
            prefix = max(fitting, key=len, default="")
            self.sources[name] = int(prefix == pairing.prefixes[1]), name[len(prefix) :]

    def candidates(
        self, left: list[Chunk] | None, right: list[Chunk], options: LinkOptions, comm: Communicator
    ) -> Iterator[Array]:
        """This worker's best for everybody's left records. Without those, `right` is both sides."""
        if not self._fields:
            raise ModelError(
                "Expected a model that pairs some text, number or date, by which to find "
                "candidates. This one pairs only vectors: use nearest to find their candidates."
            )
        queries = right if left is None else left
        for side, chunks in enumerate((queries, right)):
            for chunk in chunks:
                self._check(chunk, side)
        most = options.candidates + (left is None)
        postings = Postings(right, partial(self._spelt, side=1), most, comm)
        for hits in postings.search(queries, partial(self._spelt, side=0)):
            others = hits[hits["query"] != hits["candidate"]] if left is None else hits
            yield others[ranks(others["query"]) <= options.candidates]

    def matches(
        self, scorer: Scorer, hits: Array, left: list[Chunk] | None, right: list[Chunk]
    ) -> Iterator[tuple[Array, Array]]:
        """What Thor does with the candidates, in one process: those that match, and how likely.

        Each side is one chunk at most. The first answer is empty, so that there always is one.
        """
        if left is None:  # either of a pair may have found the other
            hits["query"], hits["candidate"] = np.sort([hits["query"], hits["candidate"]], axis=0)
        hits = hits[np.unique(hits["query"] << 32 | hits["candidate"], return_index=True)[1]]
        yield hits[:0], np.zeros(0)

        def paired(own: Array) -> Chunk:
            lefts = (left or right)[0].columns.take(own["query"] - 1)
            return self._paired(own["query"], lefts, right[0].columns.take(own["candidate"] - 1))

        pieces = [hits[at : at + _PAIRS_AT_ONCE] for at in range(0, len(hits), _PAIRS_AT_ONCE)]
        for own, pairs in zip(pieces, scorer.watched(map(paired, pieces)), strict=True):
            answers = scorer.score(pairs).answers
            is_match = scorer.task.one_hot(answers.outputs)[:, 1] == 1
            yield own[is_match], answers.value[is_match]

    def _paired(self, ordinals: Array, *sides: pa.RecordBatch) -> Chunk:
        """Rows of the left records and of the right, side by side as the model reads them."""
        chunks = [Chunk(ordinals, rows) for rows in sides]
        columns = {
            name: self._column(chunks[side], name) for name, (side, _) in self.sources.items()
        }
        return Chunk(ordinals, pa.record_batch(columns))

    def renamed(self, chunk: Chunk) -> Chunk:
        """The same, from pairs that ECL has joined. Their fields start with left_ and right_."""
        rows, names = chunk.columns, chunk.columns.schema.names
        sides = (
            pa.record_batch({n.partition("_")[2]: rows[n] for n in names if n.startswith(side)})
            for side in SIDES
        )
        return self._paired(chunk.ordinals, *sides)

    def _column(self, chunk: Chunk, name: str) -> pa.Array:
        """Records may name a field with its prefix or without."""
        (side, own), present = self.sources[name], chunk.columns.schema.names
        for spelling in (own, name):
            if spelling.lower() in map(str.lower, present):
                return chunk.column(spelling)
        hint = did_you_mean(own, present) or f"They have: {listing(present)}."
        raise DataError(
            f'The model needs the field "{own}", which the {SIDES[side]} records lack. {hint}'
        )

    def _check(self, chunk: Chunk, side: int) -> None:
        """Finds a bad value while its row is still the user's own, and not a pair."""
        columns = {n: self._column(chunk, n) for n, (s, _) in self.sources.items() if s == side}
        with naming(f"{SIDES[side]} records"):
            for feature in self._checked:
                if feature.name in columns:
                    feature.encode(columns[feature.name], Problems(chunk.ordinals))

    def _spelt(self, chunk: Chunk, side: int) -> list[pa.Array]:
        return [
            field.spelt(self._column(chunk, field.sides[side].name), side) for field in self._fields
        ]
