import importlib
import os
import sys

from hpcc_dl.embed.startup import LastResort


def test_the_runtimes_packages_come_after_a_folder_that_the_site_adds_later(tmp_path, monkeypatch):
    for folder, name in (("runtime", "in_both"), ("runtime", "only_ours"), ("site", "in_both")):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / f"{name}.py").write_text(f"home = {folder!r}")
    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path, LastResort(str(tmp_path / "runtime"))])
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path / "site")])
    monkeypatch.delenv("KERAS_BACKEND")

    assert importlib.import_module("only_ours").home == "runtime"
    assert importlib.import_module("in_both").home == "site"
    assert "KERAS_BACKEND" not in os.environ  # this Python has a Keras of its own
