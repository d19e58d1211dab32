"""Finds the layer that a user means, by a name or a position that model.summary shows."""

from collections.abc import Sequence

from hpcc_dl.errors import OptionError, unknown
from hpcc_dl.networks.interface import LayerSummary


def position_of(layers: Sequence[LayerSummary], wanted: str, argument: str) -> int:
    """`argument` is the option that `wanted` came in, for an error to name."""
    by_name = {layer.name: layer.position for layer in layers}
    if wanted.isdecimal():
        if int(wanted) not in (positions := [layer.position for layer in layers]):
            raise OptionError(
                f"{argument}: expected a position from {min(positions)} to {max(positions)}, "
                f"received {wanted}. model.summary lists the layers."
            )
        return int(wanted)
    if wanted not in by_name:
        raise OptionError(unknown(f"{argument}: the layer", wanted, by_name))
    return by_name[wanted]
