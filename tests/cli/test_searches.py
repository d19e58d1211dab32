"""The commands link and nearest, with those on their pages of the manual."""

import io
import re
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

import people
from encoders import save_text_encoder
from hpcc_dl.models.model import to_bytes
from making import fit, records

DOCS = Path(__file__).parents[2] / "docs"
RIGHT = pd.DataFrame(people.people(200))
LEFT = pd.DataFrame(people.mistyped(RIGHT))


def table(text):
    return pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False)


def on_page(name):
    return re.findall(r"^\$ hpcc-dl (.*)", (DOCS / name).read_text(), re.M)


@pytest.fixture(scope="module")
def stored():
    data = records(people.labelled(300), target="match", pairs="left_, right_")
    return to_bytes(fit(data, epochs=3))


@pytest.fixture
def files(command, stored):
    Path("people.model").write_bytes(stored)
    LEFT.to_csv("left.csv", index=False)
    RIGHT.to_csv("right.csv", index=False)


@pytest.mark.long
def test_the_manuals_commands_link_two_files_and_one(command):
    pa.table(people.labelled(300)).to_pandas().to_csv("labelled.csv", index=False)
    LEFT.to_csv("applicants.csv", index=False)
    pd.concat([RIGHT, RIGHT[:20]]).to_csv("customers.csv", index=False)

    _, two, one = map(command, on_page("linking.md"))

    assert (table(two).left_id == table(two).right_id).sum() > 0.9 * max(220, len(table(two)))
    assert table(one).query("left_id == right_id").left_id.astype(int).tolist() == [*range(1, 21)]


def test_link_prints_both_records_as_their_files_have_them(command, files):
    RIGHT.assign(id=RIGHT.id.map("{:05}".format)).to_csv("right.csv", index=False)

    found = table(command("link people.model left.csv right.csv --threshold 0 --candidates 1"))

    assert list(found) == [*RIGHT.add_prefix("left_"), *RIGHT.add_prefix("right_"), "value"]
    assert found.left_born.tolist() == LEFT.born.tolist()
    assert (found.right_id == LEFT.id.map("{:05}".format)).mean() > 0.97


def test_a_file_that_is_named_twice_is_linked_with_itself(command, files):
    RIGHT.iloc[[0, 1, 0]].assign(id=[1, 2, 3]).to_csv("right.csv", index=False)

    found = table(command("link people.model right.csv ./right.csv"))

    assert found[["left_id", "right_id"]].to_numpy().tolist() == [["1", "3"]]


def test_a_file_with_itself_is_read_as_both_sides_were_in_training(command):
    """Only the right side has a country, and there NA is Namibia's code."""
    pairs = pa.table(people.labelled(40)).to_pandas()
    pairs["right_country"] = pairs.match.map({0: "ZA", 1: "NA"})
    pairs.to_csv("labelled.csv", index=False)
    command("train labelled.csv --target match --pairs left_,right_ --epochs 1 --out people.model")
    for name in ("one.csv", "copy.csv"):
        RIGHT.iloc[[0, 0]].assign(country="NA").to_csv(name, index=False)

    alone, two = (command(f"link people.model one.csv {o} --threshold 0") for o in ("", "copy.csv"))

    assert float(table(alone).value[0]) == pytest.approx(float(table(two).value[0]))


def test_a_field_of_one_side_whose_values_are_all_new_is_refused_unless_allowed(command, files):
    pairs = pa.table(people.labelled(60)).to_pandas()
    pairs.assign(left_source=["web", "post"] * 210).to_csv("labelled.csv", index=False)
    command("train labelled.csv --target match --pairs left_,right_ --epochs 1 --out people.model")
    LEFT.assign(source="phone").to_csv("left.csv", index=False)
    line = "link people.model left.csv right.csv --threshold 0 --candidates 1"

    assert "--allow-unseen 'left_source'" in command(line, status=1)
    assert len(table(command(f"{line} --allow-unseen left_source"))) == 200


@pytest.mark.parametrize("names", ["none.csv right.csv", "left.csv none.csv", "none.csv"])
def test_a_file_with_no_rows_gives_only_the_header(command, files, names):
    RIGHT[:0].to_csv("none.csv", index=False)

    assert table(command(f"link people.model {names}")).shape == (0, 15)


def test_a_missing_field_is_named_without_its_prefix(command, files):
    LEFT.rename(columns={"town": "towns"}).to_csv("left.csv", index=False)

    error = command("link people.model left.csv right.csv", status=1)

    assert 'the field "town", which the left records lack. Did you mean "towns"?' in error


@pytest.mark.long
def test_the_manuals_commands_find_neighbours(command):
    homes = pd.DataFrame({"id": range(300), "area": range(50, 350), "rooms": [2, 3, 4] * 100})
    homes.assign(price=homes.area * 3 + homes.rooms * 10).to_csv("sold.csv", index=False)
    homes.iloc[[7, 200]].to_csv("for_sale.csv", index=False)
    Path("questions.csv").write_text("id,question\n1,good film\n")
    Path("pages.csv").write_text("id,title,body\n5,bad,plot\n6,good,film\n")
    encoder = str(save_text_encoder(Path("encoder").absolute()))
    lines = (re.sub(r"sentence-\S+", encoder, line) for line in on_page("neighbours.md"))

    _, similar, answers = (table(command(line)) for line in lines)

    assert similar.ranking.tolist() == ["1", "2", "3"] * 2
    assert similar.candidate_id[::3].tolist() == similar.query_id[::3].tolist() == ["7", "200"]
    assert answers.candidate_id.tolist() == ["6", "5"]
    assert float(answers.distance[0]) < 1e-6
