"""`hpcc-dl datasets`, as far as it goes without a cluster."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hatchling.builders.wheel import WheelBuilder

from hpcc_dl.datasets import catalog, dfuplus
from hpcc_dl.errors import DataError, DeepLearningError, OptionError


class Trap:
    """Makes a folder when it is unpickled."""

    def __init__(self, folder):
        self.folder = folder

    def __reduce__(self):
        return Path.mkdir, (self.folder,)


def test_list_shows_each_data_set_with_its_logical_files(run_datasets):
    rows = [line.split() for line in run_datasets("list")]

    assert [row[0] for row in rows] == [
        "mnist",
        "fashionmnist",
        "imdb",
        "reuters",
        "bostonhousing",
        "cifar10",
    ]
    assert rows[2][-4:] == ["imdb::train", "imdb::test", "imdb::text::train", "imdb::text::test"]


def test_other_spellings_and_all_name_each_data_set_once():
    selected = catalog.select(["boston_housing", "Fashion-MNIST", "fashion_mnist", "all"])

    names = [data_set.name for data_set in selected]
    assert names == ["bostonhousing", "fashionmnist", "mnist", "imdb", "reuters", "cifar10"]


def test_a_misspelt_name_gets_a_suggestion(run_datasets):
    with pytest.raises(OptionError, match='Did you mean "reuters"'):
        run_datasets("get", "rueters")


def test_mnist_goes_from_the_checkout_to_the_cache(run_datasets, tmp_path):
    train, test = map(Path, run_datasets("get", "mnist"))

    assert train == tmp_path / "cache/hpcc-dl/datasets/mnist_train"
    records = np.fromfile(train, np.uint8).reshape(60_000, 785)
    assert records[:5, 0].tolist() == [5, 0, 4, 1, 9]
    assert records[:, 1:].mean() / 255 == pytest.approx(0.1307, abs=1e-4)
    assert np.fromfile(test, np.uint8).reshape(10_000, 785)[:5, 0].tolist() == [7, 2, 1, 0, 4]


def test_mnist_comes_from_an_installed_wheel_without_a_framework(tmp_path):
    [wheel] = WheelBuilder(str(Path(__file__).parents[2])).build(
        directory=str(tmp_path), versions=["standard"]
    )
    shutil.unpack_archive(wheel, tmp_path / "site", "zip")
    program = """
import pathlib, sys
from hpcc_dl.cli.commands.datasets import catalog, store
assert pathlib.Path(store.__file__).is_relative_to(pathlib.Path.cwd())
store.get(*catalog.select(["mnist"]), origin=pathlib.Path("nowhere"), folder=pathlib.Path(".."))
assert not {"keras", "torch"} & set(sys.modules)
"""

    subprocess.run([sys.executable, "-c", program], cwd=tmp_path / "site", check=True)

    assert (tmp_path / "mnist_test").stat().st_size == 10_000 * 785


def test_reuters_is_not_unpickled_when_its_checksum_differs(run_datasets, tmp_path):
    np.savez(tmp_path / "reuters.npz", x=[Trap(tmp_path / "sprung")], y=[0])

    with pytest.raises(DataError, match="SHA-256"):
        run_datasets("get", "reuters", "--from", tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["reuters.npz"]


def test_spray_without_dfuplus_says_what_to_do(run_datasets, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(dfuplus, "_PLATFORM_PROGRAMS", str(tmp_path))

    with pytest.raises(DeepLearningError, match=r"(?s)needs dfuplus.*datasets get"):
        run_datasets("spray", "mnist", "--username", "")


def test_the_drop_zones_machine_is_named_by_its_address_unless_it_is_the_servers(tmp_path):
    if os.getuid() or not shutil.which("ip"):
        pytest.skip("a network namespace needs root and ip")
    (program := tmp_path / "dfuplus").write_text('#!/bin/sh\necho "$@"\n')
    program.chmod(0o755)
    script = f"""
import pathlib, re
from hpcc_dl.datasets.dfuplus import Dfuplus
from hpcc_dl.datasets.spray import Sprayer
for server in ("http://192.0.2.9:8010", "192.0.2.9", "192.0.2.7", "127.0.0.1", ".", "198.51.100.1"):
    try:
        Sprayer(Dfuplus(server, program="{program}"), "mythor", pathlib.Path()).despray("m")
    except Exception as error:
        print(re.search(r"dstip=\\S+|cannot be reached", str(error))[0])
"""
    links = "ip link set lo up; ip link add own type veth peer name other; ip link set own up"
    network = f'{links}; ip address add 192.0.2.7/24 dev own; exec "$@"'
    command = ["unshare", "--net", "sh", "-ec", network, "sh", sys.executable, "-c", script]

    printed = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()

    assert printed == [*["dstip=192.0.2.7"] * 2, *["dstip=."] * 3, "cannot be reached"]


def test_spray_without_a_terminal_or_a_password_names_the_variable(run_datasets, monkeypatch):
    monkeypatch.delenv("ECL_PASSWORD", raising=False)
    monkeypatch.setattr(sys.stdin, "isatty", lambda: False)

    with pytest.raises(OptionError, match="Set ECL_PASSWORD"):
        run_datasets("spray", "mnist", "--username", "ada")
