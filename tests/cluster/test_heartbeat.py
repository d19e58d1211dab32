import multiprocessing
import os
import signal
import socket
import time
from types import SimpleNamespace

import pyarrow as pa
import pytest

from hpcc_dl.cluster import heartbeat, process_group, rendezvous
from hpcc_dl.cluster.replication import Replicator
from hpcc_dl.records.source import Chunk
from hpcc_dl.training.step import Step
from making import mlp, rows_by_worker
from processes import attempt, outcome, started, together

HOST = socket.gethostname()
FAULTS = {
    "dies": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "freezes": lambda: os.kill(os.getpid(), signal.SIGSTOP),
    "hangs": lambda: time.sleep(600),
}


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr(heartbeat, "_DIAGNOSIS_SECONDS", 1.5)
    monkeypatch.setattr(rendezvous, "_LEAVING_SECONDS", 1.5)


@pytest.mark.parametrize(
    ("fault", "victim", "strategy", "words"),
    [
        ("dies", 1, "sync", "has stopped"),
        ("dies", 0, "local", "has stopped"),
        ("dies", 2, "server", "has stopped"),
        ("freezes", 2, "sync", "has not been heard from for 3 s"),
        ("freezes", 0, "elastic", "has not answered for 3 s"),
        ("hangs", 1, "sync", "has made no progress for 3 s"),
    ],
)
def test_every_survivor_names_the_worker_at_fault(
    training, monkeypatch, fault, victim, strategy, words
):
    def work(world, log):
        real, calls = Step.__call__, iter(range(10**6))

        def step(*arguments):
            if next(calls) == 5 and world.rank == victim:
                FAULTS[fault]()
            return real(*arguments)

        monkeypatch.setattr(Step, "__call__", step)
        options = {"workers": 3, "strategy": strategy, "timeout": 3, "epochs": 1_000}
        training.one(world, log, mlp(4), [100, 200, 400], **options)

    with started(3, work) as (processes, pipes):
        for rank in {0, 1, 2} - {victim}:
            assert outcome(pipes[rank]).startswith(f"Worker {victim + 1} on {HOST} {words}")
            processes[rank].join(30)
            assert processes[rank].exitcode == 1


def test_a_bad_row_on_one_worker_is_what_all_report(training, sorted_rows):
    pixels = pa.array([b"1234"] * 399 + [b"123"])
    rows = Chunk(sorted_rows.ordinals, sorted_rows.columns.append_column("pixels", pixels))
    good = Chunk(
        sorted_rows.ordinals, rows.columns.set_column(4, "pixels", pa.array([b"1234"] * 400))
    )
    options = {"workers": 2, "validation": rows, "validation_share": None}

    first, second = attempt(
        2, lambda world, log: training.one(world, log, mlp(4), [200, 400], good, **options)
    )

    assert first == second
    assert 'Field "pixels", row 400' in first


def test_a_worker_that_never_comes_is_named(training):
    everybody = multiprocessing.Barrier(3)

    def work(world, log):
        everybody.wait()
        return world.rank == 1 or training.one(world, log, mlp(), [1, 2, 400], timeout=3)

    assert attempt(3, work)[0].startswith("Worker 2 of 3 did not join within 3 s.")


@pytest.mark.parametrize(
    ("moment", "ending"),
    [("joined", f"Worker 1 has not answered Worker 2 on {HOST} for 3 s."), ("finished", "left")],
)
def test_a_first_worker_that_freezes_in_the_rendezvous_holds_nobody(monkeypatch, moment, ending):
    real = rendezvous._count_in

    def count_in(store, key, *rest):
        if key == moment:
            store.wait([key])
            FAULTS["freezes"]()
        return real(store, key, *rest)

    def work(world, log):
        monkeypatch.setattr(rendezvous, "_count_in", real if world.rank else count_in)
        with rendezvous.joined(world, 3, log.abandon):
            return "left"

    with started(2, work) as (_, pipes):
        assert outcome(pipes[1]) == ending


def refuse():
    raise RuntimeError("No route to host")


