import pytest

from cluster.schedulers.grid import open_grid, unavailable


@pytest.fixture(scope="module", params=["slurm", "sge"])
def grid(request, tmp_path_factory):
    if reason := unavailable(request.param):
        pytest.skip(reason)
    with open_grid(request.param, tmp_path_factory.mktemp(request.param)) as opened:
        yield opened
