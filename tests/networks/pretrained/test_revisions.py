"""Which commit of a model on the hub is used, and that a trained model says so."""

import shutil

import pytest

from encoders import pretrained, reviews
from hpcc_dl.models.inspection import inspect
from hpcc_dl.models.model import from_bytes, to_bytes
from making import fit, records

OLD, NEW = "a" * 40, "b" * 40


@pytest.fixture
def hub(text_folder, tmp_path, monkeypatch):
    """The hub's cache holds two commits of one model."""
    library = pytest.importorskip("huggingface_hub")
    from hpcc_dl.networks.pretrained import hub

    model = tmp_path / "models--made--up"
    for commit in (OLD, NEW):
        shutil.copytree(text_folder, model / "snapshots" / commit)
    (model / "refs").mkdir()
    (model / "refs/main").write_text(NEW)
    (model / "refs/v1").write_text(OLD)
    monkeypatch.setattr(library.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(library.constants, "HF_HUB_OFFLINE", True)
    return hub


@pytest.mark.parametrize(("ending", "commit"), [("", NEW), ("@v1", OLD), (f"@{OLD}", OLD)])
def test_a_name_may_pin_a_tag_or_a_commit(ending, commit, hub):
    assert hub.revision_of(hub.folder_of(f"made/up{ending}")) == commit


def test_a_folder_has_a_revision_only_if_the_hub_filled_it(hub, tmp_path):
    assert hub.revision_of(tmp_path) == ""
    (notes := tmp_path / ".cache/huggingface/download").mkdir(parents=True)
    (notes / "config.json.metadata").write_text(f"{OLD}\netag\n1700000000.0\n")
    assert hub.revision_of(tmp_path) == OLD


def test_a_saved_model_names_its_encoders_commit(hub):
    rows = records(reviews(24), target="label", roles="text: text")

    model = from_bytes(to_bytes(fit(rows, pretrained("made/up"), epochs=1)))

    assert inspect(model)["libraries"]["made/up"] == NEW
