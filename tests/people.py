"""Generated people, whose names are made of syllables, and copies of them with typing errors."""

import numpy as np
import pyarrow as pa

SYLLABLES = [c + v + end for c in "bdfghklmnprstvz" for v in "aeiou" for end in ("", "n", "r")]
FIELDS = ("given", "family", "born", "street", "town", "postcode")


def people(count, seed=0):
    """A few names and towns are common, and most are rare. Ids count from 1."""
    random = np.random.default_rng(seed)

    def drawn(kinds, syllables):
        names = np.random.default_rng(kinds).choice(SYLLABLES, (kinds, syllables))
        shares = 1 / np.arange(10, kinds + 10)
        places = random.choice(kinds, count, p=shares / shares.sum())
        return np.array(list(map("".join, names)), object)[places], places

    (towns, places), houses = drawn(2_000, 3), random.integers(1, 200, count).astype(str)
    days = np.datetime64("1940-01-01") + random.integers(0, 25_000, count)
    return {
        "id": list(range(1, count + 1)),
        "given": drawn(3_000, 2)[0].tolist(),
        "family": drawn(50_000, 3)[0].tolist(),
        "born": [day.replace("-", "") for day in days.astype(str).tolist()],
        "street": (houses.astype(object) + " " + drawn(10_000, 2)[0] + " road").tolist(),
        "town": towns.tolist(),
        "postcode": [f"P{code:05}" for code in places * 20 + random.integers(0, 20, count)],
    }


def mistyped(originals, seed=1):
    """Each field has one chance in four of a wrong, lost or swapped character, and one in ten of
    being blank. One person in ten has moved house. The ids stay."""
    random, count = np.random.default_rng(seed), len(originals["id"])
    elsewhere, has_moved = people(count, seed + 1_000), random.random(count) < 0.1
    copies = {"id": originals["id"]}
    for name in FIELDS:
        values = np.array(originals[name], object)
        if name in FIELDS[3:]:
            values[has_moved] = np.array(elsewhere[name], object)[has_moved]
        copies[name] = list(map(_typed, values, *random.random((3, count)).tolist()))
    return copies


def _typed(value, luck, where, what):
    if luck >= 0.25:
        return "" if luck >= 0.9 else value
    at = int(where * (len(value) - 1))
    keys = "0123456789" if value[at].isdigit() else "abcdefghijklmnopqrstuvwxyz"
    wrong = keys[int(what * len(keys))] + value[at + 1]
    lost, swapped = value[at + 1], value[at + 1] + value[at]
    return value[:at] + (wrong, lost, swapped)[int(luck * 12)] + value[at + 2 :]


def paired(left, right, left_rows, right_rows):
    """Labelled pairs of the rows at these positions."""
    sides = {"left_": pa.table(left).take(left_rows), "right_": pa.table(right).take(right_rows)}
    columns = {side + name: rows[name] for side, rows in sides.items() for name in FIELDS}
    return columns | {"match": np.equal(sides["left_"]["id"], sides["right_"]["id"]).astype(int)}


def labelled(count, seed=9):
    """Each mistyped copy beside its original, and beside people who are near in one field."""
    left = mistyped(right := people(count, seed), seed + 1)
    orders = [np.argsort(right[name]) for name in FIELDS]
    others = [orders[0], *(np.roll(order, 1) for order in orders)]
    return paired(left, right, np.concatenate([orders[0], *orders]), np.concatenate(others))
