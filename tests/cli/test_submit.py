"""What `submit` and `job` say before any scheduler is asked."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from hpcc_dl.cli.main import main, parser

CHECKOUT = Path(__file__).parents[2]
TRAIN = "train rows.csv --target y --out m"


@pytest.fixture(autouse=True)
def no_scheduler(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")
    Path("rows.csv").touch()


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        (f"submit --scheduler slurm {TRAIN}", "sbatch is not on PATH"),
        (f"submit --scheduler sge --cores 2 --pe smp {TRAIN}", "qsub is not on PATH"),
        (f"submit --scheduler sge --nodes 0 {TRAIN}", "nodes: expected a whole number"),
        (f"submit --scheduler sge --gpus 1 {TRAIN}", "--scheduler-flags='-l gpu=1'"),
        (f"submit --scheduler slurm --pe smp {TRAIN}", "--pe is an option of sge"),
        (f'submit --scheduler slurm --scheduler-flags="-A \'x" {TRAIN}', "No closing quotation"),
        (f"submit --scheduler slurm {TRAIN} --optimizer sdg", 'Optimizer "sdg" is unknown'),
        (f"submit --scheduler slurm {TRAIN} --validation absent", "absent: No such file"),
        (f"submit --scheduler slurm {TRAIN} --out absent/m", "a folder that can be written"),
        (f"submit --scheduler slurm {TRAIN} --out rows.csv", "is also an input"),
        ("job status 41", "Expected the folder that submit printed, received 41."),
        ("job logs rows.csv", "Expected the folder that submit printed"),
    ],
)
def test_a_slip_is_named_and_leaves_nothing(command, complaint, capsys):
    assert main(shlex.split(command)) == 1

    assert complaint in capsys.readouterr().err
    assert list(Path().iterdir()) == [Path("rows.csv")]


@pytest.mark.parametrize(
    "answer", ["exec /bin/sleep 60", "echo Socket timed out on send/recv operation >&2; exit 1"]
)
def test_a_job_that_may_have_been_queued_keeps_its_folder(answer, tmp_path, monkeypatch, command):
    Path("sbatch").write_text(f"#!/bin/sh\n{answer}\n")
    Path("sbatch").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("hpcc_dl.cluster.schedulers.interface._ANSWER_SECONDS", 0.1)

    assert "named hpcc-dl-job-1" in command(f"submit --scheduler slurm {TRAIN}", 1)
    assert Path("hpcc-dl-job-1/job.sh").exists()


def test_a_job_of_the_first_format_is_still_read(capsys):
    shutil.copy(CHECKOUT / "tests/fixtures/job-1.json", "job.json")
    Path("done").touch()
    Path("log").write_text("Trained.\n")

    assert main(["job", "status", "."]) == main(["job", "logs", "--follow", "."]) == 0

    assert capsys.readouterr().out == "done\nTrained.\n"


def test_the_manuals_commands_are_well_formed():
    page = (CHECKOUT / "docs/clusters.md").read_text()
    commands = map(shlex.split, re.findall(r"\| `hpcc-dl (.*)` \|", page))

    given = [parser().parse_args(command) for command in commands]

    trainings = [parser().parse_args(["train", *one.rest]) for one in given if "rest" in one]
    assert [training.out.name for training in trainings] == ["churn.model"] * 2
