"""Converts the archive of IMDB reviews, to word ids and to raw text."""

import io
import json
import re
import tarfile
from collections.abc import Iterator, Mapping

import numpy as np

from hpcc_dl.datasets.formats import number_lines, text_lines

_LABELLED_REVIEW = re.compile(r"aclImdb/(train|test)/(pos|neg)/[^/]+\.txt")
# What lies between Keras's default filter characters, with which the word index was made.
_WORD = re.compile("[^" + re.escape(' !"#$%&()*+,-./:;<=>?@[\\]^_`{|}~\t\n') + "]+")
_SHUFFLE_SEED = 0


def unpack(archive: bytes) -> bytes:
    """Returns the labelled reviews by path, as JSON that is the same however they were packed."""
    reviews = {}
    with tarfile.open(fileobj=io.BytesIO(archive), mode="r|*") as members:
        for member in members:
            is_review = member.isfile() and _LABELLED_REVIEW.fullmatch(member.name)
            if is_review and (review := members.extractfile(member)):
                reviews[member.name] = review.read().decode()
    return json.dumps(reviews, sort_keys=True).encode()


def convert(word_index: bytes, reviews: bytes) -> Iterator[bytes]:
    ranks, by_path = json.loads(word_index), json.loads(reviews)
    splits = [_shuffled(by_path, "train"), _shuffled(by_path, "test")]
    for split in splits:
        yield number_lines([label, *_word_ids(text, ranks)] for label, text in split)
    for split in splits:
        yield text_lines(split)


def _shuffled(by_path: Mapping[str, str], split: str) -> list[tuple[int, str]]:
    # Sorted by label, a sprayed file would give each worker one class. RandomState is the
    # generator whose output NumPy promises never to change.
    rows = [(int("/pos/" in path), text) for path, text in by_path.items() if f"/{split}/" in path]
    return [rows[row] for row in np.random.RandomState(_SHUFFLE_SEED).permutation(len(rows))]


def _word_ids(text: str, ranks: Mapping[str, int]) -> list[int]:
    return [ranks[word] for word in _WORD.findall(text.lower()) if word in ranks]
