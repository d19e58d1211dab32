"""The HPCC Systems platform on this node: its Python plugin, its settings and its daemons."""

import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from hpcc_dl.disk import write_whole
from hpcc_dl.errors import DeepLearningError

LINK = "hpcc_dl.pth"
PYTHON_REMEDY = (
    "Install that Python whole, or a package of the platform that embeds this system's Python 3."
)
_USUAL_HOME = Path("/opt/HPCCSystems")
_PYTHONS = "/usr/bin:/usr/local/bin"
_OLDEST_PYTHON = (3, 6)
_IMPORT_EMBED = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from hpcc_dl.embed import activities, answering, locks, startup"
)
_DAEMONS = {"thorslave": "Thor", "thormaster": "Thor", "roxie": "Roxie"}


@dataclass(frozen=True)
class Platform:
    home: Path

    @property
    def conf(self) -> Path:
        """A platform that was built for another root keeps its /etc there too."""
        moved = self.home.parent.parent / "etc/HPCCSystems/environment.conf"
        return moved if moved.exists() else Path("/etc/HPCCSystems/environment.conf")

    def setting(self, name: str) -> str:
        found = list(_lines_setting(name, self._conf_text()))
        return found[-1][1].strip() if found else ""

    def plugin(self) -> Path:
        for folder in ("plugins", "versioned/python3"):
            if (plugin := self.home / folder / "libpy3embed.so").exists():
                return plugin
        raise DeepLearningError(f"The platform in {self.home} has no Python 3 plugin.")

    def python(self) -> Path:
        """The one whose library the plugin is linked against."""
        linked = re.search(rb"lib(python3\.\d+)", self.plugin().read_bytes())
        name = linked[1].decode() if linked else "python3"
        if not (python := shutil.which(name, path=_PYTHONS)):
            raise DeepLearningError(f"The platform's plugin needs {name}, which is not installed.")
        return Path(python)

    def check_python(self) -> None:
        """Raises unless the plugin's Python can run the part of the runtime that is embedded."""
        linked = subprocess.run(["ldd", self.plugin()], capture_output=True, errors="replace")
        if missing := re.search(r"(libpython\S+) => not found", linked.stdout):
            raise DeepLearningError(
                f"The platform's plugin needs {missing[1]}, which is not installed."
            )
        version = self._run_python("import sys; print(*sys.version_info[:2])").split()
        if tuple(map(int, version)) < _OLDEST_PYTHON:
            raise DeepLearningError(
                "The platform's plugin: expected Python {}.{} or later, found {}.{}.".format(
                    *_OLDEST_PYTHON, *version
                )
            )
        self._run_python(_IMPORT_EMBED, Path(__file__).parents[2])

    def site(self) -> Path:
        return self._sites()[0]

    def link(self) -> Path | None:
        return next((site / LINK for site in self._sites() if (site / LINK).exists()), None)

    def has_python_enabled(self) -> bool:
        folder = self.plugin().parent
        if folder.name == "plugins" or not self.conf.exists():  # as in a container
            return True
        return any(self.home / "versioned" / name == folder for name in self._plugins())

    def conf_with_python(self) -> bytes:
        if "python2" in self._plugins():
            raise DeepLearningError(
                f"{self.conf} enables Python 2, which your other ECL may need. "
                "If it does not, put python3 in its place in additionalPlugins."
            )
        line = f"additionalPlugins={':'.join([*self._plugins(), 'python3'])}"
        text = self._conf_text()
        if found := list(_lines_setting("additionalPlugins", text)):
            text = text[: found[-1].start()] + line + text[found[-1].end() :]
        else:
            text = f"{text.rstrip(chr(10))}\n{line}\n"
        return text.encode(errors="surrogateescape")

    def enable_python(self) -> Path:
        """Gives the backup."""
        conf, content = self.conf.resolve(), self.conf_with_python()
        backup, before = Path(f"{conf}.{time.strftime('%Y%m%d-%H%M%S')}"), conf.stat()
        shutil.copy2(conf, backup)
        write_whole(conf, content)
        conf.chmod(before.st_mode)
        with suppress(PermissionError):
            os.chown(conf, before.st_uid, before.st_gid)
        return backup

    def nodes(self) -> list[str]:
        file = self.conf.parent / (self.setting("environment") or "environment.xml")
        try:
            computers = ElementTree.parse(file).iterfind("Hardware/Computer[@netAddress]")
        except ElementTree.ParseError as error:
            raise DeepLearningError(f"{file}: expected XML: {error}.") from None
        addresses = [computer.attrib["netAddress"].strip() for computer in computers]
        if not any(addresses):
            raise DeepLearningError(f"{file}: expected a Computer with a netAddress, found none.")
        return list(dict.fromkeys(filter(None, addresses)))

    def _plugins(self) -> list[str]:
        return [name for name in self.setting("additionalPlugins").split(":") if name]

    def _conf_text(self) -> str:
        return self.conf.read_bytes().decode(errors="surrogateescape") if self.conf.exists() else ""

    def _sites(self) -> list[Path]:
        script = (
            "import site; print(*site.getsitepackages(), site.getusersitepackages(), sep='\\n')"
        )
        return list(map(Path, self._run_python(script).splitlines()))

    def _run_python(self, script: str, *arguments: Path) -> str:
        command: list[str | Path] = [self.python(), "-I", "-B", "-c", script, *arguments]
        finished = subprocess.run(command, capture_output=True, errors="replace")
        if finished.returncode:
            cause = finished.stderr.strip().rpartition("\n")[2] or f"status {finished.returncode}"
            raise DeepLearningError(f"The platform's Python, {command[0]}, fails: {cause}")
        return finished.stdout


def find() -> Platform | None:
    """Client tools have an eclcc too, and no Thor."""
    eclcc = shutil.which("eclcc")
    homes = [Path(eclcc).resolve().parents[1], _USUAL_HOME] if eclcc else [_USUAL_HOME]
    return next((Platform(home) for home in homes if (home / "bin/roxie").exists()), None)


def problems(platform: Platform) -> Iterator[tuple[str, str]]:
    """What keeps ECL from reaching the runtime, and the remedy for each."""
    try:
        platform.check_python()
        is_enabled, link = platform.has_python_enabled(), platform.link()
    except DeepLearningError as error:
        yield str(error), PYTHON_REMEDY
        return
    if not is_enabled:
        disabled = f"The Python 3 plugin is not among additionalPlugins in {platform.conf}."
        yield disabled, "Run scripts/install --enable-python, then restart the platform."
    if not link:
        unlinked = f"The platform's Python has no {LINK}, to find the runtime by."
        yield unlinked, "Run scripts/install."
    elif stale := started_before(link.stat().st_mtime):
        yield f"{stale} started before the runtime was last installed.", f"Restart {stale}."


def started_before(moment: float) -> str:
    """Names which of Thor and Roxie have been running here since before then."""
    booted, names = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME), set()
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):  # it has just ended
            command, _, rest = stat.read_text(errors="replace").partition("(")[2].rpartition(")")
            if rest and booted + int(rest.split()[19]) / os.sysconf("SC_CLK_TCK") < moment:
                names |= {name for start, name in _DAEMONS.items() if command.startswith(start)}
    return " and ".join(sorted(names, reverse=True))


def _lines_setting(name: str, text: str) -> Iterator[re.Match[str]]:
    return re.finditer(rf"^[ \t]*{name}[ \t]*=([^\r\n]*)", text, re.MULTILINE)
