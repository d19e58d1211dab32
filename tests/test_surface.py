"""The public surface is frozen, and ECL, the command line and Python spell it alike."""

import dataclasses
import re
from pathlib import Path

import pytest

import surface
from hpcc_dl import __version__
from hpcc_dl.config import EvaluateOptions, FitOptions, ScoreOptions
from hpcc_dl.records.selection import OF_SERIES, Selection
from hpcc_dl.tuning.settings import FoldOptions, SearchOptions

CHECKOUT = Path(__file__).parents[1]
LISTED = set((CHECKOUT / "tests/fixtures/surface.txt").read_text().splitlines())


def test_nothing_public_has_gone_changed_or_moved():
    gone = sorted(LISTED - set(surface.lines()))

    assert not gone, "Users' programs rely on these. Only append:\n" + "\n".join(gone)


def test_all_that_is_public_is_listed():
    added = sorted(set(surface.lines()) - LISTED)

    assert not added, (
        "If these are to stay for ever, run python tests/surface.py > tests/fixtures/surface.txt\n"
        + "\n".join(added)
    )


def snake_case(name):
    name = {"variancePower": "power"}.get(name, name)  # which is a keyword in ECL
    return re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), name)


def names_of(options):
    return {field.name for field in dataclasses.fields(options)}


def parameters_of(definition):
    _, parameters, _ = surface.definitions()[definition]
    return {snake_case(surface.name_in(parameter)) for parameter in parameters}


def sent_by(text):
    """The options that some ECL sends under their own parameter's name."""
    if "scoring.usual(badRows, device, seconds, allowUnseen)" in text:
        text += (surface.ECL / "Internal/scoring.ecl").read_text()
    sent = re.findall(r"json\.\w+\('(\w+)', (\w+)\)", text)
    return {key for key, parameter in sent if key == snake_case(parameter)}


def flags_of(command):
    arguments = surface.commands()[f"hpcc-dl {command}"]
    return {one.split()[0][2:].replace("-", "_") for one in arguments if one.startswith("--")}


@pytest.mark.parametrize(
    ("options", "definition", "inputs", "command"),
    [
        (FitOptions, "model.fit", {"network", "prepared", "validation", "start_from"}, "train"),
        (EvaluateOptions, "model.evaluate", {"trained", "prepared"}, "evaluate"),
        (ScoreOptions, "model.score", {"trained", "records", "prefix", "seconds"}, "score"),
    ],
)
def test_an_option_has_one_name_everywhere(options, definition, inputs, command):
    file = definition.replace(".", "/")

    assert parameters_of(definition) - inputs == names_of(options)
    assert sent_by((surface.ECL / f"{file}.ecl").read_text()) >= names_of(options)
    assert flags_of(command) >= names_of(options)


@pytest.mark.parametrize(
    ("command", "inputs", "own"),
    [
        ("lift", {"trained", "prepared"}, {"json", "weight"}),
        ("best-threshold", {"trained", "prepared"}, {"json", "weight"}),
        ("compare", {"champion", "challenger", "prepared"}, {"json", "weight"}),
        ("drift", {"trained", "records"}, {"json"}),
        ("forecast", {"trained", "history", "seconds"}, {"explain", "prefix"}),
        ("nearest", {"trained", "queries", "candidates"}, {"pretrained"}),
        ("link", {"trained", "left_records", "right_records"}, set()),
    ],
)
def test_a_command_has_its_definitions_options_and_no_others(command, inputs, own):
    definition = "model." + re.sub("-(.)", lambda found: found[1].upper(), command)
    of_reading = flags_of("describe") - names_of(Selection) | {"allow_code"}

    assert flags_of(command) - of_reading - own == parameters_of(definition) - inputs


def test_the_three_ways_to_prepare_records_share_out_the_options_of_fields():
    ways = "fromRecords", "series", "pairs"
    rows, series, pairs = (parameters_of(f"Datasets.{name}") - {"records"} for name in ways)
    files = (surface.ECL / f"{file}.ecl" for file in ("Internal/selection", "Datasets/series"))
    # Datasets.pairs makes its one option of two parameters.
    sent = sent_by("".join(file.read_text() for file in files)) | {"pairs"}

    assert rows == names_of(Selection) - {*OF_SERIES, "pairs"}
    assert pairs == rows - {"task", "exposure"} | {"left_prefix", "right_prefix"}
    assert series == {*OF_SERIES, "target", "roles", "unknown"}
    assert sent >= names_of(Selection)
    assert flags_of("train") >= names_of(Selection)


@pytest.mark.parametrize(
    ("options", "name", "inputs"),
    [
        (SearchOptions, "search", {"space", "prepared", "network", "validation"}),
        (FoldOptions, "crossValidate", {"network", "prepared"}),
    ],
)
def test_tuning_takes_its_own_options_and_some_of_trainings(options, name, inputs):
    exports = (surface.ECL / "tune.ecl").read_text().split("EXPORT ")
    (text,) = [one for one in exports if re.match(rf"\S+ {name}\(", one)]
    taken = parameters_of(f"tune.{name}") - inputs

    assert taken - names_of(FitOptions) == names_of(options)
    assert sent_by(text) == taken


def test_the_command_that_searches_has_every_option_of_a_search():
    assert flags_of("tune") >= parameters_of("tune.search") - {"space", "prepared"}


@pytest.mark.parametrize("file", ["bundle.ecl", "ECL/Internal/requests.ecl"])
def test_the_bundle_has_the_runtimes_version(file):
    assert re.search(r" [Vv]ersion := '(.*)'", (CHECKOUT / file).read_text())[1] == __version__
