"""Gives the categories and words that a trained model has not met places after its own."""

import dataclasses

import numpy as np
import pyarrow as pa

from hpcc_dl.errors import listing
from hpcc_dl.preprocessing.encoders.base import Seen
from hpcc_dl.preprocessing.encoders.categories import MOST_ONE_HOT, Category, Tokens
from hpcc_dl.preprocessing.features import Feature
from hpcc_dl.preprocessing.pipeline import Preprocessing, unknown_values
from hpcc_dl.records import limits
from hpcc_dl.records.columns import Array
from hpcc_dl.records.labels import commonest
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
) -> tuple[list[Feature], list[str]]:
    """Gives the features, and any warnings. Only the feeds named `growable` gain codes."""
    schema = chunks[0].columns.schema
    roles = selection.roles_by_field([*schema.names, *unknown_values(schema, selection)])
    wished = {name.lower(): role for name, role in roles.items()}
    fixed = {
        feature.name
        for name, pool in earlier.features_by_feed.items()
        for feature in pool
        if name not in growable
    }
    features, warnings = [], []
    for feature in earlier.features:
        if isinstance(encoder := feature.encoder, Category | Tokens):
            column = pa.chunked_array([chunk.column(feature.name) for chunk in chunks])
            seen = Seen(pa.field(feature.name, column.type), column, training, feature.unknown)
            role = wished.get(feature.name.lower(), Role(feature.role))
            new = _new_values(encoder, seen, role) if seen.kind == feature.kind else []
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
            features.append(feature)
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


def _new_values(encoder: Category | Tokens, seen: Seen, role: Role) -> list[str]:
    """The commonest first, and no more than the role's vocabulary allows."""
    if isinstance(encoder, Category) and encoder.vocabulary:
        # Fitting would drop a field that never varies, as when the new rows are one new shop's.
        least_count = 1 if encoder.feed.kind == "flags" else 2
        met = list(commonest(seen.values, limits.VOCABULARY, least_count))
    else:
        met = encoder.fit(seen, role).vocabulary
    known = set(encoder.vocabulary)
    most = max(0, (role.vocabulary or limits.VOCABULARY) - len(known))
    return [value for value in met if value not in known][:most]
