import os
import subprocess
import time
from contextlib import ExitStack

import psutil
import pytest

from ecl.harness.workunits import wait_for
from hpcc_dl import crowding, disk, machine

MB, GB = 2**20, 2**30
V1, V2 = "sys/fs/cgroup/memory/", "sys/fs/cgroup/"


def node(root, files):
    """A node on which 16 GB is available."""
    basics = {
        "proc/meminfo": f"MemTotal:  {32 * 2**20} kB\nMemAvailable:   {16 * 2**20} kB\n",
        "proc/self/status": "VmSize:\t 100 kB\nVmData:\t 100 kB\n",
    }
    for name, content in {**basics, **files}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{content}\n")
    return root


def version_1(group, limit, used, cached=0):
    return {
        f"{V1}{group}/memory.limit_in_bytes": limit,
        f"{V1}{group}/memory.usage_in_bytes": used,
        f"{V1}{group}/memory.stat": f"inactive_file 7\ntotal_inactive_file {cached}",
    }


def version_2(group, limit, used, cached=0, high="max"):
    return {
        f"{V2}{group}/memory.max": limit,
        f"{V2}{group}/memory.high": high,
        f"{V2}{group}/memory.current": used,
        f"{V2}{group}/memory.stat": f"active_file {cached // 2}\ninactive_file {cached // 2}",
    }


def process(number, name, reserved, touched):
    status = f"Name:\t{name}\nRssAnon:\t{touched * 2**20} kB\nVmData:\t{reserved * 2**20} kB"
    return {f"proc/{number}/comm": name, f"proc/{number}/status": status}


@pytest.mark.parametrize(
    ("membership", "files", "gigabytes"),
    [
        ("0::/", {}, 16),
        ("0::/pod/job", version_2("pod/job", "max", GB), 16),
        ("0::/pod/job", version_2("pod/job", 8 * GB, 5 * GB, cached=2 * GB), 5),
        ("0::/pod/job", version_2("pod/job", 8 * GB, GB, high=4 * GB), 3),
        ("0::/pod/job", version_2("pod/job", 8 * GB, GB) | version_2("pod", 9 * GB, 7 * GB), 2),
        ("4:memory:/job\n0::/", version_1("job", 2**63 - 4096, GB), 16),
        ("4:memory:/job\n1:cpu:/", version_1("job", 4 * GB, 3 * GB, cached=GB), 2),
        ("4:memory:/docker/abc", version_1("", 4 * GB, GB), 3),
        ("4:memory:/job", version_1("job", 4 * GB, 5 * GB), 0),
    ],
)
def test_the_tightest_container_limit_bounds_free_memory(membership, files, gigabytes, tmp_path):
    root = node(tmp_path, {"proc/self/cgroup": membership, **files})
    assert machine.free_memory(root) == gigabytes * GB


def test_what_thor_has_reserved_and_not_touched_is_not_free(tmp_path):
    workers = process(7, "thorslave_lcr", 6, 1) | process(8, "thorslave_mytho", 6, 2)
    root = node(tmp_path, workers | process(9, "java", 50, 1))
    assert machine.thor_reservation(root) == 9 * GB
    assert (machine.free_memory(root), machine.available_memory(root)) == (7 * GB, 16 * GB)


def test_what_jemalloc_maps_beside_thors_heap_is_free(tmp_path):
    maps = f"{GB:x}-{7 * GB:x} rw-p 0\n{7 * GB:x}-{8 * GB:x} rw-p 0\n{8 * GB:x}-{99 * GB:x} ---p 0"
    root = node(tmp_path, process(7, "thorslave_lcr", 7, 1) | {"proc/7/maps": maps})
    assert machine.thor_reservation(root) == 5 * GB


def test_thors_that_reserve_more_than_there_is_leave_a_tenth(tmp_path):
    root = node(tmp_path, process(7, "thorslave_a", 24, 0) | process(8, "thorslave_b", 24, 0))
    assert machine.free_memory(root) == 16 * GB // 10


def test_in_a_pod_the_budget_is_what_its_own_worker_leaves_under_the_limit(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_POD_NAME", "thorworker")
    groups = {"proc/self/cgroup": "0::/", "proc/7/cgroup": "0::/", "proc/8/cgroup": "0::/../other"}
    files = groups | version_2("", 12 * GB, GB) | process(8, "thorslave_lcr", 9, 0)

    roomy = node(tmp_path, files | process(7, "thorslave_lcr", 4, 1))
    assert machine.free_memory(roomy) == 8 * GB - 200 * MB
    crowded = node(tmp_path, files | process(7, "thorslave_lcr", 11, 0))
    assert machine.free_memory(crowded) == GB // 8


@pytest.mark.parametrize(
    ("files", "megabytes"),
    [
        (version_2("", "max", GB), 16 * 1024 - 200),
        (version_2("", 4000 * MB, 3000 * MB), 800),
        (version_2("", 4000 * MB, 3900 * MB), 0),
        (version_2("", 1000 * MB, 850 * MB), 50),
        (version_2("", 4000 * MB, 4000 * MB, cached=3000 * MB), 2800),
        (version_2("", 4 * GB, 4 * GB) | {f"{V2}memory.stat": f"slab_reclaimable {GB}"}, 824),
        (version_1("", 4 * GB, 4 * GB) | {f"{V1}memory.kmem.usage_in_bytes": GB}, 824),
    ],
    ids=["no limit", "large", "nearly full", "small", "contents", "names", "names in cgroups 1"],
)
def test_a_pod_keeps_some_spare_and_counts_caches_as_free(files, megabytes, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_POD_NAME", "hthor")
    root = node(tmp_path, {"proc/self/cgroup": "4:memory:/\n0::/", **files})

    assert machine.unused_memory(root) == machine.available_memory(root) == megabytes * MB


def test_the_site_chooses_the_spool_folder(monkeypatch):
    for name in ("HPCC_DL_SPOOL", "TMPDIR"):
        monkeypatch.delenv(name, raising=False)
    assert str(disk.spool_folder()) == "/var/tmp"
    monkeypatch.setenv("TMPDIR", "/scratch/job")
    assert str(disk.spool_folder()) == "/scratch/job"
    monkeypatch.setenv("HPCC_DL_SPOOL", "/nvme")
    assert str(disk.spool_folder()) == "/nvme"


def test_openmp_is_outnumbered_only_while_another_process_wants_the_core(monkeypatch):
    monkeypatch.setattr(crowding, "_SECONDS_TO_RESUME", 0.2)
    usual, own = os.sched_getaffinity(0), psutil.Process()

    with ExitStack() as stack:
        stack.callback(os.sched_setaffinity, 0, usual)
        os.sched_setaffinity(0, [min(usual)])
        threads = own.num_threads() + 1  # with the one that watches
        stack.enter_context(crowding.giving_way())
        with subprocess.Popen(["sh", "-c", "while :; do :; done"]) as rival, ExitStack() as ending:
            ending.callback(rival.kill)
            deadline = time.monotonic() + 60
            while own.num_threads() <= threads + os.cpu_count():
                assert time.monotonic() < deadline

        wait_for(lambda: own.num_threads() <= threads, "the sleeping threads to end")
