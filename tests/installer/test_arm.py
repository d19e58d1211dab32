"""The build of PyTorch that a card gets, against PyTorch's own table of each build's kernels."""

import platform

import pytest
import torch

from hpcc_dl import gpus
from hpcc_dl.gpus import Card, Gpus
from hpcc_dl.installer.node import choose_build

CAPABILITIES = {"x86_64": [37, 50, 61, 70, 75, 80, 86, 89, 90, 100, 120]}
CAPABILITIES["aarch64"] = [70, 72, 75, 80, 86, 87, 89, 90, 100, 110, 121]


@pytest.mark.parametrize("machine", CAPABILITIES)
@pytest.mark.parametrize("build", gpus.BUILDS)
def test_a_build_serves_the_cards_that_pytorch_says(machine, build, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: machine)
    kernels = torch.cuda.PYTORCH_RELEASES_CODE_CC[f"{build[2:4]}.{build[4:]}"][machine]

    for capability in CAPABILITIES[machine]:
        runs = any(capability in torch.cuda.DEVICE_REQUIREMENT[kernel] for kernel in kernels)
        card = Card("card", "GPU-aa", divmod(capability, 10))
        assert gpus.BUILDS[build].serves(card) == runs, capability


def test_a_t4g_gets_the_cpu_and_the_reason(monkeypatch, capsys):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")

    assert choose_build("auto", Gpus("580.65", (Card("T4G", "GPU-aa", (7, 5)),))) == "cpu"
    assert "7.5, which no current PyTorch for aarch64 serves" in capsys.readouterr().err
