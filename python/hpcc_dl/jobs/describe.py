"""Says how each field would be read, before any training. Each worker sums up its own rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcc_dl.communicator import SINGLE_PROCESS, Communicator
from hpcc_dl.config import FitOptions
from hpcc_dl.data import pooling, samples, store
from hpcc_dl.errors import OptionError
from hpcc_dl.preprocessing import keys
from hpcc_dl.preprocessing.encoders.dates import Date, as_days
from hpcc_dl.preprocessing.encoders.pictures import Picture
from hpcc_dl.preprocessing.features import Sequence, members_of
from hpcc_dl.preprocessing.pairs.fields import roles_of
from hpcc_dl.preprocessing.pairs.fitting import paired_fields
from hpcc_dl.preprocessing.pipeline import fit_features, target_fields, unknown_values, wished_roles
from hpcc_dl.preprocessing.splits import random_keys, text_keys
from hpcc_dl.records.columns import NUMERIC, SCALARS, Array, as_floats, elements, kind_of
from hpcc_dl.records.labels import blank_out, distinct_labels
from hpcc_dl.records.retyping import numbers_in
from hpcc_dl.records.selection import Selection, one_field
from hpcc_dl.records.source import Chunk, Records, no_rows, ordinals_of
from hpcc_dl.records.subset import Subset
from hpcc_dl.tasks import registry

_DATE_DIGITS = ((pc.year, 10_000), (pc.month, 100), (pc.day, 1))


@dataclass(frozen=True)
class FieldSummary:
    field: str
    role: str
    missing_share: float
    minimum: float  # of a number's or a date's values, and of anything else's lengths
    maximum: float
    distinct: int  # of the values, or of a set's elements; 0 for DATA and child datasets


def describe(records: Records, comm: Communicator = SINGLE_PROCESS) -> list[FieldSummary]:
    """The first worker is given each field's summary. A child dataset's follow it, by its rows."""
    if records.selection.time:
        raise OptionError("describe: expected rows from Datasets.fromRecords, received series.")
    chunks, selection = store.receive(records, FitOptions(hold="stream")), records.selection
    if not any(comm.all_gather(len(chunks))):
        raise no_rows("describe")
    schema = pooling.schema_of(chunks, comm)
    targets = target_fields(schema, selection)
    sample, _ = samples.of_rows(chunks, comm)
    roles, orders = pooling.of_first(sample and _readings(sample, selection), comm)
    del sample
    if targets:
        rows = samples.of_fields(chunks, [field.name for field in targets], comm).rows
        tasks = zip(targets, registry.task_names(targets, [rows], selection), strict=True)
        roles |= {field.name: f"{task} target" for field, task in tasks}
    found, unknown = [], unknown_values(schema, selection)
    for field in schema:
        for name in _members(field.name, pa.array([], field.type)):
            columns = (_members(field.name, chunk.column(field.name))[name] for chunk in chunks)
            known = (blank_out(column, unknown.get(name, [])) for column in columns)
            found += _summary(name, roles.get(name, "excluded"), orders.get(name), known, comm)
    return found


def _readings(sample: list[Chunk], selection: Selection) -> tuple[dict[str, str], dict[str, str]]:
    """The fields' roles, and the order of the day and the month in those that hold dates."""
    schema, roles, orders = sample[0].columns.schema, {}, {}
    order = np.argsort(ordinals_of(sample), kind="stable")
    if weight := selection.weight_field(schema.names):
        roles[weight] = "weight"
    if exposure := selection.exposure_field(schema.names):
        roles[exposure] = "exposure"
    fitted = []
    for feature, seen in fit_features(sample, selection, Subset(order, len(order))):
        fitted.append((feature, replace(seen)))  # a copy, without the rows that it has cached
        is_key = feature.role == "number" and feature.is_constant and keys.is_key(seen)
        roles[feature.name] = "key" if is_key else feature.role
        if isinstance(feature.encoder, Picture):
            roles[feature.name] += str(feature.encoder.shape)
        members = feature.encoder.members if isinstance(feature.encoder, Sequence) else []
        inner = {f"{feature.name}.{member.name}": member for member in members}
        roles |= {name: member.role for name, member in inner.items()}
        for name, each in {feature.name: feature, **inner}.items():
            if isinstance(each.encoder, Date):
                orders[name] = each.encoder.order
    if sides := selection.sides([feature.name for feature, _ in fitted]):
        target = one_field("target", selection.target, schema.names)
        _, classes = distinct_labels(pa.concat_arrays([chunk.column(target) for chunk in sample]))
        fields, _ = paired_fields(fitted, sides, wished_roles(schema, selection), classes)
        roles |= {name: "key" for own in sides.values() for name in own} | roles_of(fields)
    return roles, orders


