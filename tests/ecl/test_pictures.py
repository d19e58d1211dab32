"""Pictures on Thor: from a folder through the manual's BLOB spray, and from CIFAR-10's archive."""

import re

import numpy as np

from ecl.harness.workunits import CHECKOUT, wait_for
from hpcc_dl.datasets import cifar
from picture_files import CLASSES, cifar_archive, fill_folder


def test_the_example_sorts_sprayed_pictures(site):
    folder = fill_folder(site.cluster.drop_zone / "pictures", 60)
    for number in range(0, 60, 4):
        (folder / f"rocket/{number:03}.png").write_bytes(b"<html>Not found</html>")
    spray = re.search(r"```sh\n(.*?)```", (CHECKOUT / "docs/pictures.md").read_text(), re.S)[1]
    site.cluster.run("sh", "-c", spray, cwd=site.cluster.drop_zone)
    listing = ("dfuplus", "action=list", "server=127.0.0.1", "name=pictures::*")
    wait_for(lambda: all(name in site.check(*listing) for name in CLASSES), "the spray", 60)

    workunit = site.run(CHECKOUT / "examples/pictures.ecl", epochs=12)

    scored = workunit["scored"]
    broken = [row for row in scored if row["label"] == "rocket" and "png" in row["filename"]]
    assert workunit["accuracy"] > 0.9
    assert {row["label"] for row in scored} == set(CLASSES)
    assert broken
    assert [row for row in scored if row["problem"]] == broken
    assert all(f"file {row['filename']}: expected an image" in row["problem"] for row in broken)
    assert workunit.trainings == 1


def test_the_cifar10_example_learns_records_in_the_publishers_format(site, tmp_path):
    rng = np.random.default_rng(0)

    def records(rows):
        labels, planes = rng.integers(0, 3, rows), rng.integers(0, 100, (rows, 3, 1024))
        planes[np.arange(rows), labels] += 150
        return np.column_stack([labels, planes.reshape(rows, -1)]).astype(np.uint8).tobytes()

    archive = cifar_archive({"data_batch_1": records(100), "test_batch": records(50)})
    for split, content in zip(("train", "test"), cifar.convert(archive), strict=True):
        (tmp_path / f"cifar10_{split}").write_bytes(content)
    site.spray("cifar10", "--to", tmp_path, "--from", tmp_path)

    workunit = site.run(CHECKOUT / "examples/cifar10.ecl", epochs=60, width=4)

    assert workunit["evaluation"][0]["rowcount"] == 50
    assert workunit["evaluation"][0]["accuracy"] > 0.9
    assert workunit.trainings == 1
