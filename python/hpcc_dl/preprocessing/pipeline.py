"""All that stands between records and a network. It is fitted once, and stored in the model."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa

from hpcc_dl.errors import DataError
from hpcc_dl.preprocessing.coverage import Coverage, Watch
from hpcc_dl.preprocessing.encoders.base import Feed, Seen, Tally, code_type
from hpcc_dl.preprocessing.encoders.numbers import bin_edges
from hpcc_dl.preprocessing.features import Feature, Wishes, members_of
from hpcc_dl.preprocessing.pairs.pairing import NUMBERS, Pairing
from hpcc_dl.preprocessing.series.windowing import FEED, Windowing
from hpcc_dl.records.columns import NUMERIC, Array, as_floats, kind_of, notation_of
from hpcc_dl.records.parallel import in_order
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.selection import Role, Selection, resolve
from hpcc_dl.records.source import Chunk
from hpcc_dl.records.subset import Subset
from hpcc_dl.tasks import registry
from hpcc_dl.tasks.base import Task
from hpcc_dl.tasks.targets import TargetField

# Fields of these kinds lie side by side in one input. Any other field is an input of its own.
_POOLED = ("numbers", "flags", "ids")
# A paired field has dozens of comparisons, which would drown the one value of any other field.
_PAIR_GAIN = 0.25

# Fits a feature for a network that reads fields in its own way, given the role that was wished.
Reader = Callable[[Seen, Role | None, Wishes], Feature]
# Counts in all the records what the sample that each feature has seen could miss.
Counter = Callable[[Sequence[tuple[Feature, Seen]]], dict[str, Tally]]


@dataclass(frozen=True)
class Examples:
    """Encoded rows."""

    inputs: dict[str, Array]
    targets: Array | None = None
    weights: Array | None = None

    def __len__(self) -> int:
        return len(next(iter(self.inputs.values())))


@dataclass(frozen=True)
class Preprocessing:
    features: list[Feature]
    tasks: list[Task]  # one, which is all that is stored
    groups: list[list[str]] = dataclasses.field(default_factory=list)  # each input's, if several
    coverage: Coverage = dataclasses.field(default_factory=Coverage)
    # The edges of the bins of each column of each feed of numbers, if the network has bins.
    edges: dict[str, list[list[float]]] | None = None
    windowing: Windowing | None = None  # in place of features, where each row is a whole series
    pairing: Pairing | None = None  # compares the features that are two sides of one field

    @property
    def task(self) -> Task:
        (only,) = self.tasks
        return only

    @cached_property
    def fields(self) -> dict[str, list[str]]:
        """What it learns from, each with its column, or with its two sides' in a pair."""
        names, found = self.pairing.names if self.pairing else {}, dict[str, list[str]]()
        for feature in self.features:
            found.setdefault(names.get(feature.name, feature.name), []).append(feature.name)
        return found

    @cached_property
    def reconstructed(self) -> list[str]:
        """The feeds that are the target too."""
        return self.task.reconstructed(
            [n for n, feed in self.feeds.items() if not feed.is_embedded]
        )

    @cached_property
    def feeds(self) -> dict[str, Feed]:
        """The arrays that the network takes, by name."""
        return {name: feed for group in self.feeds_by_group for name, feed in group.items()}

    @cached_property
    def feeds_by_group(self) -> list[dict[str, Feed]]:
        if self.windowing:
            return [self.windowing.feeds]
        edges = self.edges or {}
        others = (feature for pool in self.pools[0].values() for feature in pool)
        gain = 1.0 if all(feature.is_constant for feature in others) else _PAIR_GAIN
        paired = {
            name: dataclasses.replace(feed, edges=edges.get(name, []), gain=gain)
            for name, feed in (self.pairing.feeds.items() if self.pairing else ())
        }
        return [
            {name: _feed_of(pool, edges.get(name, [])) for name, pool in pools.items()} | paired
            for pools in self.pools
        ]

    @cached_property
    def features_by_feed(self) -> dict[str, list[Feature]]:
        """The fields that lie side by side in each of the network's inputs."""
        return {name: pool for pools in self.pools for name, pool in pools.items()}

    @cached_property
    def pools(self) -> list[dict[str, list[Feature]]]:
        by_name = {feature.name: feature for feature in self.features}
        if pairing := self.pairing:
            return [_pooled([f for f in self.features if f.name not in pairing.names], "")]
        return [
            _pooled([by_name[name] for name in group], f"input{number}_")
            for number, group in enumerate(self.groups, 1)
        ] or [_pooled(self.features, "")]

    def inputs(self, chunk: Chunk, problems: Problems) -> dict[str, Array]:
        self.task.check_answers_rows()
        problems = problems.of_files(chunk.file_names)
        paired = self.pairing.inputs(chunk, problems) if self.pairing else {}
        return self.unpaired_inputs(chunk, problems) | paired

    def unpaired_inputs(self, chunk: Chunk, problems: Problems) -> dict[str, Array]:
        encoded = {}
        for name, features in self.features_by_feed.items():
            feed = self.feeds[name]
            parts = [feature.encode(chunk.column(feature.name), problems) for feature in features]
            if feed.kind in ("flags", "ids"):
                starts = np.cumsum([0, *(feature.encoder.feed.codes for feature in features)])
                # Fields share the flag 0, which stays off: no weight has been trained for it.
                parts = [
                    part + start * ((part > 0) | (feed.kind == "ids"))
                    for part, start in zip(parts, starts, strict=False)
                ]
            joined = np.concatenate(parts, axis=1) if len(parts) > 1 else parts[0]
            encoded[name] = joined.astype(feed.dtype, copy=False)
        return encoded

    def with_edges(self, sample: Chunk) -> Self:
        """With bins for each number, which hold about as many of these rows each."""
        problems, edges = Problems(sample.ordinals, keep=True), {}
        for name, pool in self.features_by_feed.items():
            if self.feeds[name].kind == "numbers":
                parts = (feature.encode(sample.column(feature.name), problems) for feature in pool)
                edges[name] = [bin_edges(column) for part in parts for column in part.T]
        if self.pairing:
            edges[NUMBERS] = list(map(bin_edges, self.pairing.inputs(sample, problems)[NUMBERS].T))
        return dataclasses.replace(self, edges=edges)

    @property
    def watches(self) -> list[Watch]:
        paired = self.pairing.fields if self.pairing else []
        return self.coverage.watches(self.features) + [w for f in paired for w in f.watches]

    def unknown_rows(self, chunk: Chunk, inputs: dict[str, Array], has_defaults: bool) -> Array:
        """Which rows hold nothing that the model knows."""
        tokens = {
            pool[0].name: inputs[name]
            for name, pool in self.features_by_feed.items()
            if self.feeds[name].kind == "tokens"
        }
        return self.coverage.unknown_rows(self.features, chunk, tokens, has_defaults)

    def examples(self, chunk: Chunk, weight_field: str | None) -> Examples:
        """Encodes rows with their targets, refusing any bad one. A series is backtested."""
        if own := self.windowing:
            windows = own.backtest(own.panel(own.rows(chunk))[0])
            return Examples({FEED: windows.inputs}, windows.targets)
        problems = Problems(chunk.ordinals)
        return Examples(
            self.inputs(chunk, problems),
            self.task.expected(chunk, problems),
            row_weights(weight_field, chunk, problems) if weight_field else None,
        )

    def to_json(self) -> dict[str, Any]:
        stored = dataclasses.asdict(self)
        (target,) = stored.pop("tasks")
        stored["pairing"] = self.pairing and self.pairing.to_json()
        return {"task": self.task.name, "target": target, **stored}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        features = [Feature.from_json(feature) for feature in stored["features"]]
        task = registry.from_json(stored["task"], stored["target"])
        coverage = Coverage(**stored.get("coverage", {}))
        windowing = Windowing.from_json(stored["windowing"]) if stored.get("windowing") else None
        groups, edges = stored.get("groups", []), stored.get("edges")
        pairing = Pairing.from_json(stored["pairing"], features) if stored.get("pairing") else None
        return cls(features, [task], groups, coverage, edges, windowing, pairing)


