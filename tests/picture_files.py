"""Makes image files from the photographs that scikit-image ships."""

import io
import tarfile
from functools import cache

import numpy as np
import skimage.data
from PIL import Image

CLASSES = ("chelsea", "coffee", "rocket")


@cache
def _whole(name):
    return getattr(skimage.data, name)()


def photograph(height=48, width=64):
    return Image.fromarray(_whole("astronaut")[60 : 60 + height, 130 : 130 + width])


def saved(image, kind="PNG", **settings):
    file = io.BytesIO()
    image.save(file, kind, **settings)
    return file.getvalue()


def fill_folder(folder, files_a_class, seed=0):
    """A subfolder for each photograph, of cuttings in several sizes and formats."""
    rng = np.random.default_rng(seed)
    for name in CLASSES:
        (folder / name).mkdir(parents=True)
        whole = _whole(name)[::4, ::4]
        for number in range(files_a_class):
            height, width = rng.integers(48, 64, 2)
            top, left = rng.integers(np.subtract(whole.shape[:2], 64))
            cutting = Image.fromarray(whole[top : top + height, left : left + width])
            cutting.save(folder / name / f"{number:03}.{'jpg' if number % 4 else 'png'}")
    return folder


def cifar_archive(batches):
    """As the publisher packs it: a folder of the named batches, and the classes' names."""
    files = {f"{name}.bin": records for name, records in batches.items()}
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        folder = tarfile.TarInfo("cifar-10-batches-bin")
        folder.type = tarfile.DIRTYPE
        archive.addfile(folder)
        for name, content in (files | {"batches.meta.txt": b"airplane\n"}).items():
            member = tarfile.TarInfo(f"{folder.name}/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()
