"""A table means the same to a model as ECL records and in any file."""

import struct
from pathlib import Path

import pytest

import forms
from cli.conftest import command  # noqa: F401
from hpcc_dl.models.model import from_bytes


@pytest.mark.parametrize("seed", [10, pytest.param(11, marks=pytest.mark.long)])
def test_records_and_files_get_the_same_answers_from_a_model_of_either(site, command, seed):  # noqa: F811
    rows = forms.random_table(seed)
    for name, write in forms.FILES.items():
        write(rows, Path(name))
    forms.train(command, "german.csv", "of_file")
    content = Path("of_file").read_bytes()
    saved = site.dropped(f"forms{seed}", struct.pack("<II", 1, len(content)) + content)

    workunit = site.run(
        f"""IMPORT Std;
        given := {forms.as_ecl(rows)};
        prepared := Datasets.fromRecords(given, 'label', exclude := '{",".join(forms.PASSED_THROUGH)}',
                                         roles := 'account: category');
        trained := model.fit(model.mlp([8]), prepared, epochs := 1);
        both := model.score(model.load('{saved}'), model.score(trained, given, prefix := 'of_records_'),
                            prefix := 'of_file_');
        OUTPUT(SORT(trained.parts, part), {{STRING hex := 'x' + Std.Str.ToHexPairs(bytes)}}, NAMED('parts'));
        OUTPUT(both, {{STRING cells := id + ' ' + balance + ' ' + phone, of_records_prediction,
                       of_records_value, of_file_prediction, of_file_value}}, ALL, NAMED('scored'));"""
    )

    scored = workunit["scored"]
    Path("of_records").write_bytes(b"".join(bytes.fromhex(p["hex"][1:]) for p in workunit["parts"]))
    assert forms.roles(from_bytes(Path("of_records").read_bytes())) == forms.ROLES
    # ECL prints a decimal without its last zeros.
    assert [row["cells"] for row in scored] == [
        f"{row['id']} {str(row['balance']).rstrip('0').rstrip('.')} {row['phone']}" for row in rows
    ]
    for model in ("of_records", "of_file"):
        predictions = [row[f"{model}_prediction"] for row in scored]
        values = pytest.approx([row[f"{model}_value"] for row in scored], abs=1e-6)
        for name in forms.FILES:
            found = forms.scored(command, model, name)
            assert [float(row["value"]) for row in found] == values, (model, name)
            assert [row["prediction"] for row in found] == predictions, (model, name)
            assert forms.passed_through(found) == forms.passed_through(rows), (model, name)
