"""Jobs on the real schedulers, with small commands in place of a training."""

import json
import sys
import time

import pytest

from cluster.schedulers.grid import ADDRESSES, HPCC_DL

SUBMIT = """
import json, sys
from hpcc_dl.cluster.schedulers import interface, job
resources = interface.Resources(**json.loads(sys.argv[2]))
print(job.submit(sys.argv[1], resources, sys.argv[3:]).folder.name)"""

REPORT = """
import json, os, socket, sys
names = "RANK WORLD_SIZE MASTER_ADDR MASTER_PORT OMP_NUM_THREADS".split()
seen = {"arguments": sys.argv[1:], **{name: os.environ.get(name) for name in names}}
json.dump(seen, open(socket.gethostname() + ".json", "w"))
print("hello from", socket.gethostname())"""

AWKWARD = ["two words", "it's", '"', "$(touch run)", "`touch run`", "; touch run", "", "a\nb", "é*"]


@pytest.fixture
def folder(tmp_path):
    (made := tmp_path / "it's `ours`, é; (all)").mkdir()
    return made


def submit(grid, folder, code, *arguments, **resources):
    if grid.scheduler == "sge" and resources.keys() & {"nodes", "cores"}:
        resources["pe"] = "spread" if "nodes" in resources else "single"
    command = (sys.executable, "-c", code, *arguments)
    asked = (grid.scheduler, json.dumps(resources))
    return grid.run(sys.executable, "-c", SUBMIT, *asked, *command, cwd=folder)


def job(grid, folder, *arguments):
    return grid.attempt(*HPCC_DL, "job", *arguments, cwd=folder)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_each_node_gets_its_rank_and_the_arguments_as_they_were_typed(grid, folder):
    name = submit(grid, folder, REPORT, *AWKWARD, nodes=2, time_limit=5, queue="main")

    followed = job(grid, folder, "logs", "--follow", name)

    assert followed.returncode == 0, followed.stdout + followed.stderr
    seen = {node: json.loads((folder / f"{node}.json").read_text()) for node in ADDRESSES}
    first, second = sorted(seen, key=lambda node: seen[node]["RANK"])
    for rank, node in enumerate((first, second)):
        assert seen[node] == {
            "arguments": AWKWARD,
            "RANK": str(rank),
            "WORLD_SIZE": "2",
            "MASTER_ADDR": ADDRESSES[first],
            "MASTER_PORT": "0",
            "OMP_NUM_THREADS": "1",
        }
    lines = followed.stdout.splitlines()
    assert {f"hello from {first}", f"[{second}] hello from {second}"} <= set(lines)
    assert not list(folder.rglob("run"))


@pytest.mark.long
@pytest.mark.parametrize("resources", [{}, {"cores": 2}])
def test_a_job_on_one_node_joins_no_group_and_takes_its_cores(grid, folder, resources):
    name = submit(grid, folder, REPORT, **resources)

    wait_until(lambda: {"done", "failed"} & {path.name for path in (folder / name).iterdir()})

    (report,) = folder.glob("node*.json")
    seen = json.loads(report.read_text())
    assert (seen["RANK"], seen["OMP_NUM_THREADS"]) == (None, str(resources.get("cores", 1)))


def test_a_failed_worker_is_named_and_ends_the_others(grid, folder):
    code = """import os, socket, sys, time
if os.environ["RANK"] == "1":
    open("culprit", "w").write(socket.gethostname())
    sys.exit(3)
time.sleep(600)"""
    name = submit(grid, folder, code, "marker", nodes=2)

    followed = job(grid, folder, "logs", "--follow", name)

    culprit = (folder / "culprit").read_text()
    assert followed.returncode == 1
    assert f"{name} failed: The worker on {culprit} exited with status 3.\n" in followed.stderr
    wait_until(lambda: not grid.runs("marker"))


@pytest.mark.parametrize(
    "grid", ["slurm", pytest.param("sge", marks=pytest.mark.long)], indirect=True
)
def test_cancelling_ends_a_job_on_every_node_and_one_that_waits(grid, folder):
    code = "import os, time; open(os.environ['RANK'], 'w'); time.sleep(600)"
    running = submit(grid, folder, code, "marker", nodes=2)
    hold = {"slurm": "--hold", "sge": "-h"}[grid.scheduler]
    held = submit(grid, folder, code, scheduler_flags=hold)
    wait_until(lambda: (folder / "0").exists() and (folder / "1").exists())
    assert job(grid, folder, "status", running).stdout == "running\n"
    assert job(grid, folder, "status", held).stdout in ("waiting: held\n", "waiting: JobHeldUser\n")
    assert grid.runs("marker")

    for name in (running, held):
        assert job(grid, folder, "cancel", name).returncode == 0

    assert f"{running} cancelled" in job(grid, folder, "logs", "--follow", running).stderr
    assert "has already ended (cancelled)" in job(grid, folder, "cancel", held).stderr
    wait_until(lambda: not grid.runs("marker"))


REFUSALS = {
    "slurm": [(["--queue", "absent"], "sbatch failed: sbatch: error: invalid partition")],
    "sge": [
        (["--nodes", "2"], "Found: single, spread."),
        (["--nodes", "2", "--pe", "single"], '"single" keeps a job on one node'),
        (["--cores", "2", "--pe", "spread"], "--cores: expected 1"),
    ],
}


@pytest.mark.long
def test_a_refused_job_gives_the_reason_and_leaves_nothing(grid, folder):
    (folder / "rows.csv").touch()
    train = ("train", "rows.csv", "--target", "y", "--out", "m")
    for flags, reason in REFUSALS[grid.scheduler]:
        asked = ("submit", "--scheduler", grid.scheduler, *flags)

        assert reason in grid.attempt(*HPCC_DL, *asked, *train, cwd=folder).stderr
        assert [path.name for path in folder.iterdir()] == ["rows.csv"]


def test_a_folder_that_the_scheduler_would_misread_is_refused(grid, tmp_path):
    (folder := tmp_path / "100%j of $USER").mkdir()

    asked = grid.attempt(sys.executable, "-c", SUBMIT, grid.scheduler, "{}", "true", cwd=folder)

    assert f"in {folder} for a pattern" in asked.stderr
    assert not list(folder.iterdir())
