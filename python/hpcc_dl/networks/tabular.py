"""The network for tables, after TabM and RealMLP: its sizes, how it is trained, and its pieces.

The pieces are made of Keras's own layers, so that Keras alone can load an exported model.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from keras import KerasTensor, initializers, layers, regularizers

from hpcc_dl.config import FitOptions
from hpcc_dl.networks.catalog import Layer

# Each number times a row of weights, and each member's or number's values times its own matrix.
SPREAD, APART = "bk,ko->bko", "bki,kio->bko"
MEAN_OF_MEMBERS = "mean_of_members"
SPACE: list[dict[str, Any]] = [
    {"name": "hidden", "choices": ["128", "128, 128", "128, 128, 128", "256, 256, 256"]},
    {"name": "dropout", "low": 0.0, "high": 0.4},
    {"name": "learning_rate", "low": 0.002, "high": 0.03, "logarithmic": True},
    {"name": "weight_decay", "low": 0.01, "high": 1.0, "logarithmic": True},
]

_WIDTH = 8  # of a number's or a category's embedding
_MOST_BINS_A_ROW, _MOST_VALUES_A_ROW = 4_096, 512  # a wide table has less for each number
_CATEGORY_PRIOR = 30.0  # against the sum of all the rows' losses
_STRONGEST_PRIOR = 0.005  # against their mean: more, and embeddings vanish before they are of use
_FEW_ROWS, _ROWS_TO_SPARE, _MANY_ROWS = 2_000, 10_000, 200_000
_FEW_EDGES, _BY_RANK = 32, 0.2
_RATE, _LEAST_RATE = 0.01, 0.002
_RARE_ROWS_A_BATCH, _LARGEST_BATCH, _LEAST_STEPS_AN_EPOCH = 16, 4_096, 16
_EVENTS_A_BATCH = 100


class Scale(NamedTuple):
    """What sizes follow from."""

    rows: int  # to train on
    for_gpu: bool
    rare_share: float = 0.0  # of the rows outside the commonest class, if those are rare
    event_share: float = 1.0  # of the rows whose count or amount is above 0


ANY_SCALE = Scale(_FEW_ROWS, for_gpu=False)  # to check a description by, before there are rows


def network(
    scale: Scale, hidden: Sequence[int] = (), members: int = 0, dropout: float = 0.1
) -> list[Layer]:
    width = 64 if scale.rows < _FEW_ROWS else 128
    if scale.for_gpu:
        width *= 2 if scale.rows < _MANY_ROWS else 4
    members, spelt = members or (16 if scale.for_gpu else 4), bins(scale)
    for units in hidden or [width] * 3:
        spelt.append({"type": "members", "members": members, "units": units})
        spelt.append({"type": "Dropout", "rate": dropout})
    return [*spelt, {"type": "Head"}]


def with_recipe(options: FitOptions, scale: Scale, is_validated: bool) -> FitOptions:
    """Fills in the options that the user left unset."""
    root = math.sqrt(scale.rows)
    batch_size = min(2_048 if scale.for_gpu else 512, 2 ** round(math.log2(4 * root)))
    steps = 10 * root
    is_muon = options.optimizer in ("auto", "muon") and options.amsgrad is None
    is_muon = is_muon and options.backend != "tensorflow"
    # So few steps are enough only at this recipe's own pace.
    if is_muon and not (options.epochs or options.batch_size or options.learning_rate):
        epochs = min(50, math.ceil(steps * batch_size / scale.rows))
        patience = max(3, epochs // 4) if is_validated else None
        options = options.with_defaults(epochs=epochs, patience=patience)
        # Muon's steps are of one size, so batches that hardly meet a rare class would only wander.
        # So would those that meet few claims, which are mostly chance.
        if scale.event_share < 0.5:
            batch_size = _enlarged(batch_size, _EVENTS_A_BATCH / scale.event_share, scale)
        if 0 < (met := batch_size * scale.rare_share / _RARE_ROWS_A_BATCH) < 1:
            batch_size = _enlarged(batch_size, batch_size / met, scale)
            options = options.with_defaults(learning_rate=max(_LEAST_RATE, _RATE * math.sqrt(met)))
    options = options.with_defaults(batch_size=batch_size, warmup=0.03)
    if options.backend != "tensorflow" and options.strategy != "server":
        options = options.with_defaults(weight_average=0.97)
    if not is_muon:
        return options
    # Over a long run, the same decay would make the network forget its earlier batches.
    decay = min(0.1, 200 / steps)
    return options.with_defaults(optimizer="muon", learning_rate=_RATE, weight_decay=decay)


def _enlarged(batch_size: int, wanted: float, scale: Scale) -> int:
    most = min(_LARGEST_BATCH, scale.rows / _LEAST_STEPS_AN_EPOCH, wanted)
    return max(batch_size, int(2 ** round(math.log2(most))))


def refits(options: FitOptions, scale: Scale) -> bool:
    """Only where the user has left the run's length and the validation rows to us."""
    chosen = (options.epochs, options.minutes, options.split, options.label_smoothing)
    is_open = not any(chosen) and options.validation_share is None
    return is_open and options.schedule != "plateau" and scale.rows < _ROWS_TO_SPARE


