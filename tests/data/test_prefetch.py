import threading

import numpy as np
import pytest
import torch

from hpcc_dl.data import prefetch
from hpcc_dl.data.loader import Resident, as_batch
from hpcc_dl.preprocessing.encoders.base import Feed
from hpcc_dl.preprocessing.pipeline import Examples

DEVICES = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


def tensors():
    values = torch.randn(50, 7, generator=torch.Generator().manual_seed(0)) * 99
    return [values.byte(), values[:, 0].long(), values.half().view(50, 7, 1), values > 0, values]


def test_the_next_items_are_made_while_one_is_in_use_and_no_more():
    made, third = [], threading.Event()

    def items():
        for number in range(100):
            made.append(number)
            if number == 2:
                third.set()
            yield number

    threads, early = threading.active_count(), prefetch.ahead(items(), 2)
    assert next(early) == 0
    assert third.wait(60)
    early.close()
    assert made == [0, 1, 2]
    assert threading.active_count() <= threads


def test_a_failure_ahead_is_raised_in_its_turn():
    early = prefetch.ahead((6 // number for number in (1, 2, 0, 3)), 3)
    assert [next(early), next(early)] == [6, 3]
    with pytest.raises(ZeroDivisionError):
        next(early)


@DEVICES
def test_a_batch_travels_as_one_buffer(device):
    held, plan = tensors(), torch.randperm(50).split(7)
    arrived = list(prefetch.to_device(((held, rows) for rows in plan), torch.device(device)))
    for rows, batch in zip(plan, arrived, strict=True):
        assert len({tensor.untyped_storage().data_ptr() for tensor in batch}) == 1
        for whole, tensor in zip(held, batch, strict=True):
            assert (tensor.device.type, tensor.dtype) == (device, whole.dtype)
            assert torch.equal(tensor.cpu(), whole[rows])


@DEVICES
def test_results_come_back_in_order(device):
    groups = [[tensor[start : start + 20] for tensor in tensors()] for start in (0, 20, 40)]
    back = prefetch.collected([tensor.to(device) for tensor in group] for group in groups)
    for whole, found in zip(tensors(), back, strict=True):
        np.testing.assert_array_equal(found, whole.numpy(), strict=True)


def test_rows_held_on_the_host_reach_another_device_whole():
    examples = Examples({"x": np.ones((9, 2, 2), np.uint8)}, np.arange(9), np.ones(9))
    held, feeds = as_batch(examples, torch.device("cpu")), {"x": Feed("array", (2, 2), "uint8")}
    source = Resident(held, feeds, torch.device("meta"), np.arange(9), np.arange(1, 10))
    batch = next(source.batches([np.array([4, 1, 7])])).made()
    found = [(t.device.type, t.dtype, t.shape) for t in (batch.inputs["x"], *batch[1:])]
    assert found == [
        ("meta", torch.float32, (3, 2, 2)),
        ("meta", torch.int64, (3,)),
        ("meta", torch.float32, (3,)),
    ]