@pytest.mark.parametrize(
    ("link", "victim", "fault", "words"),
    [
        ("training", 2, FAULTS["hangs"], "cannot connect to every other worker"),
        ("training", 2, FAULTS["freezes"], "has "),  # either gloo or the watch may notice first
        ("training", 0, FAULTS["freezes"], "has not answered for 3 s"),
        ("training", 1, refuse, "cannot connect to every other worker: No route to host"),
        ("copies", 1, refuse, "cannot connect to every other worker: No route to host"),
    ],
)
def test_a_link_that_cannot_be_opened_is_laid_to_a_worker_at_its_end(
    monkeypatch, link, victim, fault, words
):
    real, others = process_group.connect, sorted({0, 1, 2} - {victim})
    everybody = multiprocessing.Barrier(3)

    def work(world, log):
        def connect(store, rank, size, *rest):
            if size == 3:
                everybody.wait()
            if (size == 3) != (link == "training"):
                return real(store, rank, size, *rest)
            if world.rank == victim:
                fault()
            # A firewall may let the rest connect. A frozen worker holds them up.
            if fault is FAULTS["hangs"]:
                return SimpleNamespace()
            return real(store, rank, size, *rest)

        monkeypatch.setattr(process_group, "connect", connect)
        with rendezvous.joined(world, 3, log.abandon) as comm:
            if link == "copies":
                Replicator(comm, 0, 3)
            time.sleep(600)

    with started(3, work) as (_, pipes):
        for rank in others:
            assert outcome(pipes[rank]).startswith(f"Worker {victim + 1} on {HOST} {words}")


def test_a_worker_that_is_only_held_up_by_a_cut_link_is_not_blamed(monkeypatch):
    everybody = multiprocessing.Barrier(3)

    def connect(store, rank, *rest):
        everybody.wait()
        return FAULTS["hangs"]() if rank else SimpleNamespace()

    def work(world, log):
        real = process_group.ProcessGroup.open

        def open_late(*arguments):
            time.sleep(0.5 * (world.rank == 1))  # so that the third is the first to be overdue
            real(*arguments)

        monkeypatch.setattr(process_group.ProcessGroup, "open", open_late)
        monkeypatch.setattr(heartbeat, "_DIAGNOSIS_SECONDS", 3)
        with rendezvous.joined(world, 3, log.abandon):
            time.sleep(600)

    monkeypatch.setattr(process_group, "connect", connect)
    with started(3, work) as (_, pipes):
        for pipe in pipes:
            assert outcome(pipe).startswith(f"Worker 2 on {HOST} cannot connect to every other")


def test_a_refused_link_is_blamed_before_the_links_that_close_because_of_it(monkeypatch):
    real, everybody = process_group.connect, multiprocessing.Barrier(3)

    def work(world, log):
        def connect(*arguments):
            link = real(*arguments)
            everybody.wait()
            if world.rank == 2:
                del link
                time.sleep(0.2)  # so that the others are the first to ask what has happened
                refuse()
            return link

        monkeypatch.setattr(process_group, "connect", connect)
        with rendezvous.joined(world, 10, log.abandon) as comm:
            comm.all_gather(None)

    fault = f"Worker 3 on {HOST} cannot connect to every other worker: No route to host"
    assert attempt(3, work) == [fault] * 3


def test_a_first_worker_that_listens_and_never_answers_is_named():
    def work(world, log):
        if world.server_socket:
            FAULTS["freezes"]()
        with rendezvous.joined(world, 1, log.abandon):
            return "joined"

    with started(2, work) as (_, pipes):
        assert outcome(pipes[1]) == f"Worker 1 has not answered Worker 2 on {HOST} for 1 s."


def test_a_first_worker_that_cannot_be_reached_is_named(training):
    def work(world, log):
        if world.server_socket:
            return world.server_socket.close()
        time.sleep(0.5)
        return training.one(world, log, mlp(), [1, 400], timeout=1)

    assert "could not reach Worker 1 at 127.0.0.1:" in attempt(2, work)[1]


def test_a_long_wait_for_a_worker_that_is_only_slow_is_no_fault(training, monkeypatch):
    def work(world, log):
        real = Step.__call__
        monkeypatch.setattr(Step, "__call__", lambda *a: time.sleep(0.8 * world.rank) or real(*a))
        options = {"workers": 2, "strategy": "local", "timeout": 4, "epochs": 1}
        return training.one(world, log, mlp(4), [200, 400], **options)

    assert rows_by_worker(together(2, work)[0]) == [200, 200]


def test_nccl_is_told_the_interface_of_an_address():
    assert (process_group._interface_of("127.0.0.1"), process_group._interface_of("192.0.2.1")) == (
        "lo",
        None,
    )
