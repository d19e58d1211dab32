"""The options of a search for neighbours, and of linking. The command reads these as it starts."""

from dataclasses import dataclass

from hpcc_dl.config import EvaluateOptions
from hpcc_dl.options import FLAG, TEXT, one_of, option, whole

MOST = whole(1, 10_000)


@dataclass(frozen=True)
class NearestOptions(EvaluateOptions):
    most: int = option(10, MOST, "how many neighbours a query")
    metric: str = option("cosine", one_of("cosine", "euclidean"), "the distance between vectors")
    exact: bool = option(False, FLAG, "try every pair, however many there are")
    layer: str = option("", TEXT, "a name or position (default: what feeds the last layer)")
    fields: str = option("", TEXT, "what an untrained encoder reads (default: every string)")
    query_fields: str = option("", TEXT, "and of the queries, where theirs have other names")
    bad_rows: str = option("fail", one_of("fail", "skip"), "skip leaves a bad row out")


@dataclass(frozen=True)
class LinkOptions(EvaluateOptions):
    candidates: int = option(10, MOST, "how many pairs to score for each record on the left")
