"""What an administrator runs to see that an installation works."""

import re
import shutil
import socket
import sys
from pathlib import Path

import pytest
import torch

from ecl.harness.workunits import CHECKOUT
from hpcc_dl import __version__


def test_each_worker_gives_a_row(site):
    rows = site.run(
        "OUTPUT(PROJECT(model.doctor(), Datasets.data_types.doctorRec - problems), NAMED('rows'));"
    )["rows"]

    assert [(row["worker"], row["reachesothers"]) for row in rows] == [(1, True), (2, True)]
    for row in rows:
        assert row["host"] == socket.gethostname()
        assert f"DeepLearning {__version__}, PyTorch {torch.__version__}" in row["versions"]
        assert row["spoolfolder"] == str(site.temporary)
        assert 0 < row["spoolspace"] < shutil.disk_usage(site.temporary).total
        assert row["thorreservation"] > 0


@pytest.mark.long
def test_workers_that_cannot_meet_give_rows_and_not_a_failure(site):
    workunit = site.run(
        """found := model.doctor(timeout := 0.000001);
        OUTPUT(TABLE(found, {worker, reachesOthers}), NAMED('rows'));
        OUTPUT(found.problems, NAMED('problems'));"""
    )

    assert workunit["rows"] == [{"worker": n, "reachesothers": False} for n in (1, 2)]
    assert sum("raise timeout" in row["remedy"] for row in workunit["problems"]) == 2


def test_the_commands_bundle_replaces_another_and_passes_its_selftest(site):
    said = site.check(Path(sys.executable).with_name("hpcc-dl"), "bundle", "install")
    tested = site.check("ecl", "bundle", "selftest", "DeepLearning")

    assert f"DeepLearning {__version__}" in said
    assert float(re.search(r"trained a model on .* Accuracy: (\S+)", tested)[1]) > 0.9


def test_every_embed_is_in_a_file_that_sites_already_sign():
    embedding = [file for file in CHECKOUT.glob("ECL/**/*.ecl") if "EMBED(" in file.read_text()]

    assert {file.name for file in embedding} == {"runtime.ecl", "scoring.ecl"}


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("gpg"), reason="gpg is not installed")
def test_signing_the_files_that_the_manual_names_is_enough(site, tmp_path):
    signed = re.findall(r"ECL/Internal/\w+\.ecl", (CHECKOUT / "docs/install.md").read_text())
    embedding = [file for file in CHECKOUT.glob("ECL/**/*.ecl") if "EMBED(" in file.read_text()]
    assert {CHECKOUT / name for name in signed} == set(embedding)
    shutil.copytree(CHECKOUT / "ECL", tmp_path / "ECL")
    (tmp_path / "job.ecl").write_text("IMPORT model; OUTPUT(model.doctor());")
    gpg = ["gpg", "--batch", "--passphrase="]
    eclcc = ["eclcc", "--allowsigned=cpp", "-I", tmp_path / "ECL", tmp_path / "job.ecl"]
    assert "rights to use embedded code" in site.cluster.run(*eclcc).stderr

    site.check(*gpg, "--quick-generate-key", "Site")
    for name in signed:
        site.check(*gpg, "--yes", "--output", tmp_path / name, "--clearsign", CHECKOUT / name)

    site.check(*eclcc, "-o", tmp_path / "job")
    assert "PyTorch" in site.check(tmp_path / "job")
