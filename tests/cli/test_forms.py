"""A table means the same to a model in whichever file it comes."""

from pathlib import Path

import pytest

import forms
from hpcc_dl.models.model import from_bytes


@pytest.mark.parametrize(("seed", "taught"), list(enumerate(forms.FILES)))
def test_a_model_of_one_form_gives_every_form_the_same_answers(command, seed, taught):
    rows = forms.random_table(seed)
    for name, write in forms.FILES.items():
        write(rows, Path(name))

    forms.train(command, taught, "m")
    scored = {name: forms.scored(command, "m", name) for name in forms.FILES}

    assert forms.roles(from_bytes(Path("m").read_bytes())) == forms.ROLES
    answers = [(row["prediction"], row["outputs"]) for row in scored[taught]]
    assert len(set(answers)) > len(rows) / 2  # or they would be equal whatever was read
    for name, found in scored.items():
        assert [(row["prediction"], row["outputs"]) for row in found] == answers, name
        assert forms.passed_through(found) == forms.passed_through(rows), name
