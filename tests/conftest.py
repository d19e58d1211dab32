import os
from pathlib import Path

import pytest

import hpcc_dl.networks  # noqa: F401 (it chooses the backend, before a test imports Keras)

pytest_plugins = ["preparing"]


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the long tests")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("PyTorch finds no NVIDIA GPU")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--long"):
        for item in items:
            if item.get_closest_marker("long"):
                item.add_marker(pytest.mark.skip(reason="a long run: pass --long"))


@pytest.fixture(scope="session")
def real_data():
    """The folder that holds the publishers' files of the data sets that are not committed."""
    if "HPCC_DL_TEST_DATA" not in os.environ:
        pytest.skip("HPCC_DL_TEST_DATA does not name a folder of the real data sets")
    return Path(os.environ["HPCC_DL_TEST_DATA"])
