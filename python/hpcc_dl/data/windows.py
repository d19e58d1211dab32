"""Holds each series once, and cuts its windows a batch at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from hpcc_dl.data.loader import Pending, Pick, as_batch, deliver
from hpcc_dl.data.skipping import Skipped
from hpcc_dl.data.store import Held
from hpcc_dl.preprocessing.pipeline import Examples
from hpcc_dl.preprocessing.series.panel import Panel
from hpcc_dl.preprocessing.series.windowing import FEED, Windowing, Windows
from hpcc_dl.preprocessing.splits import random_keys
from hpcc_dl.records.columns import Array, owners, places
from hpcc_dl.records.source import Chunk, drained, ordinals_of

_RECENCY = 3  # half of a series' windows come from its last eighth
_VALUES_AT_ONCE = 2**17  # which suit the cache
_MOST_TO_VALIDATE = 8  # beside the windows that an epoch trains on, one in this many


@dataclass(frozen=True)
class WindowLoader:
    """Its rows stand for windows, which `cut` makes of their positions and the epoch."""

    windowing: Windowing
    device: torch.device
    ordinals: Array
    cut: Callable[[Array, int], Windows]

    def __len__(self) -> int:
        return len(self.ordinals)

    def own_order(self, seed: int, epoch: int) -> None:
        return None

    def batches(self, plan: Sequence[Array], epoch: int = 0) -> Iterator[Pending]:
        return deliver(self._picks(plan, epoch), self.windowing.feeds, self.device)

    def _picks(self, plan: Sequence[Array], epoch: int) -> Iterator[Pick]:
        count = max(1, _VALUES_AT_ONCE // (self.windowing.lookback * len(plan[0]))) if plan else 1
        for group in (plan[start : start + count] for start in range(0, len(plan), count)):
            windows = self.cut(np.concatenate(group), epoch)
            held = as_batch(Examples({FEED: windows.inputs}, windows.targets), torch.device("cpu"))
            for rows in torch.arange(len(windows.inputs)).split(list(map(len, group))):
                yield held, rows


def hold(windowing: Windowing, chunks: list[Chunk], seed: int, device: torch.device) -> Held:
    """Empties the list of chunks, which may have none."""
    ordinals, draws = ordinals_of(chunks), windowing.draws
    parts = [windowing.panel(windowing.rows(chunk))[0] for chunk in drained(chunks)]
    none = np.zeros(0, np.int64)
    panel = Panel.joined(parts) if parts else Panel(none, none, none, none, none)

    def loader(counts: Array, cut: Callable[[Array, Array, int], Windows]) -> WindowLoader:
        """So many windows of each series. `cut` is given their series, and their places in it."""
        series, turns = owners(counts), places(counts)
        own = (ordinals[series] - 1) * draws + turns + 1
        return WindowLoader(windowing, device, own, lambda at, n: cut(series[at], turns[at], n))

    def training(stops: Array) -> WindowLoader:
        """A window starts after any value but the last. Each epoch draws others."""
        choices = np.maximum(0, panel.counts(stops) - 1)
        counts, lasts = np.minimum(choices, draws), panel.observed.searchsorted(stops) - 2

        def cut(series: Array, turns: Array, epoch: int) -> Windows:
            chance = random_keys(ordinals[series] * draws + turns, seed, epoch) / 2.0**64
            ages = ((turns + chance) / counts[series]) ** _RECENCY * choices[series]
            back = np.minimum(ages.astype(np.int64), choices[series] - 1)
            return windowing.cut(
                panel, series, panel.observed[lasts[series] - back] + 1, stops[series]
            )

        return loader(counts, cut)

    def validation(stops: Array) -> WindowLoader:
        """Windows that start at the stop or later, spread evenly over what follows it."""
        room = np.maximum(0, panel.ends - stops - windowing.horizon)
        counts = np.minimum(room + 1, -(-draws // _MOST_TO_VALIDATE))
        counts *= (panel.ends > stops) & (panel.counts(stops) > 0)
        units = panel.naive_errors(windowing.season, stops)

        def cut(series: Array, turns: Array, _: int) -> Windows:
            origins = stops[series] + room[series] * turns // np.maximum(1, counts[series] - 1)
            return windowing.cut(panel, series, origins, panel.ends[series], units[series])

        return loader(counts, cut)

    stops, storage = (
        windowing.stops(panel),
        "preload: each series once, cut into windows by the batch",
    )
    return Held(
        training(stops),
        validation(stops),
        storage,
        Skipped(),
        unsplit=lambda: (training(panel.ends), validation(panel.ends)),
    )
