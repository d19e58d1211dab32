"""The flags of scripts/install."""

import argparse
import signal
import sys
from pathlib import Path

from hpcc_dl import gpus
from hpcc_dl.errors import DeepLearningError
from hpcc_dl.installer import hpcc, node, nodes


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="scripts/install",
        description="Installs or upgrades the runtime, and tells the platform's Python of it.",
        epilog="The runtime needs Python 3.11 or later. One is downloaded where there is none, "
        "unless PYTHON names another.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--torch", choices=["auto", "cpu", *sorted(gpus.BUILDS)], help="PyTorch's build")
    add(
        "--with",
        dest="extras",
        action="extend",
        nargs="+",
        default=[],
        choices=["chronos", "onnx", "pretrained", "tensorflow"],
        help="optional packages",
    )
    add("--wheels", type=_path, metavar="FOLDER", help="install from these, with no network")
    add("--all-nodes", action="store_true", help="on every node in environment.xml, over ssh")
    add("--enable-python", action="store_true", help="enable the platform's plugin if need be")
    add("--uninstall", action="store_true", help="remove the runtime")
    add("--prefix", type=_path, default="/opt/hpcc-dl", metavar="FOLDER", help="(%(default)s)")
    add("--site", type=_path, metavar="FOLDER", help="the site-packages of the platform's Python")
    return parser


def _path(text: str) -> Path:
    if not text:
        raise argparse.ArgumentTypeError("expected a folder, received nothing")
    return Path(text).resolve()


def _run(given: argparse.Namespace) -> None:
    if given.wheels and not any(given.wheels.glob("*.whl")):
        raise DeepLearningError(f"--wheels: expected .whl files in {given.wheels}, found none.")
    if given.all_nodes:
        if not (platform := hpcc.find()):
            raise DeepLearningError("--all-nodes: found no platform here to list the nodes.")
        values = [("prefix", given.prefix), ("site", given.site), ("torch", given.torch)]
        values += [("with", extra) for extra in given.extras]
        flags = [f"--{name}={value}" for name, value in values if value]
        flags += ["--enable-python"] * given.enable_python + ["--uninstall"] * given.uninstall
        nodes.install(platform.nodes(), flags, given.prefix, given.wheels)
    elif given.uninstall:
        node.uninstall(given.prefix)
    else:
        choices = (given.site, given.torch, given.extras, given.wheels, given.enable_python)
        node.install(node.Request(given.prefix, *choices))


def main() -> None:
    given = _parser().parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        _run(given)
    except (DeepLearningError, OSError) as error:
        sys.exit(f"install: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
