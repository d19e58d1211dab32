"""Makes room in a trained model for the categories, words and sizes that it has not met."""

import dataclasses
from typing import Any

import numpy as np
import pyarrow as pa

from hpcc_dl.errors import listing
from hpcc_dl.preprocessing.encoders.base import Seen
from hpcc_dl.preprocessing.encoders.categories import MOST_ONE_HOT, Category, Text, Tokens
from hpcc_dl.preprocessing.encoders.numbers import reach
from hpcc_dl.preprocessing.features import Feature, Sequence
from hpcc_dl.preprocessing.pipeline import Counter, Preprocessing, unknown_values, wished_roles
from hpcc_dl.records import limits
from hpcc_dl.records.columns import SCALARS, Array
from hpcc_dl.records.labels import Vocabulary
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.selection import Role, Selection
from hpcc_dl.records.source import Chunk
from hpcc_dl.records.subset import Subset

NOWHERE = -1  # the origin of a code whose weights start at zero
# What a code that the model has not met is read as. An unknown one-hot category sets no flag.
_UNKNOWN = {"flags": NOWHERE, "ids": 0, "tokens": 1}


def with_new_values(
    earlier: Preprocessing,
    chunks: list[Chunk],
    selection: Selection,
    training: Subset,
    growable: set[str],
    count: Counter,
) -> tuple[list[Feature], list[str]]:
    """Gives the features, and any warnings. Only the feeds named `growable` gain codes."""
    roles = wished_roles(schema := chunks[0].columns.schema, selection)
    unknown = {name.lower(): own for name, own in unknown_values(schema, selection).items()}
    wished = {name.lower(): role for name, role in roles.items()}
    fixed = {
        feature.name
        for name, pool in earlier.features_by_feed.items()
        for feature in pool
        if name not in growable
    }
    features, warnings, met = [], [], []
    for feature in (_with_unknown(each, each.name, unknown) for each in earlier.features):
        column = pa.chunked_array([chunk.column(feature.name) for chunk in chunks])
        seen = Seen(pa.field(feature.name, column.type), column, training, feature.unknown)
        met.append((feature, seen))
    sides = earlier.pairing.names if earlier.pairing else {}  # which need no room for new values
    tallies = count(
        [(f, seen) for f, seen in met if isinstance(f.encoder, Category) and seen.kind in SCALARS]
    )
    for feature, sampled in met:
        seen = dataclasses.replace(sampled, tally=tallies.get(feature.name))
        if feature.name in sides:
            features.append(feature)
        elif isinstance(encoder := feature.encoder, Category | Tokens):
            role = wished.get(feature.name.lower(), Role(feature.role))
            fits = (
                seen.kind in SCALARS if isinstance(encoder, Category) else seen.kind == feature.kind
            )
            new = _new_values(encoder, seen, role) if fits else []
            is_flags = encoder.feed.kind == "flags"
            room = 0 if feature.name in fixed else MOST_ONE_HOT if is_flags else limits.VOCABULARY
            room = max(0, room - len(encoder.vocabulary))
            if new[room:] and isinstance(encoder, Category):
                warnings.append(
                    f'Field "{feature.name}": the starting model has no room for the new '
                    f"categories {listing(new[room:])}, so they are read as unknown."
                )
            grown = dataclasses.replace(encoder, vocabulary=encoder.vocabulary + new[:room])
            features.append(dataclasses.replace(feature, encoder=grown))
        else:
            features.append(_widened(feature, seen))
    return features, warnings


def origins(before: Preprocessing, after: Preprocessing) -> dict[str, Array]:
    """For each feed that has grown, the earlier code that each of its codes was read as."""
    found, pools = {}, after.features_by_feed
    for name, pool in before.features_by_feed.items():
        if (feed := before.feeds[name]) == after.feeds[name]:
            continue
        parts, start, unknown = [], 0, _UNKNOWN[feed.kind]
        for old, new in zip(pool, pools[name], strict=True):
            codes = old.encoder.feed.codes
            parts.append(np.arange(start, start + codes))
            origin = NOWHERE if unknown == NOWHERE else start + unknown
            parts.append(np.full(new.encoder.feed.codes - codes, origin))
            start += codes
        found[name] = np.concatenate(parts)
    return found


def _with_unknown(feature: Feature, path: str, unknown: dict[str, list[str]]) -> Feature:
    """With the values that mean "unknown" in the new rows, after its own."""
    if isinstance(encoder := feature.encoder, Sequence):
        members = [_with_unknown(each, f"{path}.{each.name}", unknown) for each in encoder.members]
        encoder = dataclasses.replace(encoder, members=members)
    every = list(dict.fromkeys(feature.unknown + unknown.get(path.lower(), [])))
    return dataclasses.replace(feature, unknown=every, encoder=encoder)


def _widened(feature: Feature, seen: Seen | None) -> Feature:
    """With bounds that take in the new rows too. A child dataset's fields lose theirs."""
    encoder: Any = feature.encoder
    if isinstance(encoder, Sequence):
        members = [_widened(member, None) for member in encoder.members]
        return dataclasses.replace(feature, encoder=dataclasses.replace(encoder, members=members))
    if not getattr(encoder, "bounds", None):
        return feature
    free = dataclasses.replace(feature, encoder=dataclasses.replace(encoder, bounds=[]))
    if seen is None:
        return free
    values = free.encode(seen.sample, Problems(np.arange(len(seen.sample)), keep=True))
    every = encoder.bounds + reach(values * encoder.feed.scale + encoder.feed.shift)
    bounds = [min(every), max(every)]
    return dataclasses.replace(feature, encoder=dataclasses.replace(encoder, bounds=bounds))


def _new_values(encoder: Category | Tokens, seen: Seen, role: Role) -> list[str]:
    """The commonest first, and no more than the role's vocabulary allows."""
    if isinstance(encoder, Category) and encoder.vocabulary:
        # Fitting would drop a field that never varies, as when the new rows are one new shop's.
        least_count = 1 if encoder.feed.kind == "flags" else 2
        met = list(seen.commonest(limits.VOCABULARY, least_count))
    else:
        met = encoder.fit(seen, role).vocabulary
    places = Vocabulary(encoder.vocabulary, is_strict=isinstance(encoder, Text)).positions(
        pa.array(met, pa.string())
    )
    most = max(0, (role.vocabulary or limits.VOCABULARY) - len(encoder.vocabulary))
    return [value for value, place in zip(met, places, strict=True) if place < 0][:most]
