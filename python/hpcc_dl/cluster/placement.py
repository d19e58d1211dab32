"""Places workers on processes, GPUs and cores, and estimates how many are worth using."""

import math
import sys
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
    gpus: list[str]  # each one's identity, in the order of this process's numbers
    container: str = ""  # on its host
    quota: int = sys.maxsize  # the cores that its container may keep busy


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
    owners = [offers[slot.process] for slot in chosen]
    for host in {owner.host for owner in owners}:
        # Cores and slots come in one order, so that a slot stays on its own process's NUMA node.
        pinned = sorted(offer.cores for offer in offers if offer.host == host)
        cores = list(dict.fromkeys(chain.from_iterable(pinned)))
        here = sorted((owner.cores, n) for n, owner in enumerate(owners) if owner.host == host)
        for place, (_, index) in enumerate(here):
            first = place * len(cores) // len(here)
            last = max(first + 1, (place + 1) * len(cores) // len(here))
            chosen[index] = replace(chosen[index], cores=tuple(cores[first:last]))
    return chosen


def in_its_container(offers: Sequence[Offer], chosen: Sequence[Slot], slot: Slot) -> int:
    """How many slots share this one's quota."""
    own, owners = offers[slot.process], (offers[other.process] for other in chosen)
    return sum((owner.host, owner.container) == (own.host, own.container) for owner in owners)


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
    slowest = min(
        min(len(slot.cores), offers[slot.process].quota / in_its_container(offers, chosen, slot))
        for slot in chosen
    )
    speed = _GPU_FLOPS if on_gpus else _CORE_FLOPS * slowest**_THREAD_EXPONENT
    by_host = Counter(offers[slot.process].host for slot in chosen)
    link = _ETHERNET if len(by_host) > 1 else _BETWEEN_GPUS if on_gpus else _LOOPBACK
    exchange = 2 * (workers - 1) * (_MESSAGE_SECONDS + load.weight_bytes / workers / link)
    step = _STEP_SECONDS + load.operations / workers / speed + exchange / load.steps_an_exchange
    return load.steps * step + _JOINING_SECONDS * (workers > 1)


def each_has_own_gpu(offers: Sequence[Offer], chosen: Sequence[Slot]) -> bool:
    gpus = {offers[slot.process].gpus[slot.gpu] for slot in chosen if slot.gpu is not None}
    return len(gpus) == len(chosen)


def gpu_choices(offers: Sequence[Offer], chosen: Sequence[Slot], slot: Slot) -> range:
    """The GPUs that could stand for a slot's own. Slots that have different ones share none."""
    if slot.gpu is None:
        return range(0)
    own = offers[slot.process].gpus
    if any(offer.gpus != own and set(offer.gpus) & set(own) for offer in offers):
        return range(slot.gpu, slot.gpu + 1)  # others know these cards by other numbers
    used = {other.gpu for other in chosen if offers[other.process].gpus == own}
    return range(slot.gpu, len(own), len(used - {None}))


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
    used, taken = {slot.process for slot in first}, Counter[tuple[str, ...]]()
    spare = [process for process in processes if process not in used]
    for process in chain(spare, (processes[n % len(processes)] for n in count())):
        gpus = tuple(offers[process].gpus)
        turn = taken[gpus]
        taken[gpus] += 1
        yield Slot(process, turn % len(gpus) if gpus and device != "cpu" else None)


def _on_gpus(offers: Sequence[Offer], device: str) -> list[Slot]:
    """A host's GPUs come together, since they talk faster than hosts do."""
    seeing: dict[str, list[Slot]] = {}
    for process, offer in enumerate(offers if device != "cpu" else []):
        for number, gpu in enumerate(offer.gpus):
            seeing.setdefault(gpu, []).append(Slot(process, number))
    return [able[(able[0].gpu or 0) % len(able)] for able in seeing.values()]
