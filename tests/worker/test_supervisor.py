"""The embed, the supervisor and the job processes together, called as the platform calls them."""

import json
import os
import shutil
import stat
import struct
import subprocess
import sys
import tempfile
from collections import namedtuple
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from ecl.workunits import wait_for
from hpcc_dl import __version__
from hpcc_dl.embed import activities, job
from hpcc_dl.errors import DeepLearningError, WorkerError

Block = namedtuple("Block", "ordinal sizes bytes")
Part = namedtuple("Part", "part bytes")

HEADER = {"format": 1, "layout": "real4 x; boolean y;", "selection": {"target": "y"}}
BLOCKS = [
    Block(0, b"", json.dumps(HEADER).encode()),
    Block(
        1, struct.pack("<I", 5) * 100, b"".join(struct.pack("<f?", n, n > 50) for n in range(100))
    ),
]


def request(name, version=__version__, **options):
    found = {"version": version, "job": name, "network": None, "workunit": None, "options": options}
    return json.dumps(found)


def fit(**options):
    return activities.run(0, request("fit", **options), [], [], BLOCKS)


def until_training(events):
    while next(events)[0] != "note":
        pass


def processes(name):
    """Those that were started under this test's own temporary folder."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            is_ours = process.name() == name and tempfile.gettempdir() in str(process.cmdline())
            found += [process] if is_ours else []
    return found


@pytest.fixture(scope="module")
def shared_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("a folder with a long name " * 4)


@pytest.fixture(autouse=True)
def node(monkeypatch, shared_folder):
    monkeypatch.setenv("HPCC_DL_PYTHON", sys.executable)
    monkeypatch.setenv("HPCC_DL_IDLE_SECONDS", "3")
    monkeypatch.setattr(tempfile, "tempdir", str(shared_folder))


def test_only_scoring_processes_stay_warm():
    parts = [Part(part, content) for kind, part, _, content in fit(epochs=40) if kind == "part"]
    assert processes("dl-fit") == []

    def score():
        answers = [row for row in activities.score(request("score"), parts, BLOCKS) if row[0]]
        return answers, processes("dl-score")

    answers, warm = score()
    assert [row[0] for row in answers] == list(range(1, 101))
    assert (answers[0][1], answers[-1][1]) == ("false", "true")
    assert len(warm) == 1
    assert score() == (answers, warm)

    warm[0].kill()
    wait_for(lambda: not warm[0].is_running(), "the supervisor to notice")
    assert score()[0] == answers


def test_jobs_run_side_by_side_and_each_ends_when_its_caller_goes():
    first, second = fit(epochs=10**6), fit(epochs=10**6)
    until_training(first)
    until_training(second)
    assert len(processes("dl-fit")) == 2

    del first
    wait_for(lambda: len(processes("dl-fit")) == 1, "one job to end")
    del second
    wait_for(lambda: not processes("dl-fit"), "the other job to end")


def test_an_error_reaches_a_caller_that_is_still_sending():
    endless = (BLOCKS[min(n, 1)] for n in range(10**9))

    with pytest.raises(DeepLearningError, match='Did you mean "adam"'):
        list(activities.run(0, request("fit", optimizer="adamm"), [], [], endless))


def test_each_pair_of_versions_is_checked(monkeypatch):
    with pytest.raises(WorkerError, match=rf"is version 0\.1.*{__version__}.*scripts/install"):
        list(activities.run(0, request("fit", version="0.1"), [], [], BLOCKS))

    monkeypatch.setattr(job, "__version__", "0.2")
    with pytest.raises(WorkerError, match=r"loaded version 0\.2.*Restart Thor and Roxie"):
        list(fit())


def test_a_killed_supervisor_takes_its_jobs_along_and_is_replaced():
    events = fit(epochs=10**6)
    until_training(events)

    processes("dl-supervisor")[0].kill()

    with pytest.raises(WorkerError, match="supervisor was stopped"):
        list(events)
    assert processes("dl-fit") == []
    assert "result" in [event[0] for event in fit(epochs=1)]


def test_the_socket_is_private_and_goes_with_an_idle_supervisor(shared_folder):
    list(fit(epochs=1))
    (folder,) = shared_folder.iterdir()
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert [path.is_socket() for path in folder.iterdir()] == [True]

    wait_for(lambda: not processes("dl-supervisor"), "the supervisor to exit")
    assert list(folder.iterdir()) == []


def test_a_folder_that_others_can_open_is_refused(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (folder := tmp_path / f"hpcc-dl-{os.getuid()}").mkdir()
    folder.chmod(0o755)

    with pytest.raises(WorkerError, match="with mode 755"):
        list(fit())


def test_a_broken_runtime_is_named_with_the_command_that_mends_it(monkeypatch, tmp_path):
    monkeypatch.setenv("HPCC_DL_PYTHON", str(tmp_path / "gone"))
    with pytest.raises(WorkerError, match=r"has no Python at.*scripts/install"):
        list(fit())

    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    monkeypatch.setenv("HPCC_DL_PYTHON", str(tmp_path / "bin/python"))
    with pytest.raises(WorkerError, match=r"No module named 'hpcc_dl'.*scripts/install"):
        list(fit())

    (packages,) = tmp_path.glob("lib/*/site-packages")
    (packages / "hpcc_dl").symlink_to(Path(job.__file__).parents[1])
    with pytest.raises(WorkerError, match=r"No module named 'numpy'.*scripts/install"):
        list(fit())


def test_the_embed_runs_on_python_3_10_with_the_standard_library_alone():
    python = shutil.which("python3.10")
    if not python or subprocess.run([python, "-V"], capture_output=True).returncode:
        pytest.skip("python3.10 is not on PATH")
    program = f"""
import collections, sys
sys.path.append({str(Path(job.__file__).parents[2])!r})
from hpcc_dl.embed import activities, startup
Block = collections.namedtuple("Block", "ordinal sizes bytes")
print(*(event[0] for event in activities.run(0, {request("fit", epochs=1)!r}, [], [], {BLOCKS!r})))
"""
    variables = {**os.environ, "TMPDIR": tempfile.gettempdir()}
    printed = subprocess.check_output([python, "-I", "-B", "-c", program], env=variables, text=True)

    assert printed.split()[-2:] == ["result", "part"]
