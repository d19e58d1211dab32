"""Places workers on processes, GPUs and cores, and estimates how many are worth using."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count, islice, zip_longest

from hpcc_dl.errors import OptionError

# A model, not a measurement: a run must choose the same whatever else the nodes are doing.
_CORE_FLOPS, _GPU_FLOPS = 5e10, 1e13
_THREAD_EXPONENT = 0.8  # twice the threads in one process give less than twice the speed
_STEP_SECONDS, _MESSAGE_SECONDS, _JOINING_SECONDS = 5e-4, 1e-4, 1.0
_ETHERNET, _LOOPBACK, _BETWEEN_GPUS = 1.1e8, 1e9, 1e10  # bytes a second
_WORTHWHILE = 0.85
_MOST_BYTES = 4 * 2**30  # that are gathered on a worker so that others can sit out


@dataclass(frozen=True)
class Offer:
    """The hardware that one process of the job can use."""

    host: str
    cores: list[int]
    gpus: int
    visible: str  # processes of a host that have the same here see the same GPUs


@dataclass(frozen=True)
class Slot:
    """Where one worker runs. A process forks for each slot that it has beyond the first."""

    process: int
    gpu: int | None
    cores: tuple[int, ...] = ()


@dataclass(frozen=True)
class Load:
    """What a run will ask of its workers."""

    operations: float  # a step
    weight_bytes: float  # in an exchange
    data_bytes: int
    steps: int
    steps_an_exchange: int = 1


def slots(offers: Sequence[Offer], device: str, workers: int) -> list[Slot]:
    """GPUs come first, then one process of each host in turn. A host's slots share its cores."""
    chosen = list(islice(_in_turn(offers, device), workers))
    hosts = [offers[slot.process].host for slot in chosen]
    for index, host in enumerate(hosts):
        cores = sorted({core for offer in offers if offer.host == host for core in offer.cores})
        place, sharing = hosts[:index].count(host), hosts.count(host)
        first = place * len(cores) // sharing
        last = max(first + 1, (place + 1) * len(cores) // sharing)
        chosen[index] = replace(chosen[index], cores=tuple(cores[first:last]))
    return chosen


def most(offers: Sequence[Offer], device: str) -> int:
    """A worker for each GPU, or else for each process. A CPU would only hold GPUs back."""
    return len(_on_gpus(offers, device)) or len(offers)


def worth_using(offers: Sequence[Offer], device: str, load: Load) -> int:
    available = most(offers, device)
    least = min(available, max(1, math.ceil(load.data_bytes / _MOST_BYTES)))
    counts = {least, available, len({offer.host for offer in offers})}
    counts |= {2**power for power in range(available.bit_length())}
    best, best_seconds = least, math.inf
    for workers in sorted(n for n in counts if least <= n <= available):
        taken = seconds(offers, slots(offers, device, workers), load)
        if taken < _WORTHWHILE * best_seconds:
            best, best_seconds = workers, taken
    return best


def seconds(offers: Sequence[Offer], chosen: Sequence[Slot], load: Load) -> float:
    """How long the run should take, with a ring all-reduce for each exchange."""
    workers, on_gpus = len(chosen), chosen[0].gpu is not None
    slowest = min(len(slot.cores) for slot in chosen)
    speed = _GPU_FLOPS if on_gpus else _CORE_FLOPS * slowest**_THREAD_EXPONENT
    by_host = Counter(offers[slot.process].host for slot in chosen)
    link = _ETHERNET if len(by_host) > 1 else _BETWEEN_GPUS if on_gpus else _LOOPBACK
    exchange = 2 * (workers - 1) * (_MESSAGE_SECONDS + load.weight_bytes / workers / link)
    step = _STEP_SECONDS + load.operations / workers / speed + exchange / load.steps_an_exchange
    return load.steps * step + _JOINING_SECONDS * (workers > 1)


def each_has_own_gpu(offers: Sequence[Offer], chosen: Sequence[Slot]) -> bool:
    gpus = {
        (offers[slot.process].host, offers[slot.process].visible, slot.gpu)
        for slot in chosen
        if slot.gpu is not None
    }
    return len(gpus) == len(chosen)


def gpu_choices(offers: Sequence[Offer], chosen: Sequence[Slot], slot: Slot) -> range:
    """The GPUs that could stand for a slot's own. Slots that have different ones share none."""
    if slot.gpu is None:
        return range(0)
    own = offers[slot.process]
    used = {
        other.gpu
        for other in chosen
        if (offers[other.process].host, offers[other.process].visible) == (own.host, own.visible)
    }
    return range(slot.gpu, own.gpus, len(used - {None}))


def _in_turn(offers: Sequence[Offer], device: str) -> Iterator[Slot]:
    first = _on_gpus(offers, device)
    if device == "gpu" and not first:
        raise OptionError("device: expected a GPU, but PyTorch finds none.")
    yield from first
    by_host: dict[str, list[int]] = {}
    for process, offer in enumerate(offers):
        if offer.gpus or device != "gpu":
            by_host.setdefault(offer.host, []).append(process)
    processes = [p for row in zip_longest(*by_host.values()) for p in row if p is not None]
    used, taken = {slot.process for slot in first}, Counter[tuple[str, str]]()
    spare = [process for process in processes if process not in used]
    for process in chain(spare, (processes[n % len(processes)] for n in count())):
        offer = offers[process]
        turn = taken[offer.host, offer.visible]
        taken[offer.host, offer.visible] += 1
        yield Slot(process, turn % offer.gpus if offer.gpus and device != "cpu" else None)


def _on_gpus(offers: Sequence[Offer], device: str) -> list[Slot]:
    """A host's GPUs come together, since they talk faster than hosts do."""
    pools: dict[tuple[str, str], list[int]] = {}
    for process, offer in enumerate(offers if device != "cpu" else []):
        pools.setdefault((offer.host, offer.visible), []).append(process)
    return [
        Slot(pool[gpu % len(pool)], gpu)
        for pool in pools.values()
        for gpu in range(offers[pool[0]].gpus)
    ]
