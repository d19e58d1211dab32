"""Labelled pairs of generated people, whose names are made of syllables, with typing errors."""

import datetime
import random
import string

import pyarrow as pa

_SYLLABLES = [start + vowel for start in "bdfghklmnprstvz" for vowel in "aeiou"]
FIELDS = ["given", "family", "street", "zip", "born"]


def people(rows, seed=0, errors=0.25, mixed=0.0):
    """A fifth match. Most others share a home, a name or a birthday, as candidates do.

    Each field is mistyped with the chance `errors`, and put in another's place with `mixed`.
    """
    rng, names = random.Random(seed), random.Random(0)
    pool = ["".join(names.choices(_SYLLABLES, k=names.randint(2, 4))).title() for _ in range(3_000)]

    def person():
        given, family, street = (pool[int(len(pool) ** rng.random()) - 1] for _ in range(3))
        born = datetime.date(1940, 1, 1) + datetime.timedelta(rng.randrange(24_000))
        home = f"{rng.randint(1, 200)} {street} {rng.choice(['Street', 'Road', 'Avenue'])}"
        return [given, family, home, f"{rng.randrange(100_000):05}", born.isoformat()]

    found = []
    for _ in range(rows):
        one, other, is_match = person(), person(), rng.random() < 0.2
        shared = rng.choice([(1, 2, 3), (0, 1), (0, 4), (1, 3), (2, 3), ()])
        if is_match:
            shared = (0, 1, 4) if rng.random() < 0.15 else range(5)  # some have moved house
        other = [one[n] if n in shared else other[n] for n in range(5)]
        found.append(
            [*_typed(one, rng, errors / 4, mixed), *_typed(other, rng, errors, mixed), is_match]
        )
    columns = [f"{side}_{field}" for side in ("left", "right") for field in FIELDS]
    return dict(zip([*columns, "match"], map(pa.array, zip(*found, strict=True)), strict=True))


def swapped(columns):
    turned = {"left": "right", "right": "left"}
    return {
        "_".join(turned.get(part, part) for part in name.split("_")): column
        for name, column in columns.items()
    }


def _typed(values, rng, errors, mixed):
    values = [_mistyped(value, rng) if rng.random() < errors else value for value in values]
    for place in range(1, 4):
        if rng.random() < mixed:
            values[0], values[place] = f"{values[0]} {values[place]}", ""
    return values


def _mistyped(text, rng):
    at = rng.choice([n for n, character in enumerate(text[:-1]) if character.isalnum()])
    key = rng.choice(string.digits if text[at].isdigit() else string.ascii_lowercase)
    before, after = text[:at], text[at + 1 :]
    slips = [before + key + after, before + after[0] + text[at] + after[1:], before + after]
    return rng.choice([*slips, before + key + after, text.upper(), ""])
