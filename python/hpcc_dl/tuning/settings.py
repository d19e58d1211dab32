"""The options of a search and of cross-validation, beside those of training."""

from dataclasses import dataclass

from hpcc_dl.options import COUNT, FLAG, Options, one_of, option, whole

_SAMPLE = "of more rows, use a sample of about so many (default: a million, within 8 GB)"


@dataclass(frozen=True)
class SearchOptions(Options):
    method: str = option("tpe", one_of("tpe", "random", "grid"), "how trials are chosen")
    trials: int | None = option(None, COUNT, "how many to run (default: 20, or the whole grid)")
    finish_all: bool | None = option(None, FLAG, "do not stop weak trials early")
    sample_rows: int | None = option(None, COUNT, _SAMPLE)


@dataclass(frozen=True)
class FoldOptions(Options):
    folds: int = option(5, whole(2, 1_000), "how many parts the rows are cut into")
    sample_rows: int | None = option(None, COUNT, _SAMPLE)
