"""What a job gets from the platform's process, on a bare node and in a pod."""

import ctypes.util
import json
import os
import shutil
import subprocess
import sys
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import yaml

from ecl.harness.workunits import wait_for
from hpcc_dl import machine, pod
from hpcc_dl.worker import inheritance

CHECKOUT = Path(__file__).parents[2]
ENGINE = Path(__file__).with_name("engine.py")
CORES = sorted(os.sched_getaffinity(0))
REPORT = """
import json, os, pathlib, pyarrow, threadpoolctl, torch
read = lambda name: pathlib.Path("/proc/self", name).read_text()
threads = map(int, os.listdir("/proc/self/task"))
pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
pathlib.Path(os.environ["TMPDIR"], "report").write_text(json.dumps({
    "variables": dict(os.environ),
    "has_jemalloc": "libjemalloc" in read("maps"),
    "cores": sorted(set().union(*map(os.sched_getaffinity, threads))),
    "threads": max(*pools, pyarrow.cpu_count()),
    "policy": read("numa_maps").split()[1],
    "supervisor": [os.getppid(), sorted(os.sched_getaffinity(os.getppid()))],
}))
raise ValueError
"""
with_two_cores = pytest.mark.skipif(len(CORES) < 2, reason="it needs two cores")


@pytest.fixture
def engine(tmp_path):
    """Runs a job from a new process, and gives the error that it printed."""
    usual = {name: text for name, text in os.environ.items() if name != "OMP_NUM_THREADS"}
    usual |= {"HPCC_DL_PYTHON": sys.executable, "TMPDIR": str(tmp_path)}
    usual |= {"PYTHONPATH": str(CHECKOUT / "python"), "PYTHONHOME": sys.base_prefix}

    def run(source, *flags, name="thorslave_lcr", first=None, **variables):
        command = [name, "-S", ENGINE, source, *flags]
        return subprocess.check_output(
            command, executable=sys.executable, env=usual | variables, preexec_fn=first, text=True
        )

    yield run
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.name() == "dl-supervisor" and str(tmp_path) in str(process.cmdline()):
                process.kill()


@pytest.fixture
def report(engine, tmp_path):
    def run(*flags, **settings):
        said = engine(REPORT, *flags, **settings)
        assert (tmp_path / "report").exists(), said
        return json.loads((tmp_path / "report").replace(tmp_path / "read").read_text())

    return run


@pytest.mark.long
def test_a_job_gets_the_sites_variables_and_none_of_the_platforms_libraries(report, tmp_path):
    if not (jemalloc := ctypes.util.find_library("jemalloc")):
        pytest.skip("jemalloc is not installed")
    for folder in ("lib", "plugins"):
        (tmp_path / "hpcc" / folder).mkdir(parents=True)
    (tmp_path / "hpcc/lib/libjlib.so").touch()
    sites = {"CUDA_VISIBLE_DEVICES": "1", "https_proxy": "http://127.0.0.1:9", "HF_HOME": "/hub"}
    path = f"/usr/local/cuda/lib64:{tmp_path}/hpcc/lib:{tmp_path}/hpcc/plugins"

    found = report(
        LD_PRELOAD=f":{jemalloc}:libz.so.1", LD_LIBRARY_PATH=path, MALLOC_ARENA_MAX="1", **sites
    )

    sites |= {"LD_PRELOAD": "libz.so.1"}
    assert found["variables"]["LD_LIBRARY_PATH"].split(":")[-1] == "/usr/local/cuda/lib64"
    assert str(tmp_path) not in found["variables"]["LD_LIBRARY_PATH"]
    assert not found["has_jemalloc"]
    assert "MALLOC_ARENA_MAX" not in found["variables"]
    assert {name: found["variables"][name] for name in sites} == sites


@pytest.mark.long
@with_two_cores
def test_a_job_gets_its_own_callers_cores_and_not_the_first_ones(report):
    if not (numa := ctypes.util.find_library("numa")):
        pytest.skip("libnuma is not installed")

    def as_thor_binds():
        os.sched_setaffinity(0, CORES[:1])
        assert not ctypes.CDLL(numa).set_mempolicy(2, ctypes.byref(ctypes.c_ulong(1)), 64)

    first, unbound = report(first=as_thor_binds), report()
    second = report(first=lambda: os.sched_setaffinity(0, CORES[1:2]))

    assert first["supervisor"] == unbound["supervisor"] == second["supervisor"]
    assert set(first["supervisor"][1]) >= set(CORES)
    assert [one["cores"] for one in (first, unbound, second)] == [CORES[:1], CORES, CORES[1:2]]
    assert [one["threads"] for one in (first, unbound, second)] == [1, machine.allowed_cores(), 1]
    assert {first["policy"], unbound["policy"]} == {"default"}


