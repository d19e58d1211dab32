"""A folder of pictures on the command line."""

import csv
import io
import json
import os
from pathlib import Path

import pytest

from hpcc_dl.models import model as stored
from hpcc_dl.records import limits
from hpcc_dl.records.files import read_pictures
from picture_files import fill_folder

QUICK = "--roles 'image: image[12, 12]' --cnn 8 --learning-rate 0.01"


@pytest.fixture
def run(command):
    fill_folder(Path("known"), 20)
    fill_folder(Path("unseen"), 5, seed=1)
    return command


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def model(name):
    return stored.from_bytes(Path(name).read_bytes())


def test_a_folder_trains_evaluates_and_scores(run):
    run(f"train known --out m {QUICK} --epochs 15 --augment 'flip, translate' --validation unseen")
    Path("unseen/coffee/000.png").rename("one.png")

    scored = rows(run("score m unseen"))
    hits = sum(row["filename"].startswith(row["prediction"] + "/") for row in scored)

    assert [feature.name for feature in model("m").member.preprocessing.features] == ["image"]
    assert json.loads(run("evaluate m unseen --json"))["accuracy"] == pytest.approx(hits / 14)
    assert hits >= 12
    assert len(scored) == 14
    assert "image" not in scored[0]
    assert [(row["filename"], row["prediction"]) for row in rows(run("score m one.png"))] == [
        ("one.png", "coffee")
    ]


def test_augmentation_changes_the_model_alike_however_rows_are_held(run):
    def scores(flags):
        run(f"train known --out m {QUICK} --epochs 2 {flags}")
        return run("score m unseen")

    augmented = scores("--hold preload --augment rotate")

    assert augmented != scores("--hold preload")
    assert augmented == scores("--hold cache --augment rotate")


def test_a_bad_file_is_named_skipped_or_kept(run):
    Path("known/coffee/001.jpg").write_bytes(Path("known/coffee/001.jpg").read_bytes()[:700])
    Path("known/rocket/notes.txt").write_text("Taken at dusk.")
    complaint = 'Field "image", row 22, file coffee/001.jpg: expected a whole JPEG'

    assert complaint in run(f"train known --out m {QUICK} --epochs 1", status=1)
    run(f"train known --out m {QUICK} --epochs 1 --bad-rows skip --validation-share 0")
    assert complaint in run("score m known", status=1)
    scored = rows(run("score m known --bad-rows keep"))

    assert model("m").provenance.training_rows == 59
    assert len(scored) == 61
    assert [row["filename"] for row in scored if row["problem"] and not row["prediction"]] == [
        "coffee/001.jpg",
        "rocket/notes.txt",
    ]


def test_a_picture_without_a_suffix_is_never_passed_over(run):
    run(f"train known --out m {QUICK} --epochs 1")
    Path("unseen/coffee/000.png").rename("unseen/loose")
    Path("unseen/coffee/001.jpg").rename("unseen/coffee/bare")
    Path("unseen/LICENSE").write_text("Free to use.")

    scored = [row["filename"] for row in rows(run("score m unseen")) if row["prediction"]]

    assert len(scored) == 15
    assert {"loose", "coffee/bare"} <= set(scored)
    assert '"loose" is in none' in run("evaluate m unseen", status=1)
    assert "unseen/loose: Expected the name of" in run("score m unseen/loose", status=1)


def test_the_target_can_be_given_a_name(run):
    described = run("describe known --target species").replace("[", " [")

    assert [line.split()[:2] for line in described.splitlines()[1:]] == [
        ["filename", "excluded"],
        ["species", "multiclass"],
        ["image", "image"],
    ]


def test_a_folder_without_classes_is_refused(run):
    Path("empty/cats").mkdir(parents=True)

    assert '"000.png" is in none' in run("train known/coffee --out m", status=1)
    assert "a folder without pictures" in run("train empty --out m", status=1)


def test_a_folder_is_read_as_people_leave_it(tmp_path, monkeypatch):
    top = fill_folder(tmp_path / "top", 1)
    for litter in ("LICENSE", "coffee/.DS_Store", "coffee/Thumbs.db", "__MACOSX/coffee/a.png"):
        (top / litter).parent.mkdir(parents=True, exist_ok=True)
        (top / litter).write_text("litter")
    (top / "coffee/2024").mkdir()
    (top / "coffee/2024" / os.fsdecode(b"caf\xe9.JPG")).write_bytes(b"deep")
    (top / "coffee/2024/up").symlink_to(top)
    (top / "coffee/lost.png").symlink_to("nowhere")
    (top / "coffee/film.mp4").write_bytes(bytes(20_001))
    (top / "tea").symlink_to("rocket")
    monkeypatch.setattr(limits, "ROW_BYTES", 20_000)

    (batch,) = read_pictures(top)

    assert [tuple(row.values()) for row in batch.to_pylist()] == [
        ("chelsea/000.png", "chelsea", (top / "chelsea/000.png").read_bytes()),
        ("coffee/000.png", "coffee", (top / "coffee/000.png").read_bytes()),
        ("coffee/2024/caf\\xe9.JPG", "coffee", b"deep"),
        ("coffee/film.mp4", "coffee", None),
        ("coffee/lost.png", "coffee", None),
        ("rocket/000.png", "rocket", (top / "rocket/000.png").read_bytes()),
        ("tea/000.png", "tea", (top / "rocket/000.png").read_bytes()),
    ]
