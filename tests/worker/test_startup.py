import importlib
import os
import subprocess
import sys

from hpcc_dl.embed import startup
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


def test_a_lent_keras_finds_no_tensorflow_though_the_users_own_import_does(tmp_path):
    (tmp_path / "keras").mkdir()
    (tmp_path / "keras/optional.py").write_text("import tensorflow")
    (tmp_path / "tensorflow.py").write_text("print('loaded')")
    program = f"""if True:
        import runpy, sys
        sys.meta_path.append(runpy.run_path({startup.__file__!r})["LastResort"]({str(tmp_path)!r}))
        try:
            import keras.optional
        except ImportError:
            print("refused")
        import tensorflow
    """

    printed = subprocess.check_output([sys.executable, "-I", "-S", "-c", program], text=True)

    assert printed.split() == ["refused", "loaded"]
