"""Installs on this node. Whatever can fail comes before the switch to the new release."""

import os
import pwd
import shutil
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hpcc_dl import __version__, gpus, site_settings
from hpcc_dl.errors import DeepLearningError
from hpcc_dl.installer import checkout, hpcc, release
from hpcc_dl.installer.hpcc import Platform
from hpcc_dl.installer.prefix import Prefix, Receipt
from hpcc_dl.installer.release import User

_REAL_PYTHON = (
    "import os, sys; sys.version_info < (3, 11) or print(os.path.realpath(sys.executable))"
)


@dataclass(frozen=True)
class Request:
    """A choice that is None or empty is left as the earlier installation had it."""

    prefix: Path
    site: Path | None
    torch: str | None
    extras: list[str]
    wheels: Path | None
    enable_python: bool


def install(request: Request) -> None:
    prefix, platform = Prefix(request.prefix), hpcc.find()
    to_enable = _check_plugin(platform, request) if platform else None
    site_settings.read()
    _check_writable(request.prefix)
    with prefix.locked():
        before, earlier = prefix.current, prefix.receipt()
        wanted, user = _wanted(request, earlier, platform), _platforms_user(platform)
        link = Path(wanted.link)
        _check_writable(link.parent)
        _check_reach(user, wanted.python, request.prefix)
        seed = before if earlier and earlier.has_packages_of(wanted) else None
        is_same = earlier is not None and earlier.sources == wanted.sources
        ready = _proven(prefix, wanted, request.wheels, user, seed, is_same)
        # A daemon keeps to the release that it started with.
        is_any_in_use = link.exists() and hpcc.started_before(link.stat().st_mtime)
        linked = release.run([ready / "bin/python", "-I", "-m", "hpcc_dl.embed.link", link])
        if linked.returncode:
            raise DeepLearningError(f"Cannot write {link}:\n{linked.stdout}")
        prefix.switch_to(ready)
        if earlier and earlier.link != wanted.link:
            _unlink(earlier, prefix)
        if ready != before and not is_any_in_use:
            prefix.keep_only(ready, before)
    done = "is already installed, and works" if ready == before else "is installed"
    print(f"DeepLearning {__version__} {done}. The command is {request.prefix}/bin/hpcc-dl.")
    if to_enable:
        backup = to_enable.enable_python()
        print(f"Enabled Python 3 in {to_enable.conf}. The earlier file is {backup}.")
        print("Restart the platform, if it is running.")
    elif stale := hpcc.started_before(link.stat().st_mtime):
        print(f"Restart {stale} to use it.")


def uninstall(folder: Path) -> None:
    prefix = Prefix(folder)
    if not prefix.releases.exists() and not prefix.python.exists():
        print(f"Nothing is installed in {folder}.")
        return
    _check_writable(folder)
    with prefix.locked():
        if receipt := prefix.receipt():
            _unlink(receipt, prefix)
        prefix.keep_only()
        if prefix.python.exists():
            shutil.rmtree(prefix.python)
    print("Removed the runtime. Models, checkpoints and /etc/hpcc-dl are as they were.")
    print("Each user removes the bundle with: ecl bundle uninstall DeepLearning")
    if running := hpcc.started_before(time.time()):
        print(f"Restart {running} to unload it.")


def choose_build(torch: str, found: gpus.Gpus) -> str:
    """A named build needs no card, since an image is often made where there is none."""
    if torch == "cpu" or (torch != "auto" and not found.cards):
        return torch
    served = gpus.Gpus(found.driver, tuple(filter(gpus.is_served, found.cards)), found.fault)
    if torch == "auto":
        torch = next(iter(gpus.builds_for(served)), "cpu") if served.cards else "cpu"
    if obstacle := gpus.obstacle(torch, served):
        raise DeepLearningError(f"{' '.join(obstacle)} To do without the GPU, pass --torch cpu.")
    if obstacle := gpus.obstacle(torch, found):
        print("Warning: training will use the CPU.", *obstacle, file=sys.stderr)
    return torch


