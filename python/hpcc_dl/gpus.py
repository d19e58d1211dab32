"""This node's NVIDIA cards, and which builds of PyTorch can use them. Nothing here starts CUDA."""

import ctypes
import errno
import os
import platform
import socket
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import count
from pathlib import Path

from hpcc_dl import pod

_LIBRARY = "libnvidia-ml.so.1"
_PCI_DEVICES = Path("/sys/bus/pci/devices")


@dataclass(frozen=True)
class Card:
    name: str
    uuid: str
    capability: tuple[int, int]


@dataclass(frozen=True)
class Gpus:
    driver: str = ""
    cards: tuple[Card, ...] = ()
    fault: str = ""  # why the driver cannot be asked


@dataclass(frozen=True)
class Build:
    driver: int  # the oldest branch that runs it
    oldest: tuple[int, int]
    newest: tuple[int, int] = (99, 0)

    def serves(self, card: Card) -> bool:
        # The builds for ARM start at the A100, and leave out Jetson Orin.
        if platform.machine() == "aarch64" and (
            card.capability < (8, 0) or card.capability == (8, 7)
        ):
            return False
        return self.oldest <= card.capability <= self.newest


# Of the PyTorch in requirements.txt, in order of preference.
BUILDS = {
    "cu130": Build(580, (7, 5)),
    "cu126": Build(525, (5, 0), (9, 0)),
    "cu132": Build(580, (7, 5)),
}


def build_named(cuda: str | None) -> str:
    """`cuda` is `torch.version.cuda`."""
    return f"cu{cuda.replace('.', '')}" if cuda else "cpu"


def obstacle(build: str, gpus: Gpus) -> tuple[str, str] | None:
    """Why that build of PyTorch cannot use these cards, and the remedy."""
    if gpus.fault:
        return gpus.fault, "Install NVIDIA's driver, or reboot if it has just been upgraded."
    for card in gpus.cards:
        named = "The {} has compute capability {}.{}".format(card.name, *card.capability)
        if not is_served(card):
            remedy = "Train on the CPU, or fit a newer card."
            if usable := [other.uuid for other in gpus.cards if is_served(other)]:
                remedy = f"Set CUDA_VISIBLE_DEVICES={','.join(usable)} in {pod.settings()}."
            return f"{named}, which no current PyTorch for {platform.machine()} serves.", remedy
        if build in BUILDS and not BUILDS[build].serves(card):
            return f"{named}, which PyTorch's {build} build does not serve.", _remedy(gpus)
    if gpus.cards and build == "cpu":
        return f"PyTorch's CPU build cannot use the {gpus.cards[0].name}.", _remedy(gpus)
    if gpus.cards and build in BUILDS and _branch(gpus) < BUILDS[build].driver:
        needs = f"PyTorch's {build} build needs NVIDIA driver {BUILDS[build].driver} or later"
        return f"{needs}, and this node has {gpus.driver}.", _remedy(gpus)
    return None


def is_served(card: Card) -> bool:
    return any(build.serves(card) for build in BUILDS.values())


def builds_for(gpus: Gpus) -> list[str]:
    """Those that serve all the cards, with any that the driver runs first."""
    names = [name for name, build in BUILDS.items() if all(map(build.serves, gpus.cards))]
    return sorted(names, key=lambda name: BUILDS[name].driver > _branch(gpus))


def _remedy(gpus: Gpus) -> str:
    if not (names := builds_for(gpus)):
        return "No one build serves all these cards. Name some in CUDA_VISIBLE_DEVICES."
    how = "build the image with TORCH=" if pod.is_here() else "run scripts/install --torch "
    if (needed := BUILDS[names[0]].driver) > _branch(gpus):
        return f"Upgrade the driver to {needed}, then {how}{names[0]}."
    return f"{how[0].upper()}{how[1:]}{names[0]}."


def _branch(gpus: Gpus) -> int:
    return int(gpus.driver.partition(".")[0] or 0)


