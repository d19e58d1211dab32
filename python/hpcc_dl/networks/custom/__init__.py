"""Networks from a user's own Python source.

TensorFlow's process uses this package too, so only `running` and `modules` may import torch.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from hpcc_dl.networks.catalog import Layer
from hpcc_dl.networks.custom import source
from hpcc_dl.preprocessing.pipeline import Preprocessing

if TYPE_CHECKING:
    import torch

    from hpcc_dl.networks.interface import Network


def reader(described: Layer) -> None:
    source.check(described)


def start(
    described: Layer, preprocessing: Preprocessing, device: "torch.device"
) -> tuple[dict[str, Any], "Network"]:
    from hpcc_dl.networks.custom import running

    return running.network(source.check(described), preprocessing, device)


def restore(
    stored: Mapping[str, Any], preprocessing: Preprocessing, device: "torch.device"
) -> "Network":
    from hpcc_dl.networks.custom import running

    return running.network(stored, preprocessing, device)[1]
