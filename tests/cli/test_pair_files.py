"""Files of pairs, in which a number or a date may be mistyped."""

import csv
import io
import re
from pathlib import Path

import pytest

HEADER = "A_Size,A_Born,a_zip,b_size,b_born,b_zip,same\n"
TRAIN = "train pairs.csv --target same --pairs a_,B_ --mlp 8 --epochs 20 --learning-rate 0.01"


def record(n):
    return f"{7 * n},{1 + n % 28:02}/{1 + n % 12:02}/{1950 + n % 50},{n * 37:05}"


def write(name, *more):
    rows = (f"{record(n)},{record(n + 13 * (n % 4))},{int(n % 4 == 0)}\n" for n in range(1, 200))
    Path(name).write_text(HEADER + "".join([*rows, *more]))


@pytest.mark.parametrize("is_tidy", [True, False])
def test_a_mistyped_cell_is_compared_and_spoils_no_other_row(command, is_tidy):
    mistyped = "7O,31/31/1960,00370,70,11/11/1960,370,1\n"
    write("pairs.csv", *[mistyped] * (not is_tidy))
    write("tidy.csv")
    write("untidy.csv", mistyped)

    command(f"{TRAIN} --validation untidy.csv --out m")

    tidy, untidy = (
        list(csv.DictReader(io.StringIO(command(f"score m {name}.csv"))))
        for name in ("tidy", "untidy")
    )
    assert [row["prediction"] for row in tidy] == [row["same"] for row in tidy]
    assert [float(row["value"]) for row in untidy[:-1]] == pytest.approx(
        [float(row["value"]) for row in tidy], abs=1e-5
    )
    assert re.search(r"A_Born +paired date", command("inspect m"))
    assert re.search(
        r"A_Size +paired number", command("describe pairs.csv --target same --pairs a_,b_")
    )


def test_prefixes_that_pair_nothing_are_refused_with_the_fields(command):
    write("pairs.csv")

    said = command("train pairs.csv --target same --pairs left_,right_ --out m", status=1)

    assert "received the fields A_Size, A_Born, a_zip, b_size, b_born, b_zip" in said
