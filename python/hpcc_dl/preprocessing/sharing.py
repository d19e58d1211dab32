"""Gives one vocabulary to fields that pass through the same layer, so a word has one meaning."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from hpcc_dl.preprocessing.encoders.base import Seen, Tally
from hpcc_dl.preprocessing.features import Feature, Wishes
from hpcc_dl.records.selection import Role, resolve
from hpcc_dl.records.subset import Subset

# Where fields' roles differ, the first of these reads them all.
_WORDED = ("text", "name", "category", "tokens")


def with_shared_vocabularies(
    fitted: Sequence[tuple[Feature, Seen]],
    twins: Sequence[Sequence[Sequence[str]]],
    roles: Mapping[str, Role],
) -> list[Feature]:
    """Each of `twins` has the fields of some inputs that share a layer, place by place."""
    features = {feature.name: feature for feature, _ in fitted}
    seen = {feature.name: own for feature, own in fitted}
    for inputs in twins:
        resolved = [resolve("input", fields, list(seen)) for fields in inputs]
        for names in zip(*resolved, strict=False):
            own = [features[name] for name in names]
            if len({f.kind for f in own}) > 1 or any(f.role not in _WORDED for f in own):
                continue
            inferred = Role(min((feature.role for feature in own), key=_WORDED.index))
            role = next((roles[name] for name in names if name in roles), inferred)
            together = _end_to_end([seen[name] for name in names])
            joint = Feature.fit(together, role, Wishes(set(), {}, {}))
            for feature in own:
                encoder = joint.encoder
                if length := roles.get(feature.name, inferred).length:
                    encoder = replace(encoder, length=length)  # type: ignore[type-var]
                features[feature.name] = replace(feature, role=joint.role, encoder=encoder)
    return list(features.values())


def _end_to_end(fields: list[Seen]) -> Seen:
    """The training rows of several fields, as if they were one field's."""
    tables = [pa.table({"joint": seen.rows(seen.training)}) for seen in fields]
    table, first = pa.concat_tables(tables, promote_options="permissive"), fields[0]
    rows = np.tile(first.training.positions, len(fields))
    targets = None if first.targets is None else first.targets[rows]
    joint = Seen(table.field(0), table[0], Subset.whole(len(table)), [], targets)
    if len(tallies := [seen.tally for seen in fields if seen.tally]) < len(fields):
        return joint
    values = pa.concat_arrays([tally.values.cast(joint.field.type) for tally in tallies])
    return replace(joint, tally=Tally(values, np.concatenate([tally.counts for tally in tallies])))
