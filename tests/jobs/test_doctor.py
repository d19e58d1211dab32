import json
import socket

import pytest
import torch

from hpcc_dl import gpus, machine
from hpcc_dl.cli.main import main
from hpcc_dl.embed import wire
from hpcc_dl.embed.wire import Kind
from hpcc_dl.installer import hpcc
from hpcc_dl.jobs.doctor import examine
from hpcc_dl.worker.caller import Caller
from hpcc_dl.worker.doctor import answer


def test_each_problem_is_printed_with_its_remedy(tmp_path, monkeypatch, capsys):
    k80 = gpus.Gpus("470.256.02", (gpus.Card("Tesla K80", "GPU-aa", (3, 7)),))
    monkeypatch.setattr(gpus, "visible", lambda: k80)
    monkeypatch.setattr(hpcc, "find", lambda: None)
    monkeypatch.setattr(machine, "free_memory", lambda: 100 * 2**20)
    monkeypatch.setattr(machine, "thor_reservation", lambda: 9000 * 2**20)
    (tmp_path / "file").touch()
    monkeypatch.setenv("HPCC_DL_SPOOL", str(tmp_path / "missing"))
    monkeypatch.setenv("HPCC_DL_CHECKPOINTS", str(tmp_path / "file/checkpoints"))

    assert main(["doctor"]) == 1

    facts, *problems = capsys.readouterr().out.split("\n\n")
    assert "470.256.02" in facts
    assert "K80" not in facts
    expected = [
        ("K80 has compute capability 3.7", "Train on the CPU"),
        ("100 MB of memory", "globalMemorySize"),
        ("missing: No such file", "HPCC_DL_SPOOL"),
        ("checkpoints: Not a directory", "HPCC_DL_CHECKPOINTS"),
    ]
    for printed, (problem, remedy) in zip(problems, expected, strict=True):
        assert problem in printed.splitlines()[0]
        assert remedy in printed.splitlines()[1]


def test_in_a_pod_the_remedies_are_the_charts_and_the_images(tmp_path, monkeypatch):
    v100 = gpus.Gpus("580.65", (gpus.Card("Tesla V100", "GPU-bb", (7, 0)),))
    monkeypatch.setattr(gpus, "visible", lambda: v100)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(machine, "free_memory", lambda: 100 * 2**20)
    monkeypatch.setattr(machine, "thor_reservation", lambda: 9000 * 2**20)
    monkeypatch.setenv("HPCC_DL_SPOOL", str(tmp_path / "missing"))
    monkeypatch.setenv("HPCC_DL_CHECKPOINTS", str(tmp_path))
    monkeypatch.setenv("MY_POD_NAME", "thorworker")

    build, memory, spool = (one.remedy for one in examine().problems)

    assert build == "Build the image with TORCH=cu126."
    assert "workerMemory.query" in memory
    assert "HPCC_DL_SPOOL in the engine's env" in spool


@pytest.mark.parametrize(
    ("rank", "fault"), [(0, "Worker 2 of 2 did not join"), (1, "could not reach Worker 1")]
)
def test_a_worker_that_cannot_meet_the_others_still_gives_its_row(rank, fault):
    ours, theirs = socket.socketpair()
    with ours, theirs, socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        for _ in range(3):
            wire.send(ours, Kind.END)
        world = [rank, 2, *held.getsockname()]

        answer(Caller(theirs), {"options": {"timeout": 0.5}, "place": world})

        row = json.loads(wire.receive(ours).payload)
        assert wire.receive(ours).kind == Kind.END
    assert (row["worker"], row["reachesothers"]) == (rank + 1, False)
    assert fault in row["problems"][-1]["problem"]
    assert "TCP port" in row["problems"][-1]["remedy"]
