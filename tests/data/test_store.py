import gc
import io
import multiprocessing
import resource
import signal
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from PIL import Image

from data import capped
from hpcc_dl import machine
from hpcc_dl.communicator import SINGLE_PROCESS, Communicator
from hpcc_dl.config import FitOptions
from hpcc_dl.data import pooling, store, streaming
from hpcc_dl.data.loader import in_order
from hpcc_dl.data.skipping import Skipped
from hpcc_dl.errors import DataError, OptionError, TrainingError
from hpcc_dl.jobs import fit as fit_job
from hpcc_dl.networks.description import read
from hpcc_dl.preprocessing.encoders.pictures import Picture
from hpcc_dl.records import spool
from hpcc_dl.records.source import Records
from hpcc_dl.training.statistics import compute_statistics
from making import fit, mlp, records
from processes import together

MODES = ["preload", "cache", "shared", "stream"]
CPU = torch.device("cpu")
MB = 2**20


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HPCC_DL_SPOOL", str(tmp_path))
    return tmp_path


@pytest.fixture
def opened(folder):
    """Gives the spools and the shared memory that the test has open."""
    before = {file.st_ino for file in unnamed_files(folder)}
    return lambda: [file for file in unnamed_files(folder) if file.st_ino not in before]


@pytest.fixture
def small_windows(monkeypatch):
    """So that a few thousand rows are many blocks, windows and fetches."""
    monkeypatch.setattr(streaming, "_BLOCK_BYTES", 300)
    monkeypatch.setattr(streaming, "_WINDOW_BLOCKS", 64)
    monkeypatch.setattr(streaming, "_FETCH_BYTES", 10_000)
    monkeypatch.setattr(streaming, "_ROWS_AT_ONCE", 300)


