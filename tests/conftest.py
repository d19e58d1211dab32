import inspect
import os
from pathlib import Path

import pytest
import torch

import hpcc_dl.networks  # noqa: F401 (it chooses the backend, before a test imports Keras)

pytest_plugins = ["preparing"]
_WITH_GPUS = pytest.StashKey[dict]()  # the variables, from before they hid any GPU


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the long tests")


def pytest_collection_modifyitems(config, items):
    # These must come before any test that starts CUDA in this process.
    items.sort(key=lambda item: not _forks_on_a_gpu(item))
    if not config.getoption("--long"):
        for item in items:
            if item.get_closest_marker("long"):
                item.add_marker(pytest.mark.skip(reason="a long run: pass --long"))


def pytest_collection_finish(session):
    """A process that has used a GPU cannot fork, so only a run of GPU tests alone may see one."""
    if not all(item.get_closest_marker("gpu") for item in session.items):
        if torch.cuda.is_available():
            session.config.stash[_WITH_GPUS] = dict(os.environ)
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        if _WITH_GPUS in item.config.stash:
            pytest.skip("GPU tests run apart from the others: pass -m gpu")
        if not torch.cuda.is_available():
            pytest.skip("PyTorch finds no NVIDIA GPU")


def pytest_pyfunc_call(pyfuncitem):
    """Runs a test marked `gpu(forks=True)` in a fork, which leaves CUDA unstarted for the next."""
    if not _forks_on_a_gpu(pyfuncitem):
        return None
    from processes import together

    test = pyfuncitem.obj
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}
    together(1, lambda *_: test(**arguments))
    return True


def _forks_on_a_gpu(item):
    return any(mark.kwargs.get("forks") for mark in item.iter_markers("gpu"))


@pytest.fixture
def with_gpus(request):
    """The variables under which a new process sees the GPUs that this one hides."""
    if _WITH_GPUS not in request.config.stash:
        pytest.skip("PyTorch finds no NVIDIA GPU")
    return request.config.stash[_WITH_GPUS]


@pytest.fixture(scope="session")
def real_data():
    """The folder that holds the publishers' files of the data sets that are not committed."""
    if "HPCC_DL_TEST_DATA" not in os.environ:
        pytest.skip("HPCC_DL_TEST_DATA does not name a folder of the real data sets")
    return Path(os.environ["HPCC_DL_TEST_DATA"])


@pytest.fixture(scope="session")
def old_pythons():
    """A folder of Python's installations, each named by its version, as .ci/run makes them."""
    if "HPCC_DL_TEST_PYTHONS" not in os.environ:
        pytest.skip("HPCC_DL_TEST_PYTHONS does not name a folder of Python 3.6, 3.8, 3.10 and 3.11")
    return Path(os.environ["HPCC_DL_TEST_PYTHONS"])
