"""Learns from the training pairs what comparing them needs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcc_dl.errors import DataError
from hpcc_dl.preprocessing.coverage import is_blank
from hpcc_dl.preprocessing.encoders.base import Seen
from hpcc_dl.preprocessing.encoders.categories import covering_length
from hpcc_dl.preprocessing.encoders.subwords import Subwords
from hpcc_dl.preprocessing.features import Feature
from hpcc_dl.preprocessing.pairs.bags import Rarity, commonest
from hpcc_dl.preprocessing.pairs.fields import PairedField
from hpcc_dl.preprocessing.pairs.pairing import Compared, Pairing, Scaling, Wording
from hpcc_dl.preprocessing.pairs.passage import Passage
from hpcc_dl.preprocessing.pairs.spelling import SPLITS, Spelling
from hpcc_dl.records.columns import Array
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.selection import Role, Selection
from hpcc_dl.records.source import Chunk
from hpcc_dl.tasks.base import Task

_KEY = re.compile(r"id$|(^|[\W_])(key|row|index)$", re.IGNORECASE)
_RARELY = 0.05  # of either class's rows have one key on both sides, if it only numbers records
_LEAST_ROWS, _MOST_WORDS, _LONGEST = 5, 10_000, 64
_SAME, _CLEARLY = 0.9995, 0.2  # correlations
_STANDARD_ERRORS = 3
_LEAST_SPREAD = 0.05  # or a comparison that hardly varied would swamp the others when it did


def paired_fields(
    fitted: Sequence[tuple[Feature, Seen]],
    sides: Mapping[str, Sequence[str]],
    roles: Mapping[str, Role],
    classes: Array,
) -> tuple[list[PairedField], list[str]]:
    """The fields to compare, and a warning for each that is a key. `sides` names their columns."""
    by_name, fields, warnings = {feature.name: (feature, seen) for feature, seen in fitted}, [], []
    for name, columns in sides.items():
        own = [by_name[column] for column in columns]
        role = next((roles[column] for column in columns if column in roles), None)
        field = PairedField.fit(name, own, role)
        if not role and _numbers_records(field, [seen for _, seen in own], classes):
            warnings.append(
                f'Fields "{columns[0]}" and "{columns[1]}" differ where the records match, like '
                "keys, so they are ignored. To compare them, give them a role."
            )
        else:
            fields.append(field)
    return fields, warnings


def fit(
    selection: Selection,
    fields: list[PairedField],
    rows: Chunk,
    task: Task,
    reader: Subwords | None,
    roles: Mapping[str, Role],
) -> Pairing:
    """`reader` is a pretrained encoder's tokenizer."""
    are_matches = task.encode_all([rows]) > 0
    read = {field.name: field.both(rows) for field in fields if field.kind != "vector"}
    texts = {name: sides for name, (sides, _) in read.items()}
    units = {name: _unit(values, are_matches) for name, (_, values) in read.items()}
    rarities = _rarities(list(texts.values())) if texts else {}
    pairing = Pairing(selection.prefixes, fields, rarities, units)
    pieces = list(pairing.compare(rows, Problems(rows.ordinals, keep=True)))
    numbers = (np.vstack([own[field.name].numbers for _, own in pieces]) for field in fields)
    scalings = [_scaling(own, are_matches) for own in numbers]
    if not any(scaling.kept for scaling in scalings):
        raise DataError(
            "pairs: expected a field whose sides agree in some rows and differ in others, "
            "received none. Keys are not compared."
        )
    if not selection.classes:
        likeness = np.hstack([[one.likeness for one in own.values()] for _, own in pieces])
        _check_classes(likeness.mean(axis=0), are_matches, task)
    if reader and texts:
        wishes = ((pairing.names.get(name, ""), role.length) for name, role in roles.items())
        passage = Passage.fit(reader, texts, {name: length for name, length in wishes if length})
        pairing = replace(pairing, passage=passage)
    wordings = {
        f.name: _wording([own[f.name] for _, own in pieces]) for f in fields if f.kind == "text"
    }
    useful = {name: wording for name, wording in wordings.items() if wording.tokens}
    return replace(pairing, scalings=scalings, wordings=useful)


def _check_classes(likeness: Array, are_matches: Array, task: Task) -> None:
    """Labels such as "match" and "mismatch" do not say which is the positive one."""
    with np.errstate(invalid="ignore"):
        correlation = np.corrcoef(likeness, are_matches)[0, 1]
    if correlation < -max(_CLEARLY, _STANDARD_ERRORS / len(likeness) ** 0.5):
        other, positive = task.classes
        raise DataError(
            f'Field "{task.fields[0].name}": expected its positive class, "{positive}", to mean a '
            f'match, but the records are more alike where it is "{other}". Give the classes, with '
            f'the one that means a match last, as in "{positive}, {other}".'
        )


def _numbers_records(field: PairedField, sides: Sequence[Seen], classes: Array) -> bool:
    if not _KEY.search(field.name) or field.kind not in ("text", "number"):
        return False
    read = [field.read(seen.rows(seen.training), side) for side, seen in enumerate(sides)]
    if any((values % 1 > 0).any() for _, values in read):
        return False
    left, right = (Spelling(texts).squashed for texts, _ in read)
    own, is_given = classes[sides[0].training.positions], ~is_blank(left) & ~is_blank(right)
    equal = np.bincount(own, is_given & np.asarray(pc.equal(left, right)))
    return bool(is_given.any() and (equal <= _RARELY * np.bincount(own, is_given)).all())


def _rarities(fields: Sequence[Sequence[pa.Array]]) -> dict[str, Rarity]:
    """A record that is in many pairs counts once."""
    sides = [pc.binary_join_element_wise(*side, " ") for side in zip(*fields, strict=True)]
    records = Spelling(pa.concat_arrays(sides).unique())
    return {split: Rarity.fit(getattr(records, split), len(records.texts)) for split in SPLITS}


def _unit(sides: Sequence[Array], are_matches: Array) -> float:
    gaps = abs(sides[0] / 2 - sides[1] / 2)[are_matches]
    return float(np.median(gaps[gaps > 0])) if (gaps > 0).any() else 1.0


def _scaling(numbers: Array, are_matches: Array) -> Scaling:
    known = np.ma.masked_invalid(numbers)
    kept = np.flatnonzero((known.max(axis=0) - known.min(axis=0)).filled(0) > 1e-6)
    if len(kept) > 1:  # a field of one word, say, gives many comparisons that are all the same
        are_alike = abs(np.corrcoef(known[:, kept].anom(0).filled(0), rowvar=False)) > _SAME
        kept = kept[~np.tril(are_alike, -1).any(axis=1)]
    known = known[:, kept]
    usual, spreads = known.mean(axis=0).data, known.std(axis=0).data.clip(_LEAST_SPREAD)
    alike, unlike = (
        np.ma.filled(known[rows].mean(axis=0), usual) if rows.any() else usual
        for rows in (are_matches, ~are_matches)
    )
    centres = (alike + unlike) / 2
    scaled = (unlike - centres) / spreads
    return Scaling(kept.tolist(), centres.tolist(), spreads.tolist(), scaled.tolist())


def _wording(pieces: Sequence[Compared]) -> Wording:
    met = [[np.concatenate(part) for part in zip(*own.words, strict=True)] for own in pieces]
    kept, _ = commonest(np.concatenate([tokens for tokens, _ in met]), _MOST_WORDS, _LEAST_ROWS)
    lengths = np.concatenate([np.bincount(rows[np.isin(tokens, kept)]) for tokens, rows in met])
    return Wording(kept, 1 + covering_length(lengths, _LONGEST))
