import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.csv
import pytest

from hpcc_dl.cli.main import main
from hpcc_dl.models.model import from_bytes
from making import rows_by_worker, weights

MNIST = ["--layout", "INTEGER1 label; DATA784 image"]


def torchrun(processes, *arguments):
    """torchrun's own store listens on every interface, so it gets a network with only loopback."""
    inside = ["unshare", "--net", "--map-root-user", "sh", "-c"]
    inside += ['PATH=$PATH:/usr/sbin:/sbin; ip link set lo up && exec "$@"', "sh"]
    if subprocess.run([*inside, "true"], capture_output=True).returncode:
        pytest.skip("cannot make a network namespace")
    launcher = [Path(sys.executable).with_name("torchrun"), f"--nproc-per-node={processes}"]
    command = [*inside, *launcher, "-m", "hpcc_dl.cli", "train", *map(str, arguments)]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert finished.returncode == 0, finished.stderr
    return finished


def test_torchrun_trains_what_one_process_would(sorted_rows, tmp_path):
    pyarrow.csv.write_csv(sorted_rows.columns, tmp_path / "rows.csv")
    (tmp_path / "network.json").write_text(
        '{"format": 1, "layers": [{"type": "mlp", "hidden": [4], "dropout": 0}]}'
    )
    flags = [str(tmp_path / "rows.csv"), "--network", str(tmp_path / "network.json")]
    flags += ["--target", "y", "--epochs", "2", "--validation-share", "0"]

    finished = torchrun(2, *flags, "--workers", 2, "--out", tmp_path / "two")
    main(["train", *flags, "--out", str(tmp_path / "one")])

    one, two = (from_bytes((tmp_path / name).read_bytes()) for name in ("one", "two"))
    assert rows_by_worker(two) == [208, 192]
    assert weights(two) == pytest.approx(weights(one), abs=1e-5)
    assert finished.stderr.count("Epoch 2/2") == finished.stdout.count("Accuracy") == 1


@pytest.mark.long
def test_four_processes_train_mnist_as_well_as_one_by_every_strategy(tmp_path, capsys):
    main(["datasets", "get", "mnist", "--to", str(tmp_path)])
    rows = np.fromfile(tmp_path / "mnist_train", np.uint8).reshape(-1, 785)
    rows[np.argsort(rows[:, 0], kind="stable")].tofile(tmp_path / "sorted")
    flags = [str(tmp_path / "sorted"), *MNIST, "--target", "label", "--mlp", "512,512"]
    flags += ["--epochs", "8", "--batch-size", "128", "--validation-share", "0"]
    flags += ["--out", str(tmp_path / "model")]

    def accuracy():
        main(["evaluate", str(tmp_path / "model"), str(tmp_path / "mnist_test"), *MNIST])
        return float(re.search(r"accuracy +(\S+)", capsys.readouterr().out)[1])

    main(["train", *flags])
    found = {"one": accuracy()}
    for strategy in ("sync", "local", "elastic", "server"):
        torchrun(4, *flags, "--workers", 4, "--strategy", strategy)
        model = from_bytes((tmp_path / "model").read_bytes())
        assert rows_by_worker(model) == [15_040, 15_008, 14_976, 14_976]
        found[strategy] = accuracy()
        with capsys.disabled():
            print(found)
    assert min(found.values()) > found["one"] - 0.003
