"""The embed, the supervisor and the job processes together, called as the platform calls them."""

import json
import os
import stat
import struct
import subprocess
import sys
import tempfile
import time
from collections import namedtuple
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import psutil
import pytest

from ecl.harness.workunits import wait_for
from hpcc_dl import __version__
from hpcc_dl.embed import activities, answering, job
from hpcc_dl.errors import DeepLearningError, WorkerError
from hpcc_dl.models import model as stored
from hpcc_dl.worker import pool
from hpcc_dl.worker.process import Call, Process
from making import mlp, weights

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
    return activities.run(0, 1, request("fit", **options), [], [], [], BLOCKS)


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


@pytest.fixture
def parts():
    """A model in small parts, last first. Its version lies across two of them."""
    content = b"".join(content for kind, _, _, content in fit(epochs=40) if kind == "part")
    cuts = [0, 1_000, 2_000, len(content) - 10, len(content)]
    yield [Part(n, content[start:end]) for n, (start, end) in enumerate(pairwise(cuts), 1)][::-1]
    for process in processes("dl-score"):
        process.kill()


def score(parts, blocks=BLOCKS, **options):
    return [row for row in answering.score(request("score", **options), parts, blocks) if row[0]]


def test_a_model_stays_loaded_and_is_not_read_again_until_its_process_dies(parts):
    assert processes("dl-fit") == []
    answers = score(parts)
    assert [row[0] for row in answers] == list(range(1, 101))
    assert (answers[0][1], answers[-1][1]) == ("false", "true")
    (warm,) = processes("dl-score")

    with pytest.raises(DeepLearningError, match='needs the field "x"'):
        score(parts, [Block(0, b"", BLOCKS[0].bytes.replace(b" x", b" z")), BLOCKS[1]])
    assert {row[1] for row in score(parts[:2], threshold=0.0)} == {"true"}
    assert score(unread := iter(parts)) == answers
    assert (list(unread), processes("dl-score")) == (parts[2:], [warm])

    warm.kill()
    wait_for(lambda: not warm.is_running(), "the supervisor to notice")
    with pytest.raises(DeepLearningError, match="Expected a trained model"):
        score(parts[:2])
    assert score(parts) == answers


def test_every_thread_of_a_warm_process_moves_to_its_next_callers_cores(parts):
    usual = os.sched_getaffinity(0)
    answers = score(parts)
    (warm,) = processes("dl-score")

    try:
        for cores in ({min(usual)}, {max(usual)}, usual):
            os.sched_setaffinity(0, cores)
            assert score(parts) == answers
            assert all(os.sched_getaffinity(thread.id) == cores for thread in warm.threads())
    finally:
        os.sched_setaffinity(0, usual)


def test_a_process_that_hangs_is_timed_out_and_replaced(parts):
    answers = score(parts, published=True)
    (warm,) = processes("dl-score")
    warm.suspend()

    with pytest.raises(WorkerError, match=r"no answer within the limit of 2 s"):
        score(parts, published=True, seconds=2)

    wait_for(lambda: not warm.is_running(), "the supervisor to end it")
    assert score(parts, published=True, seconds=60) == answers
    with pytest.raises(DeepLearningError, match="seconds: expected a number above 0, received 0"):
        score(parts, seconds=0)


def test_a_published_model_goes_on_loading_after_its_request_has_timed_out(parts):
    def suspending():
        yield from parts
        processes("dl-score")[0].suspend()

    with pytest.raises(WorkerError, match="no answer"):
        score(suspending(), published=True, seconds=3)
    (loading,) = processes("dl-score")
    loading.resume()

    assert len(score(parts[:2], published=True)) == 100
    assert processes("dl-score") == [loading]


