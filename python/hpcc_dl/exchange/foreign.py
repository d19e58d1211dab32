"""Reads records as a network that was trained elsewhere expects them: as they are."""

import dataclasses

from hpcc_dl.errors import DataError, listing
from hpcc_dl.exchange.origin import Origin
from hpcc_dl.networks.description import Blueprint
from hpcc_dl.preprocessing.encoders.arrays import Raw, Vector
from hpcc_dl.preprocessing.encoders.base import Seen
from hpcc_dl.preprocessing.encoders.numbers import UNSCALED, Number
from hpcc_dl.preprocessing.features import Feature, Wishes
from hpcc_dl.preprocessing.pipeline import arrange, fit_features
from hpcc_dl.records.columns import NUMERIC
from hpcc_dl.records.selection import Role
from hpcc_dl.records.source import Records
from hpcc_dl.records.subset import Subset
from hpcc_dl.tasks import registry
from hpcc_dl.training.preparation import fit_task

PIXEL_ROLES = ("pixels", "image")
_EXPECTED = "a network from elsewhere takes fields of numbers, or else one array or image"


def origin_of(rows: Records, blueprint: Blueprint) -> Origin:
    """The rows give the fields, the classes and what stands in for a missing number."""
    chunks, selection = rows.gather("learn the fields from"), rows.selection
    task, _ = fit_task(chunks, selection, blueprint, None)
    if task.parts:
        task, _ = fit_task(chunks, registry.as_amounts(selection), blueprint, None)
    task.encode_all(chunks)  # which refuses a bad target
    every = Subset.whole(sum(map(len, chunks)))
    features = [feature for feature, _ in fit_features(chunks, selection, every, _unscaled)]
    arrays = [feature.name for feature in features if feature.role != "number"]
    if arrays and len(features) > 1:
        raise DataError(
            f"features: {_EXPECTED}. Received {listing(feature.name for feature in features)}, "
            f"of which {arrays[0]} is an array."
        )
    return Origin(arrange(features, task.unscaled(), []), rows.layout)


def _unscaled(seen: Seen, role: Role | None, wishes: Wishes) -> Feature:
    if role is None and seen.kind != "data":
        role = Role("number" if seen.kind in NUMERIC else "vector")
    if seen.kind not in (*NUMERIC, "data", "set of number", "set of boolean"):
        raise _not_numbers(seen, seen.kind)
    feature = Feature.fit(seen, role, wishes)
    encoder = feature.encoder
    if isinstance(encoder, Number):
        encoder = Number(encoder.centre, UNSCALED, marks_missing=False)
    elif isinstance(encoder, Vector):
        encoder = Vector(encoder.shape, encoder.centres, [UNSCALED] * len(encoder.centres))
    elif feature.role not in PIXEL_ROLES:
        if not isinstance(encoder, Raw):
            raise _not_numbers(seen, feature.role)
        encoder = Raw(encoder.shape, encoder.dtype, 1.0, 0.0)
    return dataclasses.replace(feature, encoder=encoder)


def _not_numbers(seen: Seen, kind: str) -> DataError:
    return DataError(
        f'Field "{seen.field.name}" is a {kind}, but {_EXPECTED}. Exclude the field, or replace it '
        "with the numbers that the network was trained on."
    )
