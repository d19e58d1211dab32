"""The options of a review: their names, defaults and checks."""

from dataclasses import dataclass

from hpcc_dl.config import EvaluateOptions
from hpcc_dl.errors import OptionError
from hpcc_dl.options import POSITIVE, PROBABILITY, TEXT, one_of, option, whole

MOST_SEGMENTS = 200


@dataclass(frozen=True)
class LabelOptions(EvaluateOptions):
    label: str | None = option(None, TEXT, "a class or a target to judge, in the place of value")


@dataclass(frozen=True)
class SegmentOptions(LabelOptions):
    by: str = option("", TEXT, "a field, to measure each of its values, bands or periods")
    most: int | None = option(
        None, whole(1, MOST_SEGMENTS), "of those (default: 50 values, 10 bands or 24 periods)"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.most or self.label) and not self.by:
            raise OptionError("by: expected a field to go with most or label, received none.")


@dataclass(frozen=True)
class LiftOptions(LabelOptions):
    groups: int = option(10, whole(1, 1_000), "how many equal groups the rows are put in")


@dataclass(frozen=True)
class ThresholdOptions(LabelOptions):
    metric: str | None = option(
        None, one_of("f1", "accuracy", "balanced_accuracy"), "to make the most of (default: f1)"
    )
    precision: float | None = option(None, PROBABILITY, "the least wanted, with the most recall")
    recall: float | None = option(None, PROBABILITY, "the least wanted, with the most precision")
    false_positive_cost: float | None = option(None, POSITIVE, "of a false alarm")
    false_negative_cost: float | None = option(None, POSITIVE, "of a positive row that is missed")

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.false_positive_cost is None) != (self.false_negative_cost is None):
            raise OptionError("Expected the costs of both mistakes, received only one.")
        goals = {"metric": self.metric, "precision": self.precision, "recall": self.recall}
        goals["costs"] = self.false_positive_cost
        if len(given := [name for name, value in goals.items() if value is not None]) > 1:
            raise OptionError(f"Expected one goal for a threshold, received {' and '.join(given)}.")
