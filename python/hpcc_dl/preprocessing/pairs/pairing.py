"""Turns the two sides of each row into inputs that are the same whichever side is which."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcc_dl.preprocessing.coverage import is_blank
from hpcc_dl.preprocessing.encoders.base import Feed, code_type
from hpcc_dl.preprocessing.encoders.categories import padded
from hpcc_dl.preprocessing.features import Feature
from hpcc_dl.preprocessing.pairs import similarities
from hpcc_dl.preprocessing.pairs.bags import Rarity
from hpcc_dl.preprocessing.pairs.fields import PairedField
from hpcc_dl.preprocessing.pairs.passage import Passage
from hpcc_dl.preprocessing.pairs.similarities import LIKENESS
from hpcc_dl.preprocessing.pairs.spelling import Tokens
from hpcc_dl.records.columns import Array
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.source import Chunk

NUMBERS, PASSAGE = "pair_numbers", "pair_passage"
_FURTHEST = 6.0  # spreads from a comparison's centre
_BYTES_AT_ONCE = 2**18


class Compared(NamedTuple):
    """One field of some pairs."""

    texts: list[pa.Array]  # of each side
    absent: list[Array]  # whether each side is
    numbers: Array  # [row, comparison], with NaN where a side is absent
    likeness: Array  # one of them, which rises to 1 as the sides grow alike
    words: list[Tokens]  # that both sides have, and that only one has, with their rows


@dataclass(frozen=True)
class Scaling:
    """Of one field's comparisons. It puts 0 halfway between the matches and the other pairs."""

    kept: list[int]  # those that varied in training
    centres: list[float]
    spreads: list[float]
    unlike: list[float]  # the mean of the pairs that do not match, once scaled

    def __call__(self, numbers: Array, is_empty: Array) -> Array:
        values = ((numbers[:, self.kept] - self.centres) / self.spreads).clip(-_FURTHEST, _FURTHEST)
        # Training may have met no absent value, and then one must not pass for agreement.
        return np.where(np.isnan(values) | is_empty[:, None], self.unlike, values)


@dataclass(frozen=True)
class Wording:
    """The words that get an embedding, one for where they are shared and one for where not."""

    tokens: list[int]  # hashes, in order
    length: int

    @property
    def feed(self) -> Feed:
        codes = 2 * len(self.tokens) + 2
        return Feed("tokens", (self.length,), code_type(codes), codes)

    def __call__(self, words: Sequence[Tokens], is_empty: Array) -> Array:
        rows, codes = [np.arange(len(is_empty))], [np.ones(len(is_empty), int)]  # so none is blank
        for number, (tokens, own) in enumerate(words):
            at = self._known.searchsorted(tokens).clip(max=len(self.tokens) - 1)
            is_kept = (self._known[at] == tokens) & ~is_empty[own]
            rows.append(own[is_kept])
            codes.append(2 + 2 * at[is_kept] + number)
        keys = np.sort(np.concatenate(rows) << 32 | np.concatenate(codes))
        return padded(keys & 0xFFFFFFFF, np.bincount(keys >> 32), self.length, self.feed.dtype)

    @cached_property
    def _known(self) -> Array:
        return np.array(self.tokens, np.uint32)


