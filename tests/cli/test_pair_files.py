"""Files of pairs, in which a number or a date may be mistyped."""

import csv
import io
import re
from pathlib import Path

import pytest

HEADER = "A_Size,A_Born,a_zip,b_size,b_born,b_zip,same\n"
TRAIN = "train pairs.csv --target same --pairs a_,B_ --mlp 8 --epochs 20 --learning-rate 0.01"


def record(n, size):
    return f"{size.format(7 * n)},{1 + n % 28:02}/{1 + n % 12:02}/{1950 + n % 50},{n * 37:05}"


def write(name, *more, size="{}"):
    rows = (
        f"{record(n, size)},{record(n + 13 * (n % 4), size)},{int(n % 4 == 0)}\n"
        for n in range(1, 200)
    )
    Path(name).write_text(HEADER + "".join([*rows, *more]), "utf-8")


@pytest.mark.parametrize("size", ["{}", '"{},50 €"'])
@pytest.mark.parametrize("is_tidy", [True, False])
def test_a_mistyped_cell_is_compared_and_spoils_no_other_row(command, is_tidy, size):
    mistyped = f"7O,31/31/1960,00370,{size.format(70)},11/11/1960,370,1\n"
    write("pairs.csv", *[mistyped] * (not is_tidy), size=size)
    write("tidy.csv", size=size)
    write("untidy.csv", mistyped, size=size)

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


def test_a_side_in_another_unit_than_in_training_is_refused(command):
    write("pairs.csv", size="${}")
    write("euros.csv", size="€{}")
    command(f"{TRAIN} --out m")

    assert "€" in command("score m euros.csv", status=1)


def test_a_mistyped_number_that_only_one_side_has_is_refused_as_in_any_field(command):
    rows = (f"{n},{n + n % 2},{'1O' if n == 5 else n},{1 - n % 2}\n" for n in range(1, 50))
    Path("pairs.csv").write_text("a_size,b_size,a_age,same\n" + "".join(rows))

    assert 'Column "a_age", row 5' in command(f"{TRAIN} --out m", status=1)


def test_prefixes_that_pair_nothing_are_refused_with_the_fields(command):
    write("pairs.csv")

    said = command("train pairs.csv --target same --pairs left_,right_ --out m", status=1)

    assert "received the fields A_Size, A_Born, a_zip, b_size, b_born, b_zip" in said