def _wanted(request: Request, earlier: Receipt | None, platform: Platform | None) -> Receipt:
    site = str(request.site) if request.site else earlier.site if earlier else None
    # One that was not named is found anew, since a newer platform may embed another Python.
    if not (folder := site or (platform and platform.site())):
        raise DeepLearningError(
            "Found no HPCC Systems platform, by eclcc on PATH or in /opt/HPCCSystems. Install it "
            "first. For the command line alone, pip install this folder."
        )
    torch = request.torch or (earlier.torch if earlier else "auto")
    extras = sorted({*request.extras, *(earlier.extras if earlier else [])})
    pins, sources = map(checkout.digest, (checkout.requirements(extras), checkout.files()))
    build, link = choose_build(torch, gpus.present()), str(Path(folder) / hpcc.LINK)
    return Receipt(_python(earlier, platform), build, pins, sources, link, torch, extras, site)


def _python(earlier: Receipt | None, platform: Platform | None) -> str:
    """With the platform's own, a user's EMBED can import Keras too."""
    candidates = [earlier.python] if earlier else []
    candidates += [str(platform.python())] if platform else []
    for python in [sys.executable] if os.environ.get("PYTHON") else [*candidates, sys.executable]:
        found = release.run([python, "-I", "-c", _REAL_PYTHON])
        if found.stdout and not found.returncode:
            return found.stdout.strip()
    raise DeepLearningError("Expected Python 3.11 or later, found none. Name one in PYTHON.")


def _proven(
    prefix: Prefix, wanted: Receipt, wheels: Path | None, user: User, seed: Path | None, same: bool
) -> Path:
    def built(seed: Path | None) -> Path:
        with prefix.draft(wanted) as draft:
            release.build(draft, wanted, wheels, seed)
            release.prove(draft, user)
        return draft

    if seed:
        try:
            if not same:
                return built(seed)
            release.prove(seed, user)
            prefix.record(seed, wanted)
            return seed
        except release.Unproven as error:
            print(f"{error}\nIts packages may be damaged, so they are installed again.", flush=True)
    return built(None)


def _check_plugin(platform: Platform, request: Request) -> Platform | None:
    """Gives the platform if its settings are to be edited."""
    try:
        platform.check_python()
    except DeepLearningError as error:
        raise DeepLearningError(f"{error}\n{hpcc.PYTHON_REMEDY}") from None
    if platform.has_python_enabled():
        return None
    if not request.enable_python:
        raise DeepLearningError(
            f"{platform.conf}: expected python3 among additionalPlugins. Pass --enable-python to "
            "add it. That lets ECL run any Python as the platform's user."
        )
    platform.conf_with_python()
    _check_writable(platform.conf.resolve().parent)
    return platform


def _check_writable(folder: Path) -> None:
    nearest = next(filter(os.path.exists, [folder, *folder.parents]))
    if not nearest.is_dir():
        raise DeepLearningError(f"{nearest}: expected a folder, found a file.")
    if not os.access(nearest, os.W_OK):
        raise DeepLearningError(f"Cannot write to {folder}. Try sudo.")


def _platforms_user(platform: Platform | None) -> User:
    """Where this process can act as that user."""
    if platform and os.geteuid() == 0:
        with suppress(KeyError):
            return pwd.getpwnam(platform.setting("user"))
    return None


def _check_reach(user: User, python: str, prefix: Path) -> None:
    for path, remedy in ((python, "Name another in PYTHON"), (prefix, "Choose another --prefix")):
        if user and release.run(["test", "-x", path], user).returncode:
            raise DeepLearningError(
                f"The platform's user, {user.pw_name}, cannot reach {path}. {remedy}."
            )


def _unlink(receipt: Receipt, prefix: Prefix) -> None:
    """Unless another installation has since taken the link over."""
    link = Path(receipt.link)
    if link.exists() and ascii(os.fsencode(f"{prefix.releases}/"))[1:-1] in link.read_text():
        link.unlink()