def fit_features(
    chunks: list[Chunk],
    selection: Selection,
    training: Subset,
    reader: Reader | None = None,
    targets: Array | None = None,
) -> Iterator[tuple[Feature, Seen]]:
    """Fits each feature to the training rows, and gives it with what it saw."""
    table = pa.Table.from_batches([chunk.columns for chunk in chunks])
    owners = _owners(table.schema)
    has_files = any(kind_of(field.type) == "data" for field in table.schema)
    chosen = selection.feature_fields(list(owners), has_files)
    roles = wished_roles(table.schema, selection)
    wishes = Wishes(set(chosen), roles, unknown_values(table.schema, selection))
    records = int(max(chunk.ordinals.max(initial=0) for chunk in chunks))

    def fit(name: str) -> tuple[Feature, Seen]:
        about = training, wishes.unknown.get(name, []), targets, records
        seen = Seen(table.field(name), table[name], *about, is_paired=name in paired)
        read = reader if reader and not seen.is_paired else Feature.fit
        return read(seen, wishes.roles.get(name), wishes), seen

    names = list(dict.fromkeys(owners[name] for name in chosen))
    paired = {name for sides in selection.sides(names).values() for name in sides}
    return in_order(fit, names)


def target_fields(schema: pa.Schema, selection: Selection) -> list[TargetField]:
    unknown = unknown_values(schema, selection)
    return [
        TargetField(each.name, kind_of(each.type), unknown.get(each.name, []), notation_of(each))
        for each in map(schema.field, selection.target_fields(schema.names))
    ]