def visible() -> Gpus:
    """What CUDA_VISIBLE_DEVICES leaves of `present`, in the order of CUDA's numbers."""
    gpus, stated = present(), os.environ.get("CUDA_VISIBLE_DEVICES")
    cards = list(gpus.cards)
    if os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":  # CUDA numbers the fastest first
        cards.sort(key=lambda card: card.capability, reverse=True)
    if stated is None:
        return replace(gpus, cards=tuple(cards))
    names = [name.strip() for name in stated.split(",") if name.strip() not in ("", "-1")]
    kept = tuple(
        card
        for name in names
        for number, card in enumerate(cards)
        if name == str(number) or card.uuid.startswith(name)
    )
    return replace(gpus, cards=kept, fault=gpus.fault if names else "")


def identity(gpu: int) -> str:
    """Its UUID, since every container numbers its own cards from 0."""
    cards, stated = visible().cards, os.environ.get("CUDA_VISIBLE_DEVICES")
    if gpu < len(cards):
        return cards[gpu].uuid
    # The driver does not list it as a card, as with a MIG slice.
    return f"{stated.split(',')[gpu].strip() if stated else gpu}@{socket.gethostname()}"


def claim(choices: Sequence[int]) -> tuple[int, socket.socket]:
    """The first of these GPUs that has the fewest claims on it, and what holds this claim.

    A claim is a name that a socket is bound to. The system gives each name to one process of the
    node, whoever its user is, and frees it when that process ends.
    """
    if len({card.name for card in visible().cards}) > 1:
        choices = choices[:1]  # another kind of card would give the seed another result
    holder = socket.socket(socket.AF_UNIX)

    def is_won(gpu: int, earlier: int) -> bool:
        try:
            holder.bind(f"\0hpcc-dl gpu {identity(gpu).partition('@')[0]} claim {earlier}")
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                return False
            raise
        return True

    return next(gpu for earlier in count() for gpu in choices if is_won(gpu, earlier)), holder


@cache
def present() -> Gpus:
    # The nvidia-smi of a K80's last driver cannot print a compute capability. Its library can.
    try:
        nvml = ctypes.CDLL(_LIBRARY)
    except OSError:
        return Gpus(fault="This node has an NVIDIA card, and no driver." if _has_card() else "")
    nvml.nvmlErrorString.restype = ctypes.c_char_p

    def call(function: str, *arguments: object) -> None:
        if status := getattr(nvml, f"nvml{function}")(*arguments):
            raise OSError(nvml.nvmlErrorString(status).decode())

    def text(function: str, *arguments: object) -> str:
        call(function, *arguments, answer := ctypes.create_string_buffer(96), len(answer))
        return answer.value.decode()

    def card(index: int) -> Card:
        handle, major, minor = ctypes.c_void_p(), ctypes.c_int(), ctypes.c_int()
        call("DeviceGetHandleByIndex_v2", index, ctypes.byref(handle))
        call("DeviceGetCudaComputeCapability", handle, ctypes.byref(major), ctypes.byref(minor))
        name, uuid = text("DeviceGetName", handle), text("DeviceGetUUID", handle)
        return Card(name, uuid, (major.value, minor.value))

    try:
        call("Init_v2")
        call("DeviceGetCount_v2", ctypes.byref(count := ctypes.c_uint()))
        cards = []
        for index in range(count.value):
            with suppress(OSError):  # a scheduler or a container keeps this one from us
                cards.append(card(index))
        return Gpus(text("SystemGetDriverVersion"), tuple(cards))
    except OSError as error:
        return Gpus(fault=f"NVIDIA's driver does not answer: {error}." if _has_card() else "")
    finally:
        nvml.nvmlShutdown()


def _has_card() -> bool:
    """A pod that has asked for no GPU still sees its node's on the bus."""
    return not pod.is_here() and any(
        (device / "vendor").read_text().strip() == "0x10de"
        and (device / "class").read_text().startswith("0x03")
        for device in _PCI_DEVICES.glob("*")
    )
