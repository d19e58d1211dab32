"""Which build of PyTorch a card gets. The capabilities are those that NVIDIA publishes."""

import os
import shutil
import subprocess
import sys
import uuid
from contextlib import ExitStack

import pytest
import torch

from hpcc_dl import gpus
from hpcc_dl.config import FitOptions
from hpcc_dl.errors import DeepLearningError, OptionError
from hpcc_dl.gpus import Card, Gpus
from hpcc_dl.installer.node import choose_build
from hpcc_dl.jobs import fit
from making import Log, evaluate, mlp, records

K80, V100 = Card("Tesla K80", "GPU-aa", (3, 7)), Card("Tesla V100", "GPU-bb", (7, 0))
T4, B200 = Card("Tesla T4", "GPU-cc", (7, 5)), Card("B200", "GPU-dd", (10, 0))

NVML = """
#include <stdio.h>
int nvmlInit_v2(void) { return STATUS; }
int nvmlShutdown(void) { return 0; }
const char *nvmlErrorString(int status) { return "Driver/library version mismatch"; }
int nvmlSystemGetDriverVersion(char *to, unsigned n) { snprintf(to, n, "470.256.02"); return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned i, const char **d) { *d = "Tesla K80"; return 4 * i; }
int nvmlDeviceGetName(char *d, char *to, unsigned n) { snprintf(to, n, "%s", d); return 0; }
int nvmlDeviceGetUUID(char *d, char *to, unsigned n) { snprintf(to, n, "GPU-aa"); return 0; }
int nvmlDeviceGetCudaComputeCapability(char *d, int *a, int *b) { *a = 3, *b = 7; return 0; }
"""


@pytest.mark.parametrize(
    ("asked", "driver", "cards", "build"),
    [
        ("auto", "", [], "cpu"),
        ("auto", "580.65", [T4], "cu130"),
        ("auto", "580.65", [B200], "cu130"),
        ("auto", "550.90", [T4], "cu126"),
        ("auto", "580.65", [T4, V100], "cu126"),
        ("cu132", "", [], "cu132"),
        ("cpu", "470.25", [V100], "cpu"),
    ],
)
def test_the_build_suits_the_cards_and_the_driver(asked, driver, cards, build):
    assert choose_build(asked, Gpus(driver, tuple(cards))) == build


def test_a_k80_gets_the_cpu_and_the_reason(capsys):
    assert choose_build("auto", Gpus("470.256.02", (K80,))) == "cpu"
    assert "Tesla K80 has compute capability 3.7" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("asked", "found", "complaint"),
    [
        ("auto", Gpus("470.25", (V100,)), "needs NVIDIA driver 525 or later.* has 470.25"),
        ("cu130", Gpus("550.90", (T4,)), "needs NVIDIA driver 580.*--torch cu126"),
        ("cu130", Gpus("580.65", (V100,)), "V100.*does not serve.*--torch cu126"),
        ("auto", Gpus(fault="No driver."), "No driver.*--torch cpu"),
    ],
)
def test_a_build_that_could_not_run_is_refused(asked, found, complaint):
    with pytest.raises(DeepLearningError, match=complaint):
        choose_build(asked, found)


def test_a_card_that_pytorch_counts_and_cannot_use_leaves_training_to_the_cpu(monkeypatch):
    monkeypatch.setattr(gpus, "visible", lambda: Gpus("470.256.02", (K80,)))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    log, columns = Log(), {"x": [number / 7 for number in range(40)], "y": ["a", "b"] * 20}

    model = fit.fit(mlp(4), records(columns, target="y"), FitOptions(epochs=1), log)

    assert model.provenance.device.startswith("cpu")
    assert "K80 has compute capability 3.7" in log.warnings[0]
    with pytest.raises(OptionError, match=r"expected a GPU.*K80"):
        evaluate(model, records(columns, target="y"), device="gpu")


def test_the_builds_agree_with_pytorchs_own_table():
    table = torch.cuda.PYTORCH_RELEASES_CODE_CC
    published = {gpus.build_named(cuda): codes["x86_64"] for cuda, codes in table.items()}
    for name, build in gpus.BUILDS.items():
        assert build.oldest == divmod(min(published[name]), 10)
        assert build.newest >= divmod(max(published[name]), 10)


