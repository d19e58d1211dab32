"""From a folder of pictures, through the manual's BLOB spray, to scored rows on Thor."""

import re

from ecl.harness.workunits import CHECKOUT, wait_for
from picture_files import CLASSES, fill_folder


def test_the_example_sorts_sprayed_pictures(site):
    folder = fill_folder(site.cluster.drop_zone / "pictures", 60)
    for number in range(0, 60, 4):
        (folder / f"rocket/{number:03}.png").write_bytes(b"<html>Not found</html>")
    spray = re.search(r"```sh\n(.*?)```", (CHECKOUT / "docs/data.md").read_text(), re.S)[1]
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
