"""hThor's watch for an abort, with the command lines that the platform gives it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

WATCH = """
from hpcc_dl.embed import aborts
aborts._SECONDS_BETWEEN = 0
aborts.AbortWatch().check()
"""
BARE = ["--workunit=W1", "--daliServers=mydali:7070", "--queue=hthor"]
CONFIG, POD = "--config=hthor.yaml", {"MY_POD_NAME": "hthor"}
IN_A_POD = [CONFIG, "--daliServers=mydali:7070", "--workunit=W1", "--k8sJob=true"]


@pytest.mark.parametrize("count", [0, 1])
@pytest.mark.parametrize(
    ("flags", "variables", "mtls", "added"),
    [
        (BARE, {}, "false", []),
        (IN_A_POD, POD, "false", []),
        (IN_A_POD, POD, "true", [CONFIG, "--componentTag=global"]),
    ],
)
def test_dali_is_asked_as_the_engine_reaches_it(flags, variables, mtls, added, count, tmp_path):
    (tmp_path / "hthor.yaml").write_text(f"global:\n  mtls: {mtls}\n")
    hthor, tool = shutil.copy(sys.executable, tmp_path / "hthor"), tmp_path / "daliadmin"
    answer = f"Count of /WorkUnitAborts/W1 is: {count}"
    tool.write_text(f'#!/bin/sh\necho "$@" > "$0.asked"; echo "{answer}"; echo "A later line"\n')
    tool.chmod(0o755)
    paths = {"PYTHONHOME": sys.base_prefix, "PYTHONPATH": str(Path(__file__).parents[2] / "python")}
    paths["LD_LIBRARY_PATH"] = f"{sys.base_prefix}/lib"

    run = subprocess.run(
        [hthor, "-S", "-c", WATCH, *flags],
        env=os.environ | paths | variables,
        cwd=tmp_path,
        capture_output=True,
    )

    asked = (tmp_path / "daliadmin.asked").read_text().split()
    assert asked == ["server=mydali:7070", *added, "count", "/WorkUnitAborts/W1"]
    assert (run.returncode, b"The workunit was aborted." in run.stderr) == (count, bool(count))