def _members(name: str, column: pa.Array) -> dict[str, pa.Array]:
    """A column, and then any fields of its child dataset."""
    inner = members_of(column.flatten()) if kind_of(column.type) == "child dataset" else {}
    return {name: column} | {f"{name}.{member}": values for member, values in inner.items()}


def _summary(
    name: str, role: str, order: str | None, columns: Iterator[pa.Array], comm: Communicator
) -> list[FieldSummary]:
    """Every worker calls this together, and the first is given it."""
    totals, low, high = np.zeros(2, int), np.inf, -np.inf

    def hashed(column: pa.Array) -> Chunk:
        nonlocal low, high
        sizes, values = _measured(column, role, order)
        totals[:] += len(sizes), np.isnan(sizes).sum()
        known = sizes[np.isfinite(sizes)]
        low, high = known.min(initial=low), known.max(initial=high)
        return Chunk.at(1, pa.record_batch({"hash": _hashes(values)}))

    least = pooling.reduced(map(hashed, columns), _least, comm)
    rows, missing = pooling.summed(totals, comm).tolist()
    lows, highs = zip(*comm.all_gather([low, high]), strict=True)
    low, high = (min(lows), max(highs)) if min(lows) < np.inf else (0.0, 0.0)
    share = missing / max(1, rows)
    return [FieldSummary(name, role, share, low, high, _distinct(each)) for each in least]


def _measured(column: pa.Array, role: str, order: str | None) -> tuple[Array, pa.Array]:
    """Each row's value or length, with NaN for a missing one, and the values to tell apart."""
    role = role.removeprefix("paired ")
    if role == "number" and kind_of(column.type) == "string":
        column, _ = numbers_in(column)
    kind, values = kind_of(column.type), pa.array([], pa.int8())
    if kind == "date" or role == "date":
        moments, _ = as_days(column, order or "")
        days = pa.array(np.floor(moments), from_pandas=True).cast("int32").cast("date32")
        digits = np.sum([as_floats(part(days)) * unit for part, unit in _DATE_DIGITS], axis=0)
        return digits, pa.array(moments, from_pandas=True)
    if kind in NUMERIC:
        return (numbers := as_floats(column)), column.filter(~np.isnan(numbers))
    if kind == "string":
        labels, codes = distinct_labels(column)
        lengths = pc.utf8_length(labels).to_numpy()
        sizes, values = lengths[codes], labels.filter(lengths > 0)
    elif kind == "data":
        sizes = pc.binary_length(column).fill_null(0).to_numpy()
    else:
        content, sizes = elements(column)
        values = content if kind.removeprefix("set of ") in SCALARS else values
    return np.where(sizes > 0, sizes, np.nan), values


def _hashes(values: pa.Array) -> Array:
    values = values.drop_null()
    if pa.types.is_integer(values.type):
        return random_keys(values.to_numpy(), seed=0)
    if pa.types.is_floating(values.type):
        return random_keys(as_floats(values).view(np.uint64), seed=0)
    return text_keys(values.unique().cast(pa.string()), seed=0)


def _least(hashes: Chunk) -> Chunk:
    ascending = np.sort(hashes.column("hash").to_numpy())
    distinct = np.append(ascending[:1], ascending[1:][np.diff(ascending) > 0])
    return Chunk.at(1, pa.record_batch({"hash": distinct[: samples.MOST_ROWS + 1]}))


def _distinct(least: Chunk) -> int:
    """Past so many values, the more there are, the closer to 0 their least hashes lie."""
    if len(least) <= samples.MOST_ROWS:
        return len(least)
    return round(samples.MOST_ROWS * 2**64 / int(least.column("hash")[-1].as_py()))
