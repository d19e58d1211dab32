"""Turns records into the vectors that are searched."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from hpcc_dl.communicator import Communicator
from hpcc_dl.errors import DataError, ModelError, OptionError
from hpcc_dl.inference.scorer import Scorer
from hpcc_dl.matching import encoders
from hpcc_dl.matching.hits import Vectors
from hpcc_dl.matching.settings import NearestOptions
from hpcc_dl.progress import Listener
from hpcc_dl.records.columns import Array
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.source import Chunk

_ROWS_AT_ONCE = 2**14


class Vectoriser:
    def __init__(self, scorer: Scorer, options: NearestOptions, has_defaults: bool) -> None:
        """Rows from ECL have defaults in the place of missing values."""
        self._scorer, self._options, self._has_defaults = scorer, options, has_defaults
        preprocessing = scorer.members[0].preprocessing
        if preprocessing.pairing:
            raise ModelError(
                "Expected a model of single records, received one of pairs. Use link with it."
            )
        names = {feature.name for feature in preprocessing.features}
        self._made = next(iter(names & {encoders.TEXT, encoders.IMAGE}), "")
        if (options.fields or options.query_fields) and not self._made:
            raise OptionError("fields: expected none, as a trained model reads its own fields.")

    def of_chunk(self, side: str, chunk: Chunk) -> tuple[Vectors, dict[int, str]]:
        """Leaves out the rows that have none, and gives their problems by position.

        A row with nothing that the model knows is such a row even where bad rows fail.
        """
        options, blanks = self._options, Problems(chunk.ordinals, keep=True)
        if self._made:
            fields = (side == "queries" and options.query_fields) or options.fields
            column = encoders.as_read(chunk, self._made, fields)
            chunk = Chunk(chunk.ordinals, pa.record_batch({self._made: column}))
            is_blank = np.array([not value for value in column.to_pylist()])
            blanks.flag_rows(is_blank, "expected something to encode, received a blank.")
        scored = self._scorer.features(chunk, options.layer, True, self._has_defaults)
        if options.bad_rows == "fail" and (bad := sorted({*scored.problems} - {*blanks.found})):
            self._scorer.at(None, "*").features(chunk.take(np.array(bad)), options.layer)
        problems = scored.problems | blanks.found
        rows = Vectors(chunk.ordinals, scored.answers.outputs.astype(np.float32))
        rows = rows[~np.isin(np.arange(len(rows)), list(problems))]
        return (_directions(rows) if options.metric == "cosine" else rows), problems

    def of_side(
        self, side: str, chunks: Iterable[Chunk], comm: Communicator, listener: Listener
    ) -> Vectors:
        """This worker's queries or candidates. Every worker calls this together."""
        parts, left_out, first = [], 0, ""
        with naming(side):
            pieces = (piece for chunk in chunks for piece in chunk.pieces(_ROWS_AT_ONCE))
            for piece in self._scorer.watched(pieces):
                rows, problems = self.of_chunk(side, piece)
                parts.append(rows)
                left_out += len(problems)
                first = first or (problems[min(problems)] if problems else "")
        width, counts, firsts = zip(
            *comm.all_gather([parts[0].width if parts else 1, left_out, first]), strict=True
        )
        if sum(counts) and not comm.rank:
            listener.warn(f"Left out {sum(counts):,} of the {side}. {next(filter(None, firsts))}")
        parts.append(Vectors(np.zeros(0, np.int64), np.zeros((0, max(width)), np.float32)))
        ordinals = np.concatenate([part.ordinals for part in parts])
        whole = Vectors(ordinals, np.concatenate([part.values for part in parts]))
        return whole[ordinals.argsort()] if (np.diff(ordinals) < 0).any() else whole


def with_distances(hits: Array, metric: str) -> Array:
    """In the place of an index's squares."""
    squares = hits["distance"]
    hits["distance"] = squares / 2 if metric == "cosine" else np.sqrt(squares)
    return hits


def _directions(rows: Vectors) -> Vectors:
    """Between vectors of length 1, half the squared distance is 1 less the cosine.

    Zeros have no direction, so they are given one of their own, at right angles to all others.
    """
    lengths = np.linalg.norm(rows.values.astype(np.float64), axis=1, keepdims=True)
    values = np.hstack([rows.values / np.where(lengths > 0, lengths, 1), lengths == 0])
    return Vectors(rows.ordinals, values.astype(np.float32))


@contextmanager
def naming(side: str) -> Iterator[None]:
    try:
        yield
    except (DataError, OptionError) as error:
        raise type(error)(f"In the {side}: {error}") from error
