"""train, evaluate, score and describe, as a user runs them."""

import codecs
import csv
import dataclasses
import errno
import io
import json
import os
import pty
import re
import termios
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from hpcc_dl.cli.main import main
from hpcc_dl.models import model as stored

LAYOUT = "--layout 'INTEGER1 label; DATA784 image'"
QUICK = "--mlp 8 --epochs 4 --learning-rate 0.1"
MANUAL = Path(__file__).parents[2] / "docs" / "reference.md"


def customers():
    spend = np.random.default_rng(0).choice([-1, 1], 60) * np.linspace(1, 2, 60).round(2)
    columns = {"id": range(60), "spend": spend, "postcode": ["01234", "N1 9GU", "90210"] * 20}
    return pd.DataFrame({**columns, "churned": np.where(spend > 0, "yes", "no")})


@pytest.fixture
def run(command):
    customers().to_csv("customers.csv", index=False)
    customers().drop(columns="churned").to_csv("new_customers.csv", index=False)
    digits = b"".join(
        bytes([n % 3]) + (bytes(n % 3 * 200) + b"\xff" * 200).ljust(784, b"\0") for n in range(30)
    )
    Path("mnist_train").write_bytes(digits)
    Path("mnist_test").write_bytes(digits[: 785 * 6])
    return command


@pytest.fixture
def churn(run):
    run(f"train customers.csv --target churned --exclude id {QUICK} --out churn.model")
    return run


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


