"""Says so when a network is too big for its device, and what batch would fit."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from hpcc_dl import machine
from hpcc_dl.errors import TrainingError
from hpcc_dl.networks.interface import Network

_COPIES = 3  # of each trained weight, beside itself: a gradient, and the optimizer's two averages


def check(network: Network, rows: int, workers: int, device: torch.device) -> None:
    """Refuses a global batch that cannot fit. On a CPU the system would only kill the job."""
    free = (
        torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else machine.available_memory()
    )
    fixed = _COPIES * sum(parameter.nbytes for parameter in network.parameters())
    # What is computed only once keeps no activations.
    layers = network.layers[-2:] if network.fixed_part else network.layers
    a_row = 4 * sum(math.prod(layer.shape) for layer in layers) / workers
    needed = fixed + rows * a_row
    if needed <= free:
        return
    fitting = (free - fixed) / (4 * a_row)  # a backward pass needs as much again, and more
    advice = "No batch size would do: use a smaller network."
    if fitting >= 1:
        advice = f"Try a batch size of {2 ** int(math.log2(fitting)):,}."
    raise TrainingError(
        f"The network is too big for the {device}: batches of {rows:,} rows need at least "
        f"{needed / 2**30:,.1f} GiB, and {free / 2**30:,.1f} GiB is free. {advice}"
    )


@contextmanager
def explained(rows: int | None, device: torch.device) -> Iterator[None]:
    """Words a failure to allocate, in training on batches of `rows`, or else in building."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        is_memory = isinstance(error, torch.OutOfMemoryError | MemoryError)
        if not is_memory and "can't allocate memory" not in str(error):
            raise
        advice = "Use a smaller network."
        if rows and rows > 1:
            advice = f"Try a batch size of {max(1, rows // 4):,}, in place of {rows:,}."
        raise TrainingError(
            f"The network is too big for the {device}, which ran out of memory. {advice}"
        ) from error