@pytest.mark.long
@with_two_cores
def test_in_a_pod_a_job_has_as_many_threads_as_the_chart_requested(report, tmp_path):
    (config := tmp_path / "thor.yaml").write_text("thor:\n  workerResources:\n    cpu: 900m\n")

    found = report(f"--config={config}", MY_POD_NAME="thorworker")

    assert (found["threads"], found["cores"]) == (1, CORES)


@pytest.mark.parametrize(
    ("program", "flags", "name", "cores"),
    [
        ("thorslave_lcr", [], "thor", 3),
        ("thormaster_lcr", [], "thor", sys.maxsize),
        ("hthor", [], "thor", 2),
        ("hthor", [], "hthor", 5),
        ("roxie", ["--channels=1"], "roxie", 6),
        ("roxie", [], "roxie", 7),
    ],
)
def test_each_engine_finds_its_request_in_the_real_charts_configuration(
    program, flags, name, cores, configurations, tmp_path, monkeypatch
):
    (config := tmp_path / "config.yaml").write_text(configurations[f"{name}.yaml"])
    monkeypatch.setenv(machine.REQUEST, str(sys.maxsize))
    command, pipe = [program, "-c", "echo; read _", *flags, f"--config={config}"], subprocess.PIPE

    with subprocess.Popen(command, executable="sh", stdin=pipe, stdout=pipe) as process:
        process.stdout.readline()
        inheritance.keep_to_the_charts_request(process.pid)

    assert machine.quota(tmp_path) == cores


@pytest.fixture(scope="module")
def configurations():
    if not shutil.which("helm") or "HPCC_DL_TEST_CHART" not in os.environ:
        pytest.skip("it needs helm, and the platform's chart in HPCC_DL_TEST_CHART")
    chart = Path(os.environ["HPCC_DL_TEST_CHART"])
    values = yaml.safe_load((chart / "values.yaml").read_text())
    values |= {"thor": yaml.safe_load((CHECKOUT / "container/values.yaml").read_text())["thor"]}
    values["thor"][0]["eclAgentResources"] = {"cpu": "1500m", "memory": "4G"}
    values["eclagent"][0]["resources"] = {"cpu": "5", "memory": "4G"}
    values["roxie"][0]["channelResources"] = {"cpu": "6", "memory": "4G"}
    values["roxie"][0]["serverResources"] = {"cpu": "7", "memory": "4G"}
    command = ["helm", "template", "x", chart, "--values=-"]
    rendered = subprocess.check_output(command, input=yaml.safe_dump(values), text=True)
    maps = [one for one in yaml.safe_load_all(rendered) if one and one["kind"] == "ConfigMap"]
    return {name: text for one in maps for name, text in one["data"].items()}


@pytest.fixture
def container():
    """A memory cgroup of version 1, inside this process's own."""
    groups = dict(line.split(":")[1:] for line in Path("/proc/self/cgroup").read_text().split())
    group = Path(f"/sys/fs/cgroup/memory{groups.get('memory', '/none')}/test-{uuid.uuid4()}")
    try:
        group.mkdir()
    except OSError as error:
        pytest.skip(f"no memory cgroup can be made: {error.strerror}")
    yield group
    wait_for(lambda: not (group / "cgroup.procs").read_text(), "the container to empty")
    group.rmdir()


@pytest.mark.long
def test_in_a_pod_a_job_is_ended_before_the_kernel_kills_anything(container, engine):
    (container / "memory.limit_in_bytes").write_text(str(2**30))
    hungry = "held = [b'x' * 2**24 for _ in range(100)]"

    def enter():
        (container / "cgroup.procs").write_text("0")

    assert "about to run out of memory" in engine(hungry, first=enter, MY_POD_NAME="thorworker")
    assert "ValueError" in engine("raise ValueError", first=enter, MY_POD_NAME="thorworker")
    assert "oom_kill 0" in (container / "memory.oom_control").read_text()


@pytest.mark.long
def test_a_job_that_fills_its_pod_with_the_kernels_caches_is_left_alone(container, engine):
    (container / "memory.limit_in_bytes").write_text(str(2**30))
    caching = """
import os, tempfile
with tempfile.TemporaryFile() as file:
    for _ in range(64):
        file.write(bytes(2**24))
with tempfile.TemporaryDirectory() as folder:
    for number in range(2_000_000):
        os.access(f"{folder}/{number:0200}", os.F_OK)
raise ValueError
"""

    def enter():
        (container / "cgroup.procs").write_text("0")

    assert "ValueError" in engine(caching, first=enter, MY_POD_NAME="thorworker")


def test_a_pods_containers_are_told_apart_though_they_share_a_name(monkeypatch):
    if os.getuid():
        pytest.skip("a mount namespace needs root")
    program = "from hpcc_dl import pod; print(pod.container())"
    command = ["unshare", "--mount", sys.executable, "-c", program]
    assert subprocess.check_output(command, text=True).strip() == pod.container()

    monkeypatch.setenv("MY_POD_NAME", "thorworker")

    assert subprocess.check_output(command, text=True).strip() != pod.container()