WRITERS = {
    "csv": lambda table, name: table.to_csv(name, index=False),
    "jsonl": lambda table, name: table.to_json(name, orient="records", lines=True),
    "parquet": lambda table, name: table.to_parquet(name),
    "npz": lambda table, name: np.savez(name, **{c: np.array(table[c].tolist()) for c in table}),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_each_format_is_described_learnt_measured_and_scored(run, suffix):
    table, name = customers(), f"rows.{suffix}"
    WRITERS[suffix](table, name)
    described = run(f"describe {name} --target churned --exclude id")
    roles = [line.split()[1] for line in described.splitlines()]
    assert roles == ["role", "excluded", "number", "category", "binary"]
    run(f"train {name} --target churned --exclude id {QUICK} --out m")
    measured = json.loads(run(f"evaluate m {name} --json"))
    assert (measured["rows"], measured["accuracy"]) == (60, 1)
    scored = rows_of(run(f"score m {name}"))
    assert [row["prediction"] for row in scored] == table.churned.tolist()
    assert list(scored[0]) == [*table, "prediction", "value", "confidence", "outputs", "problem"]


def test_a_file_with_gaps_among_its_targets_and_an_exposure(command):
    lines = [
        f"{n % 7};{'0,5' if n % 2 else 2};{('no', 'yes')[n % 7 > 3] if n % 5 else ''};{n % 3}"
        for n in range(90)
    ]
    Path("p.csv").write_text("\n".join(["age;years;lapsed;claims", *lines]))
    Path("new.csv").write_text("age;years\n3;1\n3;0,25\n")

    command("train p.csv --target lapsed,claims --exposure years --mlp 4 --epochs 2 --out m")

    scored = pd.read_csv(io.StringIO(command("score m new.csv --target claims")))
    assert scored["value"][0] == pytest.approx(4 * scored["value"][1])
    assert json.loads(command("evaluate m p.csv --target lapsed --json"))["rows"] == 72
    assert "claims deviance" in command("evaluate m p.csv")
    by_age = json.loads(command("evaluate m p.csv --by age --json"))["segments"]
    assert sum(segment["rows"] for segment in by_age) == 72
    assert not json.loads(command("drift m p.csv --json"))["drifted"]
    command("report m p.csv --target claims --out page.html")
    assert re.search(r"Other targets[^/]*/dt>\s*<dd><bdi>lapsed", Path("page.html").read_text())


def test_a_model_remembers_the_layout_of_fixed_size_records(run):
    run(f"train mnist_train {LAYOUT} --target label {QUICK} --learning-rate 0.01 --out m")
    assert re.search(r"accuracy +1\n", run("evaluate m mnist_test"))
    one_hot = [json.loads(row["class"]) for row in rows_of(run("score m mnist_test --one-hot"))]
    assert one_hot == np.eye(3)[[0, 1, 2] * 2].tolist()
    Path("short").write_bytes(bytes(784 * 2))
    assert "expected whole records of 785 bytes" in run("score m short", 1)


def test_a_layout_of_varying_size_is_not_forced_on_a_file(churn):
    model = stored.from_bytes(Path("churn.model").read_bytes())
    from_ecl = dataclasses.replace(model.provenance, layout="REAL8 spend; STRING postcode")
    Path("m").write_bytes(stored.to_bytes(dataclasses.replace(model, provenance=from_ecl)))
    Path("new_customers.csv").rename("export")
    assert "say which with --format" in churn("score m export", 1)
    assert len(rows_of(churn("score m export --format csv"))) == 60


def test_a_named_format_overrules_the_layout_that_a_model_remembers(churn):
    model = stored.from_bytes(Path("churn.model").read_bytes())
    from_ecl = dataclasses.replace(model.provenance, layout="REAL8 spend; STRING6 postcode")
    Path("m").write_bytes(stored.to_bytes(dataclasses.replace(model, provenance=from_ecl)))
    Path("new_customers.csv").rename("export")
    assert len(rows_of(churn("score m export --format csv"))) == 60


def test_nothing_is_scored_from_a_file_that_does_not_decode_to_its_end(churn, capsys):
    rows = "spend,postcode,town\n" + f"1.5,N1 9GU,{'x' * 1000}\n" * 9_000 + "1.5,N1,Győr\n"
    Path("late.csv").write_bytes(rows.encode("cp1250"))

    assert main(["score", "churn.model", "late.csv"]) == 1
    printed = capsys.readouterr()
    assert printed.out == ""
    assert re.match(r"hpcc-dl: late.csv: Line 9,002: .*--encoding .*cp1250", printed.err)
    assert rows_of(churn("score churn.model late.csv --encoding cp1250"))[-1]["town"] == "Győr"


@pytest.mark.parametrize(
    "line",
    [
        "train customers.csv --network",
        "train customers.csv --encoding cp1250 --custom",
        "tune customers.csv --choice network",
        "import weights.safetensors --rows customers.csv --custom",
    ],
)
def test_a_networks_file_must_be_in_utf8(run, line):
    Path("weights.safetensors").touch()
    Path("own").write_bytes(codecs.BOM_UTF8 + "\n\n# Győr\n".encode("cp1250"))
    assert "own, line 3: expected UTF-8" in run(f"{line} own --target churned --out m", 1)


def test_a_header_alone_scores_to_a_header_and_cannot_train_or_be_measured(churn):
    Path("none.csv").write_text("id,spend,postcode,churned\n")
    assert churn("score churn.model none.csv").endswith('"outputs","problem"\n')
    assert churn("score churn.model none.csv --one-hot") == '"class"\n'
    assert "no rows to evaluate" in churn("evaluate churn.model none.csv", 1)
    assert "no rows to train on" in churn("train none.csv --target churned --out m", 1)
    assert "no rows to describe" in churn("describe none.csv", 1)


def test_a_bad_row_fails_or_is_kept_with_its_problem(churn):
    Path("bad.csv").write_text("spend,postcode\n1.5,N1\ninf,N1\n")
    assert 'Field "spend", row 2' in churn("score churn.model bad.csv", 1)
    good, bad = rows_of(churn("score churn.model bad.csv --bad-rows keep"))
    assert (good["prediction"], good["problem"]) == ("yes", "")
    assert bad["prediction"] == bad["value"] == bad["outputs"] == ""
    assert "infinite" in bad["problem"]


def test_a_target_that_is_not_known_yet_is_passed_on(run):
    run(f"train customers.csv --target spend --exclude id {QUICK} --out m")
    Path("new.csv").write_text("spend,postcode,churned\n1.5,N1,yes\ntbd,N1,no\n")
    assert [row["spend"] for row in rows_of(run("score m new.csv"))] == ["1.5", "tbd"]


def test_a_prefix_avoids_a_clash_of_names(churn):
    Path("clash.csv").write_text("spend,postcode,Value\n1.5,N1,7\n")
    assert "Use --prefix" in churn("score churn.model clash.csv", 1)
    (row,) = rows_of(churn("score churn.model clash.csv --prefix dl_"))
    assert (row["Value"], row["dl_prediction"]) == ("7", "yes")


def test_a_postcode_stays_text_in_a_file_where_all_are_digits(churn):
    table = customers()
    table[table.postcode == "90210"].to_csv("digits.csv", index=False)
    among_all = rows_of(churn("score churn.model customers.csv"))[2::3]
    alone = rows_of(churn("score churn.model digits.csv"))
    values = [[float(row["value"]) for row in rows] for rows in (alone, among_all)]
    assert values[0] == pytest.approx(values[1], 1e-4)
    churn(f"train customers.csv --target churned --validation digits.csv {QUICK} --out m")


def test_a_label_with_a_stray_full_stop_is_shown_plainly(churn):
    customers().assign(churned="no.").to_csv("test.csv", index=False)
    assert 'received "no."' in churn("evaluate churn.model test.csv", 1)


def test_a_failed_write_leaves_the_earlier_model_whole(churn, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = {path: path.read_bytes() for path in Path().iterdir()}
    monkeypatch.setattr(os, "fsync", full)
    line = "train customers.csv --start-from churn.model --epochs 1 --out churn.model"
    assert "No space left" in churn(line, 1)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("train customers.csv --target chruned --out m", 'Did you mean "churned"?'),
        ("train customers.csv --out m", "target: expected the field to predict"),
        ("train customers.csv --epochs 1.5 --out m", "epochs: expected a whole number"),
        ("train customers.csv --mlp 8,x --out m", "--mlp: expected a whole number"),
        ("train customers.csv --out absent/m", "a folder that can be written"),
        ("train customers.csv --out customers.csv", "is also an input"),
        ("tune customers.csv --custom mnist_test --out mnist_test", "is also an input"),
        ("train absent.csv --out m", "absent.csv: No such file"),
        ("train mnist_train --target label --out m", "needs --layout"),
        ("score customers.csv customers.csv", "customers.csv: Expected a trained model"),
    ],
)
def test_a_mistake_is_one_line_that_names_it(run, line, complaint):
    (said,) = run(line, 1).splitlines()
    assert complaint in said


