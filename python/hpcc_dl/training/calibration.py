"""Makes a classifier's probabilities true, by changing its last layer.

That keeps the order of the rows, and goes wherever the weights go, such as into an export.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from hpcc_dl.communicator import Communicator
from hpcc_dl.config import FitOptions
from hpcc_dl.data import pooling
from hpcc_dl.data.loader import Loader
from hpcc_dl.inference import predict
from hpcc_dl.inference.narrowing import NarrowLoader, NarrowNetwork
from hpcc_dl.inference.objective import Objective
from hpcc_dl.networks.interface import Network
from hpcc_dl.records.columns import Array
from hpcc_dl.tasks.base import Part

_HALVINGS = 25
_BANDS, _BAND = 2_048, 1 / 32  # taking each band at its mean moves the rate by under 0.02%
_SCALES = 2 ** (np.arange(-28, 43) / 14)  # from 1/4 to 8, 5% apart
# In the rows' total loss. Chance alone gains more than 2 only one time in twenty.
_CHANCE_GAIN, _CHANCE_GAIN_IF_SMOOTHED = 2.0, 1.0
_LEAST_DOUBT = 0.05  # about the logarithm of a rare class's scale
Scale = float | dict[str, float]  # of the logits, or of each target's


@torch.no_grad()
def start_at(
    network: Network, options: FitOptions, shares: list[float], parts: Sequence[Part] = ()
) -> None:
    """Starts the last layer's bias at rare classes' log-odds, unless its author has set it.

    From 0, the hidden units would all learn to push a rare class down. The riskiest rows could
    then do no more than turn them off, and their probability would level out.
    """
    for part in () if network.own_loss else parts:
        own = replace(options, loss=part.loss_among(options.loss))
        start_at(NarrowNetwork(network, part.outputs), own, part.rare_shares)
    is_wanted = shares and _gives_log_odds(network, options) and not options.label_smoothing
    if is_wanted and (bias := network.output_bias) is not None and bias.abs().max() < 1:
        odds = np.log(shares) - np.log(shares[0])
        bias.copy_(torch.tensor(odds[-len(bias) :]))


@dataclass(frozen=True)
class Calibration:
    """Every worker makes one, and runs it together with the others."""

    network: Network
    objective: Objective  # with no label smoothing
    training: Loader
    validation: Loader
    comm: Communicator

    def run(
        self, options: FitOptions, rare_shares: list[float], is_warm: bool, scale: Scale
    ) -> Scale:
        """Gives the scale that it has applied to the logits, which is `scale` if no rows tell.

        After a warm start the network may know the validation rows, so it is never made surer.
        """
        scales = dict(scale) if isinstance(scale, dict) else {}
        for part in () if self.network.own_loss else self.objective.task.parts:
            head, aim = NarrowNetwork(self.network, part.outputs), self.objective.of_part(part)
            training, held_out = (NarrowLoader(r, part) for r in (self.training, self.validation))
            own = replace(options, loss=part.loss_among(options.loss))
            alone = Calibration(head, aim, training, held_out, self.comm)
            scales[part.name] = alone._run(
                own, part.rare_shares, is_warm, scales.get(part.name, 1.0)
            )
        if scales or isinstance(scale, dict):
            return scales
        return self._run(options, rare_shares, is_warm, scale)

    def _run(
        self, options: FitOptions, rare_shares: list[float], is_warm: bool, scale: float
    ) -> float:
        if (bias := self.network.output_bias) is None or not self.objective.task.classes:
            return 1.0
        is_plain = _gives_log_odds(self.network, options)
        is_rare = is_plain and len(rare_shares) == 2
        is_validated = any(self.comm.all_gather(len(self.validation)))
        if options.label_smoothing:
            rows = self.validation if is_validated else self.training
            scale = self._temperature(rows, _CHANCE_GAIN_IF_SMOOTHED)
        elif is_plain and is_validated and not is_rare:
            scale = min(self._temperature(self.validation, _CHANCE_GAIN), 1 if is_warm else np.inf)
        scale = self._scale(bias, scale)
        return scale * self._match_rare_class(bias, not is_warm) if is_rare else scale

    @torch.no_grad()
    def _temperature(self, rows: Loader, margin: float) -> float:
        """The scale of the logits that suits these rows, if it does better than chance would."""
        objective, sums = self.objective, np.zeros(len(_SCALES))
        for raw, batch in predict.raw_outputs(self.network, rows) if len(rows) else ():
            targets, weights = objective.expected(batch), batch.weights
            # Small tensors, kept in a list, would each pin the freed memory of a batch's logits.
            each = torch.empty(len(_SCALES), len(raw), device=raw.device)
            for losses_of_rows, scale in zip(each, _SCALES.tolist(), strict=True):
                losses_of_rows.copy_(objective.losses(objective.scaled(raw, scale), targets))
            sums += (each if weights is None else each * weights).double().sum(1).cpu().numpy()
        losses = pooling.summed(sums, self.comm)
        # The least change that chance could not tell from the best. Rows that are all right would
        # ask for ever more.
        return float(min(_SCALES[losses < losses.min() + margin], key=_change, default=1))

    def _scale(self, bias: Tensor, scale: float) -> float:
        """Scales the logits about a tie, so that no prediction changes. Gives what was done."""
        pairs = pairwise(self.network.parameters())
        kernel = next((weight for weight, following in pairs if following is bias), None)
        if scale == 1 or kernel is None:
            return 1.0
        with torch.no_grad():
            before, kept = self._first_outputs(), (kernel.clone(), bias.clone())
            kernel *= scale
            bias.copy_(self.objective.scaled(bias, scale))
            # In a custom network that weight may be another layer's, or serve two.
            wanted = self.objective.scaled(before, scale) if len(before) else before
            if all(self.comm.all_gather(torch.allclose(self._first_outputs(), wanted, 0.02, 0.02))):
                return scale
            kernel.copy_(kept[0])
            bias.copy_(kept[1])
        return 1.0

    def _match_rare_class(self, bias: Tensor, may_scale: bool) -> float:
        """Shifts a binary classifier's log-odds until it expects as many positives as there are.

        A rare class's rate hardly shows in the loss, so training can leave it a third out. Gives
        the scale that was applied first.
        """
        held_out = self.bands(self.validation)
        every, scale = self.bands(self.training) + held_out, 1.0
        shifts = _shifts(every)
        if may_scale and held_out.any():
            scale = self._scale(bias, _likeliest(*(_losses(b, shifts) for b in (every, held_out))))
        # Scaling has already moved the log-odds, if class weights put the tie elsewhere than 0.
        moved = self.objective.scaled(torch.zeros_like(bias), scale).tolist()
        with torch.no_grad():
            bias[-1] += shifts[scale == _SCALES][0] - (moved[-1] - sum(moved[:-1]))
        return scale

    def bands(self, loader: Loader) -> Array:
        """For each narrow band of log-odds: its rows' weight, total log-odds and positives."""
        sums = np.zeros((3, _BANDS))
        for rows in predict.outcomes(self.network, self.objective, loader) if len(loader) else ():
            against, towards = np.log(rows.outputs.astype(np.float64).clip(min=1e-30)).T
            odds = np.nan_to_num(towards - against)
            bands = (odds / _BAND + _BANDS // 2).clip(0, _BANDS - 1).astype(int)
            sums += [np.bincount(bands, rows.weights * v, _BANDS) for v in (1, odds, rows.targets)]
        return pooling.summed(sums, self.comm)

    @torch.no_grad()
    def _first_outputs(self) -> Tensor:
        if not len(self.training):
            return torch.zeros(0)
        (pending,) = self.training.batches([np.arange(min(16, len(self.training)))])
        return self.network.forward(pending.made().inputs, training=False).clone()


def _gives_log_odds(network: Network, options: FitOptions) -> bool:
    """Two sigmoids, or a loss of the user's choosing, do not."""
    has_two_sigmoids = network.link == "sigmoid" and network.layers[-1].shape != [1]
    return not (options.loss or network.own_loss or has_two_sigmoids)


def _change(scale: float) -> float:
    return float(abs(np.log(scale)))


def _shifts(bands: Array) -> Array:
    """For each scale, the shift under which as many positives are expected as there are."""
    weights, totals, positives = bands[:, bands[0] > 0]
    scaled, shifts = _SCALES[:, None] * totals / weights, np.zeros(len(_SCALES))
    for step in 64 / 2 ** np.arange(_HALVINGS):
        expected = np.exp(-np.logaddexp(0, -scaled - shifts[:, None])) @ weights
        shifts += np.where(expected < positives.sum(), step, -step)
    return shifts


def _losses(bands: Array, shifts: Array) -> Array:
    """The rows' total cross-entropy under each scale."""
    weights, totals, positives = bands[:, bands[0] > 0]
    odds = _SCALES[:, None] * totals / weights + shifts[:, None]
    return np.asarray(np.logaddexp(0, odds) @ weights - odds @ positives)


def _likeliest(of_every_row: Array, held_out: Array) -> float:
    """The scale for a rare class, of which the validation rows alone have too few.

    The training rows have more, but the network has fitted them, so they ask for too much. Half of
    what they ask is the prior, which the validation rows then correct, or veto.
    """
    logs = np.log(_SCALES)
    centre = logs[of_every_row.argmin()] / 2
    best = (held_out + np.square((logs - centre) / (abs(centre) + _LEAST_DOUBT)) / 2).argmin()
    return float(_SCALES[best]) if held_out[best] < held_out[_SCALES == 1][0] else 1.0