def test_a_spare_loads_a_published_model_without_a_request(parts):
    answers = score(parts, published=True)
    (first,) = processes("dl-score")
    blocks = [*BLOCKS, *(BLOCKS[1]._replace(ordinal=n) for n in range(101, 1_000, 100))]
    under_way = answering.score(request("score", published=True), parts[:2], blocks)
    assert next(row for row in under_way if row[0]) == answers[0]

    # These parts have only the version, so a process that asked for the model would fail.
    assert score(parts[:2], published=True) == answers
    assert len(processes("dl-score")) == 2
    first.kill()
    wait_for(lambda: not first.is_running(), "the supervisor to notice")
    assert score(parts[:2], published=True) == answers


def held(minutes, model, publisher=None, **state):
    state = {"caller": None, "is_busy": False, "is_loading": False, "copy": None} | state
    process, since = object.__new__(Process), time.monotonic() - 60 * minutes
    vars(process).update(job="score", since=since, model=model, publisher=publisher, **state)
    return process


def test_one_process_of_a_published_model_outlasts_the_rest_while_roxie_runs():
    roxie, gone = os.getpid(), 2**22 + 1  # which is above any process's id
    kept = [held(0.5, "a"), held(0.5, "b", roxie), held(600, "c", roxie)]
    ended = [held(2, "b", roxie), held(2, "d"), held(2, "e", gone), held(25 * 60, "f", roxie)]
    kept.append(held(5, "g", roxie, is_busy=True, is_loading=True))
    ended.append(held(0.1, "h", roxie, is_busy=True))

    assert pool.expired(kept + ended) == ended


def test_published_requests_wait_their_turn_but_never_for_long(monkeypatch):
    monkeypatch.setattr(pool.machine, "allowed_cores", lambda: 2)
    busy, loading = held(0, "a", 1, is_busy=True), held(0, "a", 1, is_busy=True, is_loading=True)

    def call(waited=0, publisher=1):
        return Call(None, None, "score", "a", publisher, time.monotonic() - waited)

    assert pool.may_load(call(), [busy])
    assert not pool.may_load(call(), [busy, busy])
    assert pool.may_load(call(waited=2), [busy, busy])
    assert not pool.may_load(call(waited=2), [loading])
    assert pool.may_load(call(publisher=None), [loading, busy])
    assert pool.free_for(call(), [held(0, "another query's", 1)]) is None
    assert pool.free_for(call(publisher=None), [held(0, "a", 1)]) is None
    assert pool.free_for(call(), [held(0, "a", 1, is_busy=True, copy=1), held(0, "b")]) is None


def test_jobs_run_side_by_side_and_each_ends_when_its_caller_goes():
    first, second = fit(epochs=10**6), fit(epochs=10**6)
    until_training(first)
    until_training(second)
    assert len(processes("dl-fit")) == 2

    del first
    wait_for(lambda: len(processes("dl-fit")) == 1, "one job to end")
    del second
    wait_for(lambda: not processes("dl-fit"), "the other job to end")


@pytest.mark.long
def test_a_seed_gives_the_same_weights_while_another_job_shares_the_cores(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    wide = json.dumps(json.loads(request("fit", epochs=2)) | {"network": mlp(1024, 1024)})

    def trained():
        events = activities.run(0, 1, wide, [], [], [], BLOCKS)
        model = stored.from_bytes(b"".join(part for kind, _, _, part in events if kind == "part"))
        return model.provenance.device, weights(model).tobytes()

    alone, other = trained(), fit(epochs=10**6)
    until_training(other)

    assert alone[0] == "cpu (2 threads)"
    assert trained() == alone


def test_an_error_reaches_a_caller_that_is_still_sending():
    endless = (BLOCKS[min(n, 1)] for n in range(10**9))

    with pytest.raises(DeepLearningError, match='Did you mean "adam"'):
        list(activities.run(0, 1, request("fit", optimizer="adamm"), [], [], [], endless))


def test_each_pair_of_versions_is_checked(monkeypatch):
    with pytest.raises(WorkerError, match=rf"is version 0\.1.*{__version__}.*scripts/install"):
        list(activities.run(0, 1, request("fit", version="0.1"), [], [], [], BLOCKS))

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
    with pytest.raises(
        WorkerError, match=r"No module named '(numpy|pyarrow|torch)'.*scripts/install"
    ):
        list(fit())