@dataclass(frozen=True)
class Pairing:
    prefixes: list[str]
    fields: list[PairedField]
    rarities: dict[str, Rarity]  # for each way to split a text
    units: dict[str, float]  # of the distances between numbers or dates, by field
    scalings: list[Scaling] = dataclasses.field(default_factory=list)  # of each field
    wordings: dict[str, Wording] = dataclasses.field(default_factory=dict)  # of some, by name
    passage: Passage | None = None  # for a pretrained encoder

    @cached_property
    def names(self) -> dict[str, str]:
        """Each side's column, with its field."""
        return {side.name: field.name for field in self.fields for side in field.sides}

    @cached_property
    def feeds(self) -> dict[str, Feed]:
        feeds = {NUMBERS: Feed("numbers", (len(self.owners[NUMBERS]),))}
        feeds |= {feed: self.wordings[name].feed for name, feed in self._worded.items()}
        return feeds | ({PASSAGE: self.passage.feed} if self.passage else {})

    @cached_property
    def owners(self) -> dict[str, list[str]]:
        """For each feed, the field that each of its places comes from."""
        pairs = zip(self.fields, self.scalings, strict=True)
        owners = {NUMBERS: [field.name for field, scaling in pairs for _ in scaling.kept]}
        owners |= {feed: [name] * self.wordings[name].length for name, feed in self._worded.items()}
        return owners | ({PASSAGE: self.passage.owners} if self.passage else {})

    @property
    def undecided(self) -> dict[str, Array]:
        """The inputs of a pair whose fields neither agree nor differ."""
        row = {name: np.zeros((1, *feed.shape), feed.dtype) for name, feed in self.feeds.items()}
        for feed in self._worded.values():
            row[feed][:, 0] = 1
        return row | ({PASSAGE: self.passage.blank(1)} if self.passage else {})

    def inputs(self, chunk: Chunk, problems: Problems) -> dict[str, Array]:
        found = {n: np.zeros((len(chunk), *f.shape), f.dtype) for n, f in self.feeds.items()}
        for rows, compared in self.compare(chunk, problems):
            for name, values in self._encoded(compared).items():
                found[name][rows] = values
        return found

    def compare(
        self, chunk: Chunk, problems: Problems
    ) -> Iterator[tuple[Array, dict[str, Compared]]]:
        """Some rows at a time, since their tokens take a hundred times their own room."""
        size = sum(chunk.column(name).nbytes for name in self.names)
        step, places = max(1, _BYTES_AT_ONCE * len(chunk) // max(1, size)), np.arange(len(chunk))
        for start in range(0, len(chunk), step):
            with problems.among(rows := (places >= start) & (places < start + step)) as own:
                compared = self._compared(chunk.slice(start, start + step), own)
            yield rows, compared

    def to_json(self) -> dict[str, Any]:
        """The sides are among the model's features, so only their names are stored."""
        fields = [vars(own) | {"sides": [side.name for side in own.sides]} for own in self.fields]
        return dataclasses.asdict(dataclasses.replace(self, fields=[])) | {"fields": fields}

    @classmethod
    def from_json(cls, stored: dict[str, Any], features: Sequence[Feature]) -> Self:
        by_name = {feature.name: feature for feature in features}
        fields = (own | {"sides": [by_name[n] for n in own["sides"]]} for own in stored["fields"])
        return cls(
            stored["prefixes"],
            [PairedField(**own) for own in fields],
            {name: Rarity(**own) for name, own in stored["rarities"].items()},
            stored["units"],
            [Scaling(**own) for own in stored["scalings"]],
            {name: Wording(**own) for name, own in stored["wordings"].items()},
            stored["passage"] and Passage(**stored["passage"]),
        )

    @cached_property
    def _worded(self) -> dict[str, str]:
        return {name: f"pair_words_{number}" for number, name in enumerate(self.wordings, 1)}

    def _encoded(self, compared: Mapping[str, Compared]) -> dict[str, Array]:
        # Where a side holds nothing at all, every field is taken to differ.
        absent = np.array([one.absent for one in compared.values()])
        for place, field in enumerate(self.fields):  # in ECL, a record that is left out has zeros
            if field.kind == "number" and any(other.kind == "text" for other in self.fields):
                absent[place] |= [pc.equal(text, "0") for text in compared[field.name].texts]
        is_empty = np.asarray(absent.all(axis=0).any(axis=0))
        pairs = zip(self.scalings, compared.values(), strict=True)
        found = {NUMBERS: np.hstack([scaled(one.numbers, is_empty) for scaled, one in pairs])}
        for name, feed in self._worded.items():
            found[feed] = self.wordings[name](compared[name].words, is_empty)
        if self.passage:
            texts = {name: one.texts for name, one in compared.items()}
            found[PASSAGE] = self.passage.encode(texts, is_empty)
        return found

    def _compared(self, chunk: Chunk, problems: Problems) -> dict[str, Compared]:
        found = {f.name: _of_vectors(f, chunk, problems) for f in self.fields if f.kind == "vector"}
        spelt = [field for field in self.fields if field.name not in found]
        read = [field.both(chunk) for field in spelt]
        if not spelt:
            return found
        spellings, overlaps, tokens = similarities.of_texts([own for own, _ in read], self.rarities)
        for place, (field, (texts, values)) in enumerate(zip(spelt, read, strict=True)):
            numbers = list(spellings[:, place].T)
            if field.kind != "text":
                numbers += similarities.of_amounts(values[0], values[1], self.units[field.name])
                numbers += similarities.of_dates(texts) if field.kind == "date" else []
            absent, words = [np.asarray(pc.equal(text, "")) for text in texts], []
            for hashes, cells in tokens if field.kind == "text" else ():
                rows, own = np.divmod(cells, len(spelt))
                words.append((hashes[own == place], rows[own == place]))
            every = _with_absence(numbers, absent, list(overlaps[:, place].T))
            found[field.name] = Compared(texts, absent, every, numbers[LIKENESS], words)
        return {field.name: found[field.name] for field in self.fields}


def _with_absence(numbers: list[Array], absent: Sequence[Array], overlaps: list[Array]) -> Array:
    """Overlaps mean something even where a side is absent, as its words may be in another field."""
    either, both = absent[0] | absent[1], absent[0] & absent[1]
    known = np.where(either, np.nan, np.array(numbers, np.float64))
    return np.column_stack([either, both, *known, *(np.where(both, np.nan, n) for n in overlaps)])


def _of_vectors(field: PairedField, chunk: Chunk, problems: Problems) -> Compared:
    """The first side's encoder reads both."""
    encoder, columns = field.sides[0].encoder, [chunk.column(side.name) for side in field.sides]
    vectors = [
        dataclasses.replace(side, encoder=encoder).encode(column, problems).reshape(len(chunk), -1)
        for side, column in zip(field.sides, columns, strict=True)
    ]
    numbers = similarities.of_vectors(*(vector.astype(np.float64) for vector in vectors))
    absent = list(map(is_blank, columns))
    return Compared([], absent, _with_absence(numbers, absent, []), numbers[0], [])
