"""ECL, the command line and Python spell the same options, and one version."""

import dataclasses
import re
from pathlib import Path

import pytest

from hpcc_dl import __version__
from hpcc_dl.cli.main import main
from hpcc_dl.records.selection import Selection
from hpcc_dl.training.settings import EvaluateOptions, FitOptions, ScoreOptions

CHECKOUT = Path(__file__).parents[1]


def snake_case(name):
    return re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), name)


@pytest.mark.parametrize(
    ("options", "definition", "inputs", "command"),
    [
        (FitOptions, "model/fit", {"network", "prepared", "validation", "start_from"}, "train"),
        (Selection, "Datasets/fromRecords", {"records"}, "train"),
        (EvaluateOptions, "model/evaluate", {"trained", "prepared"}, "evaluate"),
        (ScoreOptions, "model/score", {"trained", "records", "prefix", "seconds"}, "score"),
    ],
)
def test_an_option_has_one_name_everywhere(options, definition, inputs, command, capsys):
    names = {field.name for field in dataclasses.fields(options)}
    text = (CHECKOUT / f"ECL/{definition}.ecl").read_text()
    signature = re.search(r"^EXPORT [^(]*\((.*?)\) :=", text, re.S | re.M)[1]
    parameters = re.findall(r"(\w+)\s*(?:=[^,]*)?(?:,|$)", re.sub(r"\([^)]*\)", "", signature))
    sent = re.findall(
        r"json\.\w+\('(\w+)', (\w+)\)", text + (CHECKOUT / "ECL/Internal/selection.ecl").read_text()
    )
    with pytest.raises(SystemExit):
        main([command, "--help"])
    flags = set(re.findall(r"--([\w-]+)", capsys.readouterr().out))

    assert set(map(snake_case, parameters)) - inputs == names
    assert {key for key, parameter in sent if key == snake_case(parameter)} >= names
    assert flags >= {name.replace("_", "-") for name in names}


@pytest.mark.parametrize("file", ["bundle.ecl", "ECL/Internal/requests.ecl"])
def test_the_bundle_has_the_runtimes_version(file):
    assert re.search(r" [Vv]ersion := '(.*)'", (CHECKOUT / file).read_text())[1] == __version__