def test_only_a_terminal_gets_a_progress_bar(run, monkeypatch):
    line = "train customers.csv --target churned --mlp 2 --epochs 2 --batch-size 60 --out m"
    monkeypatch.setattr("sys.stderr", log := io.StringIO())
    run(line)
    screen, end = pty.openpty()
    termios.tcsetwinsize(end, (24, 80))
    with os.fdopen(screen, "rb", 0) as shown, os.fdopen(end, "w") as terminal:
        monkeypatch.setattr("sys.stderr", terminal)
        run(line)
        terminal.flush()
        assert b"0/2 [" in shown.read(4_096)
    assert "Epoch 2/2" in log.getvalue()
    assert "\r" not in log.getvalue()


def test_the_manuals_commands_run(run):
    lines = re.findall(r"^\$ hpcc-dl (.*)", MANUAL.read_text(), re.MULTILINE)
    assert {line.split()[0] for line in lines} == {"describe", "train", "evaluate", "score"}
    for line in lines:
        assert run(line)


def test_a_stray_word_in_a_column_that_is_not_used_does_no_harm(churn):
    rows = customers()
    rows.assign(ticket=["lost", *range(1, len(rows))]).to_csv("more.csv", index=False)

    assert "lost" in churn("score churn.model more.csv")
    assert "lost" in churn(f"train more.csv --target churned {QUICK} --out m", 1)
    churn(f"train more.csv --target churned --features {rows.columns[0]} {QUICK} --out m")
