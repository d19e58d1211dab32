"""What may cross between a host and its device in a step. The meta device stands for a GPU."""

import pytest
import torch

from hpcc_dl.training.replay.watch import Watch

DEVICE, COUNTER = torch.device("meta"), torch.zeros(())


def watched(work, values=None):
    values = torch.ones(3, device=DEVICE) if values is None else values
    with Watch(values.device) as watch:
        work(values)
    return watch


@pytest.mark.parametrize(
    ("work", "obstacle"),
    [
        (
            lambda x: x + torch.ones(3).to(DEVICE),
            "makes a tensor from the host's data, in to",
        ),
        (lambda x: x.copy_(torch.ones(())), "makes a tensor from the host's data, in copy_"),
        (lambda x: x * torch.rand(()), "draws random numbers on the host, in rand"),
        (lambda x: x * COUNTER.add_(1), "changes a tensor on the host, in add_"),
    ],
)
def test_what_the_host_would_have_to_do_again_is_an_obstacle(work, obstacle):
    assert watched(work).obstacle == f"The step {obstacle}."


@pytest.mark.parametrize(
    "work",
    [
        lambda x: x * torch.tensor(2.0),
        lambda x: x * torch.tensor([2.0, 3.0]).mul_(2).sum().item(),
        lambda x: x[torch.zeros(2, dtype=torch.int64, device=DEVICE)],
    ],
)
def test_the_host_may_work_out_a_constant(work):
    assert watched(work).obstacle == ""


def test_a_storage_is_not_told_by_its_values():
    """cuDNN's recurrent layers view their weights so."""

    def work(values):
        return torch.empty(0).set_(values.add_(1).untyped_storage())

    values = torch.ones(3)
    assert watched(work, values).trace == watched(work, values).trace