def bins(scale: Scale, most: int = 0, width: int = 0) -> list[Layer]:
    return [{"type": "bins", "bins": Bins(most, width, scale.rows, scale.rare_share > 0)}]


@dataclass(frozen=True)
class Bins:
    """Embeds the fields of a table. A size of 0 follows from how many numbers there are."""

    most: int
    width: int
    rows: int
    splits_tails: bool = False

    def of_numbers(self, values: KerasTensor, name: str, edges: list[list[float]]) -> KerasTensor:
        """A learnt function of each number, which is a straight line within each of its bins."""
        most = self.most or max(4, _MOST_BINS_A_ROW // len(edges))
        width = self.width or max(2, min(_WIDTH, _MOST_VALUES_A_ROW // len(edges)))
        slopes, offsets = _ramps(
            list(map(_with_tails, edges)) if self.splits_tails else edges, most
        )
        ramps = layers.EinsumDense(
            SPREAD,
            slopes.shape,
            "hard_tanh",
            "ko",
            initializers.Constant(slopes.tolist()),
            initializers.Constant(offsets.tolist()),
            trainable=False,
            name=f"{name}_bins",
        )
        small = initializers.RandomNormal(stddev=0.3 / math.sqrt(slopes.shape[1]))
        embed = layers.EinsumDense(
            APART, (len(edges), width), kernel_initializer=small, name=f"{name}_embedding"
        )
        return layers.Flatten(name=f"{name}_flat")(embed(ramps(values)))

    def of_categories(self, ids: KerasTensor, name: str, codes: int) -> KerasTensor:
        """Every step draws a value's embedding towards 0, and only its own rows hold it away."""
        prior = regularizers.L2(min(_CATEGORY_PRIOR / self.rows, _STRONGEST_PRIOR))
        embed = layers.Embedding(
            codes, self.width or _WIDTH, embeddings_regularizer=prior, name=f"{name}_embedding"
        )
        return layers.Flatten(name=f"{name}_flat")(embed(ids))


def members(
    values: KerasTensor, name: str, members: int, units: int, activation: str = "silu"
) -> KerasTensor:
    """A dense layer for each member. They all take flat rows, or else each takes its own."""
    limit = math.sqrt(3 / values.shape[-1])
    first = initializers.RandomUniform(-limit, limit)
    if len(values.shape) == 2:
        wide = layers.Dense(members * units, activation, kernel_initializer=first, name=name)
        return layers.Reshape((members, units), name=f"{name}_apart")(wide(values))
    if values.shape[1:-1] != (members,):
        raise ValueError(f"Expected flat rows, or those of {members} members.")
    return layers.EinsumDense(APART, (members, units), activation, "ko", first, name=name)(values)


def _with_tails(edges: list[float]) -> list[float]:
    """As many edges, spaced more by value than by rank, for a rare class.

    Every bin learns at one pace, so bins of equal rows level out in the tails, where its rows are.
    """
    if len(edges) <= _FEW_EDGES:
        return edges
    ranks, values = np.linspace(0, 1, len(edges)), np.subtract(edges, edges[0]) / np.ptp(edges)
    return list(np.interp(ranks, _BY_RANK * ranks + (1 - _BY_RANK) * values, edges).tolist())


def _ramps(edges: list[list[float]], most: int) -> np.ndarray:
    """The slope and the offset of a line for each bin, which rises from -1 to 1 across it."""
    count = max(1, min(most, max(map(len, edges)) - 1))
    slopes, offsets = both = np.zeros((2, len(edges), count))
    for number, every in enumerate(edges):
        places = np.linspace(0, len(every) - 1, min(len(every), count + 1)).round().astype(int)
        own = np.take(every, places)
        slopes[number, : len(own) - 1] = slope = 2 / np.diff(own)
        offsets[number, : len(own) - 1] = -1 - slope * own[:-1]
    return both
