import pytest

from ecl.harness.cluster import unavailable
from ecl.harness.workunits import open_site


@pytest.fixture(scope="session")
def can_start_cluster():
    if reason := unavailable():
        pytest.skip(reason)


@pytest.fixture(scope="session")
def site(can_start_cluster, tmp_path_factory):
    """A two-worker cluster with default memory settings, and MNIST sprayed."""
    with open_site(tmp_path_factory.mktemp("cluster")) as opened:
        opened.spray("mnist")
        yield opened