def wished_roles(schema: pa.Schema, selection: Selection) -> dict[str, Role]:
    return selection.roles_by_field(list(dict.fromkeys([*schema.names, *_owners(schema)])))


def unknown_values(schema: pa.Schema, selection: Selection) -> dict[str, list[str]]:
    return selection.unknown_by_field(list(_owners(schema)))


def arrange(features: list[Feature], task: Task, inputs: Sequence[Sequence[str]]) -> Preprocessing:
    """`inputs` names the fields of each of the network's inputs."""
    groups = [resolve("input", names, [feature.name for feature in features]) for names in inputs]
    if groups:
        features = [
            feature for feature in features if any(feature.name in group for group in groups)
        ]
    found = Preprocessing(features, [task], groups)
    width = sum(math.prod(found.feeds[name].network_shape) for name in found.reconstructed)
    return dataclasses.replace(found, tasks=[task.with_inputs(width)])


def _feed_of(features: list[Feature], edges: list[list[float]]) -> Feed:
    parts = [feature.encoder.feed for feature in features]
    feed, codes = parts[0], sum(part.codes for part in parts)
    if feed.kind not in _POOLED:
        return feed
    width = sum(part.shape[0] for part in parts)
    return Feed(feed.kind, (width,), code_type(codes) if codes else feed.dtype, codes, edges=edges)


def _pooled(features: list[Feature], prefix: str) -> dict[str, list[Feature]]:
    pools: dict[str, list[Feature]] = {}
    for index, feature in enumerate(features):
        kind = feature.encoder.feed.kind
        pools.setdefault(prefix + (kind if kind in _POOLED else f"{kind}_{index}"), []).append(
            feature
        )
    return pools


def _owners(schema: pa.Schema) -> dict[str, str]:
    """Each name that a user can choose, with its column: a child dataset's fields share one."""
    owners = {}
    for field in schema:
        is_child = kind_of(field.type) == "child dataset"
        members = members_of(pa.array([], field.type.value_type)) if is_child else {}
        for name in [f"{field.name}.{member}" for member in members] or [field.name]:
            owners[name] = field.name
    return owners


def row_weights(name: str, chunk: Chunk, problems: Problems) -> Array:
    column = chunk.column(name)
    if (kind := kind_of(column.type)) not in NUMERIC:
        raise DataError(f'Field "{name}": expected a number to weigh rows by, received a {kind}.')
    weights = as_floats(column)
    problems.of_field(name).flag(
        ~((weights >= 0) & (weights < np.inf)),
        lambda row: f"expected a finite weight of at least 0, received {weights[row]:g}.",
    )
    return weights