def numbered_rows(rows=1_000, **columns):
    """Each row's two pixels spell its ordinal, and the labels are sorted."""
    pixels = [number.to_bytes(2, "big") for number in range(1, rows + 1)]
    columns = {"x": pixels, "y": np.arange(rows) * 2 // rows, **columns}
    return records(columns, rows // 10 - 3, target="y", roles="x: pixels[2]")


def pictures(rows=40, bad=()):
    """Each one's shade is its ordinal."""
    files = []
    for ordinal in range(1, rows + 1):
        Image.new("L", (8, 8), ordinal).save(file := io.BytesIO(), "PNG")
        files.append(file.getvalue()[:45] if ordinal in bad else file.getvalue())
    names = [f"{ordinal}.png" for ordinal in range(1, rows + 1)]
    columns = {"filename": names, "x": files, "y": np.arange(rows) % 2}
    return records(columns, 7, target="y", roles="x: image[80, 80, 3]")


def every_kind(rows=150):
    draw = np.random.default_rng(0)
    columns = {
        "number": pa.array(draw.normal(size=rows), mask=draw.random(rows) < 0.1),
        "town": draw.choice(["Leeds", "Łódź", ""], rows),
        "note": [" ".join(draw.choice(["to", "be", "or", "not"], n % 6)) for n in range(rows)],
        "day": 20200101 + draw.integers(28, size=rows),
        "vector": draw.normal(size=(rows, 3)).tolist(),
        "visits": [[{"cost": float(n), "kind": "ab"[n % 2]}] * (n % 3) for n in range(rows)],
        "w": draw.random(rows),
        "y": draw.normal(size=rows),
    }
    return records(columns, 40, target="y", weight="w", roles="note: text; day: date")


def held(data, **settings):
    options, skipped = FitOptions(**settings), Skipped()
    chunks = store.receive(data, options, skipped)
    found = compute_statistics(chunks, data.selection, options, read(""), None, SINGLE_PROCESS)
    share = found.shard(chunks, data.selection)
    return store.hold(found.preprocessing, share, options, CPU, SINGLE_PROCESS, skipped)


def epoch(source, number=1, size=16):
    order = source.own_order(0, number)
    if order is None:
        order = np.random.default_rng(number).permutation(len(source))
    plan = np.split(order, range(size, len(order), size))
    return source.ordinals[order], [batch.made() for batch in source.batches(plan, number)]


def spelt(batches):
    """The ordinals that the rows' own pixels give."""
    pixels = torch.cat([next(iter(batch.inputs.values())).flatten(1) for batch in batches])
    pixels = (pixels * 255).round().long()
    return (pixels[:, 0] * 256 + pixels[:, 1] if pixels.shape[1] == 2 else pixels[:, 0]).tolist()


def unnamed_files(folder, process="self"):
    """The spools and the shared memory that a process has open."""
    found = []
    for path in Path(f"/proc/{process}/fd").iterdir():
        with suppress(FileNotFoundError):
            if str(path.readlink()).startswith((f"{folder}/", "/memfd:hpcc-dl")):
                found.append(path.stat())
    return found


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("data", "rows"), [(numbered_rows, 1_000), (pictures, 40)])
def test_every_row_is_fed_once_an_epoch(mode, data, rows, small_windows):
    found = held(data(), hold=mode)
    assert found.storage.startswith(f"{mode}: ")
    for number in (1, 2):
        planned, batches = epoch(found.training, number)
        assert spelt(batches) == planned.tolist()
        checked = spelt(in_order(found.validation, 3))
        assert len(checked) == rows // 10
        assert sorted(spelt(batches) + checked) == list(range(1, rows + 1))
    labels = (planned - 1) % 2 if data is pictures else planned > rows // 2
    assert torch.cat([batch.targets for batch in batches]).tolist() == labels.tolist()


@pytest.mark.parametrize("data", [every_kind, pictures])
def test_the_modes_in_memory_give_the_same_weights_for_one_seed(data):
    first, *others = (fit(data(), mlp(4), epochs=2, hold=mode).member.weights for mode in MODES[:3])
    for other in others:
        assert all(np.array_equal(weight, other[name]) for name, weight in first.items())


def test_a_stream_feeds_every_kind_of_field_as_memory_does():
    (ours,), (theirs,) = (in_order(held(every_kind(), hold=m).training, 999) for m in MODES[::3])
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def test_a_stream_that_is_sorted_by_label_is_well_shuffled(monkeypatch):
    monkeypatch.setattr(streaming, "_BLOCK_BYTES", 480)  # ten rows, so there are eight windows
    source = held(numbered_rows(40_000), hold="stream", validation_share=0).training
    first, second = source.own_order(0, 1), source.own_order(0, 2)
    assert np.array_equal(first, source.own_order(0, 1))
    assert abs(np.corrcoef(np.argsort(first), np.argsort(second))[0, 1]) < 0.06
    # A batch's share of one label varies by 0.05 under a full shuffle, and by 0.5 under none.
    assert (first >= 20_000).reshape(-1, 100).mean(1).std() < 0.065
    assert len(np.unique(first[:4_000] // 10)) <= 512  # yet it reads only a window at a time


def test_a_stream_has_one_order_however_the_rows_arrive(small_windows):
    data = numbered_rows()
    (whole,) = pooling.joined(list(data.chunks))
    runs = np.arange(1_000).reshape(-1, 8)
    mixed = [whole.take(runs[start::3].ravel()) for start in (2, 0, 1)]

    first, second = (held(Records(data.selection, c), hold="stream") for c in ([whole], mixed))

    ordinals, batches = epoch(second.training)
    assert spelt(batches) == ordinals.tolist() == epoch(first.training)[0].tolist()


@pytest.mark.parametrize(
    ("mode", "decoded"),
    [("preload", [40, 40, 40]), ("cache", [0, 40, 40]), ("stream", [0, 40, 80])],
)
def test_each_mode_decodes_when_it_says(mode, decoded, monkeypatch):
    counts, encode = [], Picture.encode

    def counted(self, column, problems):
        counts.append(len(column))
        return encode(self, column, problems)

    monkeypatch.setattr(Picture, "encode", counted)
    source, totals = held(pictures(), hold=mode, validation_share=0).training, []
    for number in (1, 2, 3):
        totals.append(sum(counts))
        epoch(source, number)
    assert totals == decoded


@pytest.mark.parametrize(("free", "mode"), [(20_000, "preload"), (19_999, "stream")])
def test_auto_preloads_what_takes_half_the_free_memory_and_says_so(free, mode, monkeypatch):
    monkeypatch.setattr(machine, "free_memory", lambda: free)  # a row takes 2 + 8 bytes
    storage = held(numbered_rows()).storage
    assert storage.startswith(f"{mode}: ")
    assert storage.endswith("(the rows take 1 MB of a node, and 1 MB is free)")


def test_rows_go_to_a_private_spool_once_they_outgrow_memory(opened, monkeypatch):
    monkeypatch.setattr(store, "_BYTES_BETWEEN_LOOKS", 0)
    kept = store.receive(every_kind(), FitOptions())
    assert not opened()
    monkeypatch.setattr(machine, "free_memory", lambda: 8 * kept[0].columns.nbytes)
    spooled = store.receive(every_kind(), FitOptions())
    (file,) = opened()
    assert (file.st_mode & 0o777, file.st_nlink) == (0o600, 0)
    assert [chunk.columns for chunk in spooled] == [chunk.columns for chunk in kept]
    assert np.concatenate([chunk.ordinals for chunk in spooled]).tolist() == list(range(1, 151))


@pytest.mark.parametrize("mode", MODES[:3])
def test_a_mode_that_cannot_fit_is_refused(mode, monkeypatch):
    monkeypatch.setattr(machine, "available_memory", lambda: MB)
    with pytest.raises(OptionError, match=f"{mode} needs 2 MB .* 1 MB .* Use stream"):
        held(pictures(60), hold=mode)


@pytest.mark.parametrize("mode", ["stream", "shared"])
def test_nothing_is_left_after_success_or_failure(mode, folder, opened):
    fit(pictures(), mlp(2), epochs=1, hold=mode)
    with pytest.raises(DataError):
        fit(pictures(bad=[9]), mlp(2), epochs=1, hold=mode)
    gc.collect()
    assert not opened()
    assert not list(folder.iterdir())


def test_nothing_is_left_after_a_kill(folder):
    program = "from hpcc_dl.records import spool; kept = spool.space(9999); print(); input()"
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-uc", program], stdin=pipe, stdout=pipe) as worker:
        worker.stdout.readline()
        assert [file.st_size for file in unnamed_files(folder, worker.pid)] == [9999]
        worker.kill()
    assert worker.returncode == -signal.SIGKILL
    assert not list(folder.iterdir())


@pytest.mark.parametrize(
    "write", [lambda: spool.space(MB), lambda: spool.spooled(numbered_rows().chunks)]
)
def test_a_full_disk_is_named(write, folder, monkeypatch):
    monkeypatch.setattr("sys.dont_write_bytecode", True)  # which the limit would cut short
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5_000, limits[1]))
    try:
        with pytest.raises(TrainingError, match=f"{folder} on .* is full: .* 1 MB.*HPCC_DL_SPOOL"):
            write()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_missing_spool_folder_is_named(folder):
    folder.rmdir()
    with pytest.raises(TrainingError, match=f"{folder} on .* cannot be used .*No such file"):
        held(numbered_rows(), hold="stream")


@pytest.mark.parametrize("mode", MODES)
def test_a_bad_picture_fails_by_name(mode):
    with pytest.raises(DataError, match=r'Field "x", row 9, file 9\.png: '):
        epoch(held(pictures(bad=[9]), hold=mode, validation_share=0).training)


@pytest.mark.parametrize("mode", MODES)
def test_bad_pictures_are_skipped_and_counted_once(mode):
    bad = [3, 9, 20, 21, 40]
    found = held(pictures(bad=bad), hold=mode, bad_rows="skip", validation_share=0)
    _, batches = epoch(found.training)
    weights = torch.cat([batch.weights for batch in batches])
    assert sorted(np.array(spelt(batches))[weights > 0]) == sorted({*range(1, 41)} - {*bad})
    (warning,) = found.warnings(SINGLE_PROCESS)
    assert warning.startswith('Skipped 5 bad rows. Field "x", row 3, file 3.png: ')
    assert "file 20.png" in warning
    assert warning.endswith(" And 2 more.")
    epoch(found.training, 2)
    assert found.warnings(SINGLE_PROCESS) == []


@pytest.mark.parametrize(
    ("targets", "bad"),
    [
        ([1.5, None, 2.5, np.inf, 3.5, np.nan, 0.5, 9.0], [2, 4, 6]),
        (["a", "b", " ", "a", None, "b", "?", "a"], [3, 5, 7]),
        ([[1.5], [2.5], [np.nan], None, [0.5], [3.5], [1.5], [2.0]], [3, 4]),
    ],
)
def test_rows_without_a_target_or_a_weight_are_skipped(targets, bad):
    columns = {"x": np.arange(8.0), "y": targets, "w": [1] * 7 + [-1]}
    data = records(columns, 3, target="y", weight="w", unknown="y: ?")
    found = held(data, bad_rows="skip", validation_share=0)
    assert found.training.ordinals.tolist() == sorted({*range(1, 8)} - {*bad})
    assert found.warnings(SINGLE_PROCESS)[0].startswith(
        f'Skipped {len(bad) + 1} bad rows. Field "y", row {bad[0]}: expected '
    )


@pytest.mark.parametrize("mode", ["preload", "stream"])
def test_skipping_every_row_is_an_error(mode):
    def train():
        found = held(pictures(bad=range(99)), hold=mode, bad_rows="skip", validation_share=0)
        epoch(found.training)
        found.warnings(SINGLE_PROCESS)

    with pytest.raises(DataError, match=r"all 40 are bad\. .*file 1\.png"):
        train()


def held_together(make, hosts, wanted, **settings):
    """Each worker is a thread, and has the rows whose ordinals its function of `wanted` picks."""
    data, options = make(), FitOptions(validation_share=0, **settings)
    chunks = list(data.chunks)
    found = compute_statistics(chunks, data.selection, options, read(""), None, SINGLE_PROCESS)
    posted, barrier = [None] * len(hosts), threading.Barrier(len(hosts), timeout=60)

    def work(rank):
        def all_to_all(contents):
            posted[rank] = contents
            barrier.wait()
            received = [sent[rank] for sent in posted]
            barrier.wait()
            return received

        comm = Communicator()
        comm.rank, comm.size, comm.hosts, comm.all_to_all = rank, len(hosts), hosts, all_to_all
        own = [chunk.filter(wanted[rank](chunk.ordinals)) for chunk in chunks]
        share = found.shard(store.receive(Records(data.selection, own), options), data.selection)
        result = store.hold(found.preprocessing, share, options, CPU, comm)
        return result, result.warnings(comm)

    with ThreadPoolExecutor(len(hosts)) as pool:
        return list(zip(*pool.map(work, range(len(hosts))), strict=True))


@pytest.mark.parametrize("mode", MODES)
def test_each_worker_is_fed_its_own_rows_which_may_be_none(mode):
    wanted = [lambda n: n < 0, lambda n: n <= 700, lambda n: n % 2 == 0, lambda n: n > 990]
    helds, _ = held_together(numbered_rows, ["a", "a", "a", "b"], wanted, hold=mode)
    every = np.arange(1, 1_001)
    assert list(in_order(helds[0].training, 8)) == []
    assert len({found.training.own_order(0, 1) is None for found in helds}) == 1
    for found, picks in zip(helds[1:], wanted[1:], strict=True):
        assert sorted(spelt(epoch(found.training)[1])) == every[picks(every)].tolist()


def test_workers_that_have_the_same_rows_share_one_copy(opened, monkeypatch):
    size = 600 * (80 * 80 * 3 + 8 + 4 + 1)
    monkeypatch.setattr(machine, "free_memory", lambda: 3 * size)

    def many():
        table = pa.Table.from_batches([chunk.columns for chunk in pictures(bad=[9]).chunks] * 15)
        return records(table, target="y", roles="x: image[80, 80, 3]")

    helds, warnings = held_together(many, ["a", "a"], [lambda n: n > 0] * 2, bad_rows="skip")
    assert [found.storage.split(":")[0] for found in helds] == ["shared", "shared"]
    sizes = {file.st_ino: file.st_size for file in opened()}
    assert list(sizes.values()) == [pytest.approx(size, rel=0.001)]
    assert all(len(found.skipped.reasons) < 15 for found in helds)  # each decoded only some
    assert warnings[0] == warnings[1]
    assert warnings[0][0].startswith("Skipped 15 bad rows.")
    for found in helds:
        assert spelt(in_order(found.training, 64)) == [n for n in range(1, 41) if n != 9] * 15


def test_two_processes_train_alike_from_shared_memory_and_from_their_own():
    def trained(mode):
        def work(world, log):
            data = every_kind(300) if world.rank else Records(every_kind().selection, [])
            options = FitOptions(epochs=1, workers=2, hold=mode)
            return fit_job.fit(mlp(4), data, options, log, world=world)

        (model,) = filter(None, together(2, work))
        assert model.provenance.optimisations[0].startswith(mode)
        assert len(model.provenance.workers) == 2
        return model.member.weights

    torch.testing.assert_close(trained("shared"), trained("preload"), rtol=0, atol=0)


@pytest.mark.long
@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
@pytest.mark.parametrize("of_whole_cap", [False, True])
def test_a_stream_trains_on_four_times_an_enforced_cap(of_whole_cap, monkeypatch):
    # Arrow's allocator otherwise reserves a gigabyte, which the cap would have to allow.
    monkeypatch.setenv("MIMALLOC_ARENA_RESERVE", "32MiB")
    room, start = (320 * MB, "spawn") if of_whole_cap else (160 * MB, "fork")
    with ProcessPoolExecutor(1, multiprocessing.get_context(start)) as pool:
        run = pool.submit(capped.run, room, of_whole_cap).result()
    print(f"{run.size / MB:.0f} MB under {run.cap / MB:.0f} MB grew it by {run.growth / MB:.0f} MB")
    assert run.is_enforced
    assert run.size >= 4 * (run.cap if of_whole_cap else room)
    assert run.provenance.optimisations[0].startswith("stream: ")
    assert run.provenance.training_rows + run.provenance.validation_rows == run.rows
    assert run.provenance.history[-1]["validation_accuracy"] > 0.95  # though sorted by label
    if of_whole_cap:  # which does not count mapped files, as this does
        assert run.growth < run.cap