@pytest.mark.parametrize(("stated", "cards"), [("GPU-cc", (T4,)), ("0", (T4,)), ("", ())])
def test_a_hidden_card_is_no_obstacle(stated, cards, monkeypatch):
    monkeypatch.setattr(gpus, "present", lambda: Gpus("580.65", (K80, T4)))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", stated)

    assert "CUDA_VISIBLE_DEVICES=GPU-cc " in gpus.obstacle("cu130", gpus.present())[1]
    assert gpus.visible().cards == cards
    assert gpus.obstacle("cu130", gpus.visible()) is None


@pytest.mark.skipif(not shutil.which("cc"), reason="the stand-in for NVML needs a C compiler")
@pytest.mark.parametrize(
    ("status", "expected"),
    [
        (0, Gpus("470.256.02", (K80,))),
        (18, Gpus(fault="NVIDIA's driver does not answer: Driver/library version mismatch.")),
    ],
)
def test_cards_are_read_from_the_drivers_library(status, expected, tmp_path, monkeypatch):
    command = ["cc", "-shared", "-fPIC", f"-DSTATUS={status}", "-xc", "-", "-o", tmp_path / "nvml"]
    subprocess.run(command, input=NVML, text=True, check=True)
    (tmp_path / "pci/card").mkdir(parents=True)
    (tmp_path / "pci/card/vendor").write_text("0x10de\n")
    (tmp_path / "pci/card/class").write_text("0x030200\n")
    monkeypatch.setattr(gpus, "_LIBRARY", str(tmp_path / "nvml"))
    monkeypatch.setattr(gpus, "_PCI_DEVICES", tmp_path / "pci")

    assert gpus.present.__wrapped__() == expected


@pytest.fixture
def cards_of_its_own(monkeypatch):
    """Names that no other run of these tests claims."""
    names = [f"GPU-{uuid.uuid4()}" for _ in range(3)]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", ",".join(names))
    return names


def test_each_job_takes_the_gpu_that_fewest_have_and_frees_it_by_dying(cards_of_its_own):
    program = "from hpcc_dl import gpus; held = gpus.claim(range(3)); print(held[0]); input()"
    command, pipe = [sys.executable, "-u", "-c", program], subprocess.PIPE

    with ExitStack() as stack:

        def start(**variables):
            job = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=os.environ | variables)
            stack.callback(stack.enter_context(job).kill)
            return job

        jobs = {int(job.stdout.readline()): job for job in [start() for _ in range(3)]}
        assert sorted(jobs) == [0, 1, 2]
        assert int(start().stdout.readline()) == 0
        jobs[2].kill()
        jobs[2].wait()
        backwards = ",".join(reversed(cards_of_its_own))
        assert int(start(CUDA_VISIBLE_DEVICES=backwards).stdout.readline()) == 0
        assert int(start().stdout.readline()) == 1


def test_containers_of_a_pod_claim_by_uuid_though_each_numbers_its_cards_from_0(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    a, b, c = (Card("Tesla T4", f"GPU-{uuid.uuid4()}", (7, 5)) for _ in range(3))

    with ExitStack() as stack:

        def taken(*cards):
            monkeypatch.setattr(gpus, "present", lambda: Gpus("580.65", cards))
            gpu, holder = gpus.claim(range(len(cards)))
            stack.enter_context(holder)
            return gpus.identity(gpu)

        assert [taken(a), taken(b, c), taken(a, c)] == [a.uuid, b.uuid, c.uuid]
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,0")
        assert [gpus.identity(0), gpus.identity(1)] == [c.uuid, a.uuid]


def test_a_pod_that_asked_for_no_gpu_does_not_miss_the_driver(tmp_path, monkeypatch):
    (tmp_path / "card").mkdir()
    (tmp_path / "card/vendor").write_text("0x10de\n")
    (tmp_path / "card/class").write_text("0x030200\n")
    monkeypatch.setattr(gpus, "_LIBRARY", str(tmp_path / "missing"))
    monkeypatch.setattr(gpus, "_PCI_DEVICES", tmp_path)
    assert "no driver" in gpus.present.__wrapped__().fault

    monkeypatch.setenv("MY_POD_NAME", "hthor")

    assert gpus.present.__wrapped__() == Gpus()


def test_a_job_never_moves_to_another_kind_of_card(cards_of_its_own, monkeypatch):
    monkeypatch.setattr(gpus, "visible", lambda: Gpus("580.65", (T4, V100)))

    (first, holder), (second, other) = gpus.claim(range(2)), gpus.claim(range(2))

    with holder, other:
        assert (first, second) == (0, 0)
