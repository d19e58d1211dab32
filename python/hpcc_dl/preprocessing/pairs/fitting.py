"""Learns from the training pairs what comparing them needs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcc_dl.errors import DataError
from hpcc_dl.preprocessing import keys
from hpcc_dl.preprocessing.encoders.base import Seen
from hpcc_dl.preprocessing.encoders.categories import covering_length
from hpcc_dl.preprocessing.encoders.subwords import Subwords
from hpcc_dl.preprocessing.features import Feature
from hpcc_dl.preprocessing.pairs.bags import SPLITS, Rarity
from hpcc_dl.preprocessing.pairs.fields import PairedField
from hpcc_dl.preprocessing.pairs.pairing import Compared, Pairing, Scaling, Wording, records_of
from hpcc_dl.preprocessing.pairs.passage import Passage
from hpcc_dl.records.columns import SCALARS, Array
from hpcc_dl.records.labels import as_labels
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.selection import Role
from hpcc_dl.records.source import Chunk

_RARELY = 0.05  # of the matches have the same key on both sides, if it only numbers the records
_LEAST_ROWS, _MOST_WORDS, _LONGEST = 5, 10_000, 64
_LEAST_SPREAD = 0.05  # or a comparison that hardly varied would swamp the others when it did


def paired_fields(
    fitted: Sequence[tuple[Feature, Seen]],
    sides: Mapping[str, Sequence[str]],
    roles: Mapping[str, Role],
    are_matches: Array,
) -> tuple[list[PairedField], list[str]]:
    """The fields to compare, and a warning for each that is a key. `sides` names their columns."""
    by_name, fields, warnings = {feature.name: (feature, seen) for feature, seen in fitted}, [], []
    for name, columns in sides.items():
        own = [by_name[column] for column in columns]
        role = next((roles[column] for column in columns if column in roles), None)
        if not role and _numbers_records(name, [seen for _, seen in own], are_matches):
            warnings.append(
                f'Fields "{columns[0]}" and "{columns[1]}" differ where the records match, like '
                "keys, so they are ignored. To compare them, give them a role."
            )
        else:
            fields.append(PairedField.fit(name, own, role))
    return fields, warnings


def fit(
    prefixes: list[str],
    fields: list[PairedField],
    rows: Chunk,
    are_matches: Array,
    reader: Subwords | None,
    roles: Mapping[str, Role],
) -> Pairing:
    """`reader` is a pretrained encoder's tokenizer."""
    read = {
        field.name: [field.read(rows.column(f.name), side) for side, f in enumerate(field.sides)]
        for field in fields
        if field.kind != "vector"
    }
    texts = {name: [text for text, _ in sides] for name, sides in read.items()}
    records = pa.concat_arrays(records_of(texts)).unique() if texts else None
    rarities = {name: Rarity.fit(split, records) for name, split in SPLITS.items() if texts}
    units = [_unit([values for _, values in read.get(f.name, [])], are_matches) for f in fields]
    pairing = Pairing(prefixes, fields, rarities, units)
    compared = pairing.compare(rows, Problems(rows.ordinals, keep=True))
    scalings = [_scaling(one.numbers, are_matches) for one in compared.values()]
    if not any(scaling.kept for scaling in scalings):
        raise DataError(
            "pairs: expected a field whose sides agree in some rows and differ in others, "
            "received none. Keys are not compared."
        )
    if reader and texts:
        wishes = ((pairing.names.get(name, ""), role.length) for name, role in roles.items())
        passage = Passage.fit(reader, texts, {name: length for name, length in wishes if length})
        return replace(pairing, scalings=scalings, passage=passage)
    wordings = {name: _wording(one) for name, one in compared.items() if one.words}
    useful = {name: wording for name, wording in wordings.items() if wording.tokens}
    return replace(pairing, scalings=scalings, wordings=useful)


def _numbers_records(name: str, sides: Sequence[Seen], are_matches: Array) -> bool:
    if not keys.has_name_of_key(name) or any(seen.kind not in SCALARS for seen in sides):
        return False
    left, right = (as_labels(seen.rows(seen.training)) for seen in sides)
    is_given = np.asarray(pc.and_(pc.not_equal(left, ""), pc.not_equal(right, "")))
    are_equal = np.asarray(pc.equal(left, right))[
        is_given & are_matches[sides[0].training.positions]
    ]
    return bool(are_equal.sum() < _RARELY * len(are_equal))


def _unit(sides: Sequence[Array], are_matches: Array) -> float:
    gaps = abs(sides[0] / 2 - sides[1] / 2)[are_matches] if sides else np.zeros(0)
    return float(np.median(gaps[gaps > 0])) if (gaps > 0).any() else 1.0


def _scaling(numbers: Array, are_matches: Array) -> Scaling:
    known = np.ma.masked_invalid(numbers)
    kept = np.flatnonzero((known.max(axis=0) - known.min(axis=0)).filled(0) > 1e-6)
    known = known[:, kept]
    usual, spreads = known.mean(axis=0).data, known.std(axis=0).data.clip(_LEAST_SPREAD)
    alike, unlike = (
        np.ma.filled(known[rows].mean(axis=0), usual) if rows.any() else usual
        for rows in (are_matches, ~are_matches)
    )
    centres = (alike + unlike) / 2
    scaled = (unlike - centres) / spreads
    return Scaling(kept.tolist(), centres.tolist(), spreads.tolist(), scaled.tolist())


def _wording(compared: Compared) -> Wording:
    tokens, rows = map(np.concatenate, zip(*compared.words, strict=True))
    distinct, counts = np.unique(tokens, return_counts=True)
    most = min(_MOST_WORDS, (counts >= _LEAST_ROWS).sum())
    kept = np.sort(distinct[np.argsort(-counts, kind="stable")[:most]])
    lengths = np.bincount(rows[np.isin(tokens, kept)], minlength=len(compared.numbers))
    return Wording(kept.tolist(), 1 + covering_length(lengths, _LONGEST))
