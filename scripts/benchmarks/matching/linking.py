"""How many true matches are among link's ten candidates, and how its time grows with the records.

The peer compares every pair by the cosine of scikit-learn's TF-IDF of three characters. Times are
CPU seconds, and leave out reading and writing files. Candidates are found for every person. A pair
takes as long to score whatever the others, so only some people's are, and that time is scaled up.
"""

import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.feature_extraction.text import TfidfVectorizer

import people
from benchmarks import accuracy
from hpcc_dl.communicator import SINGLE_PROCESS
from hpcc_dl.inference.scorer import Scorer
from hpcc_dl.matching import hits
from hpcc_dl.matching.linking import Linker
from hpcc_dl.matching.settings import LinkOptions
from hpcc_dl.models.model import Model
from hpcc_dl.records.columns import Array
from hpcc_dl.records.source import Chunk
from making import fit, records

SETS, PAIRS = ("abt_buy", "amazon_google"), "left_, right_"
PEER_QUERIES, SCORED_PEOPLE, TRAINING_PEOPLE = 500, 20_000, 20_000
Figures = dict[str, float]


def report(folder: Path, rows: int) -> dict[str, Figures]:
    if accuracy.data_folder():
        print(f"{'':16}{'left':>11}{'right':>11}{'among ten':>11}{'peer':>8}")
    else:
        print(f"Skipped the products: {accuracy.VARIABLE} names no folder of data.")
    found = {name: _products(name) for name in SETS if accuracy.data_folder()}
    print(f"\nPrecision, recall and scoring are of the first {SCORED_PEOPLE:,} people on the left,")
    print(f"and the peer's figures of {PEER_QUERIES}. Their times are scaled up to all.")
    print(f"{'people':>10}{'among ten':>11}{'peer':>8}{'precision':>11}{'recall':>8}", end="")
    print(f"{'candidates, s':>15}{'scoring, s':>12}{'peer, s':>10}")
    model = _model_of_people()
    few, many = (_people(model, count) for count in (rows // 10, rows))
    steps = ("candidates' seconds", "scoring seconds")
    before, after = (sum(own[step] for step in steps) for own in (few, many))
    print(f"Ten times the people take {after / before:.1f} times as long.")
    return found | {f"{rows // 10} people": few, f"{rows} people": many}


def _products(name: str) -> Figures:
    """Each side is the distinct records in the pairs. The matches are those of the test split."""
    pairs = accuracy.read(f"pairs/{name}")
    training = pairs[pairs["split"] == "train"].drop(columns="split")
    model = fit(records(_rows(training), target="match", pairs=PAIRS), epochs=1)
    sides, places = [], []
    for prefix in ("left_", "right_"):
        own = pairs.filter(like=prefix)
        places.append(own.groupby(list(own), sort=False, dropna=False).ngroup().to_numpy())
        sides.append(own.drop_duplicates())
    matches = np.transpose(places)[(pairs["match"] == 1) & (pairs["split"] == "test")]
    ours = _candidates(model, *([Chunk.at(1, _rows(side))] for side in sides))
    among = np.isin((matches + 1) @ [2**32, 1], ours["query"] << 32 | ours["candidate"]).mean()
    peer = (_every_pair(sides[0].iloc[matches[:, 0]], sides[1])[0] == matches[:, 1:]).any(1).mean()
    print(f"{name:16}{len(sides[0]):11,}{len(sides[1]):11,}{among:11.1%}{peer:8.1%}", flush=True)
    return {"among ten": among, "peer": peer}


def _model_of_people() -> Model:
    """Trained on the candidates of other people than those who are linked."""
    first = fit(records(people.labelled(300), target="match", pairs=PAIRS), epochs=1)
    left = people.mistyped(right := people.people(TRAINING_PEOPLE, seed=2), seed=3)
    found = _candidates(first, _chunks(left, 2_000), _chunks(right))
    labelled = people.paired(left, right, found["query"] - 1, found["candidate"] - 1)
    return fit(records(labelled, target="match", pairs=PAIRS), epochs=5)


def _people(model: Model, count: int) -> Figures:
    left = people.mistyped(right := people.people(count, seed=4), seed=5)
    sides, options = (_chunks(left), _chunks(right)), LinkOptions()

    started = time.process_time()
    candidates = _candidates(model, *sides)
    searching = time.process_time() - started

    scorer, some = Scorer(model, options), candidates[candidates["query"] <= SCORED_PEOPLE]
    started = time.process_time()
    matches = hits.joined(own for own, _ in Linker(model).matches(scorer, some, *sides))
    scoring = (time.process_time() - started) * len(candidates) / len(some)

    asked, held = (pd.DataFrame(side).drop(columns="id") for side in (left, right))
    nearest, fixed, each = _every_pair(asked[:PEER_QUERIES], held)
    among, true = ((own["query"] == own["candidate"]).sum() for own in (candidates, matches))
    found = {
        "among ten": among / count,
        "peer": (nearest == np.arange(len(nearest))[:, None]).any(1).mean(),
        "precision": true / len(matches),
        "recall": true / min(count, SCORED_PEOPLE),
        "candidates' seconds": searching,
        "scoring seconds": scoring,
        "peer's seconds": fixed + each * count,
    }
    line = "{:10,}{:11.1%}{:8.1%}{:11.1%}{:8.1%}{:15.1f}{:12.1f}{:10,.0f}"
    print(line.format(count, *found.values()), flush=True)
    return found


def _chunks(columns: dict[str, list[str]], most: int | None = None) -> list[Chunk]:
    return [Chunk.at(1, pa.record_batch(columns)[:most])]


def _candidates(model: Model, left: list[Chunk], right: list[Chunk]) -> Array:
    return hits.joined(Linker(model).candidates(left, right, LinkOptions(), SINGLE_PROCESS))


def _rows(table: pd.DataFrame) -> pa.RecordBatch:
    return pa.record_batch({n: pa.array(table[n].tolist(), from_pandas=True) for n in table})


def _every_pair(queries: pd.DataFrame, candidates: pd.DataFrame) -> tuple[Array, float, float]:
    """Each query's ten, the seconds to get ready, and the seconds a query."""
    asked, held = (
        map(" ".join, side.fillna("").astype(str).itertuples(index=False))
        for side in (queries, candidates)
    )
    started = time.process_time()
    weigher = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3), dtype=np.float32)
    matrix = weigher.fit_transform(held).T.tocsr()
    ready = time.process_time()
    found = [
        (row @ matrix).toarray()[0].argpartition(-10)[-10:].copy()
        for row in weigher.transform(asked)
    ]
    return np.array(found), ready - started, (time.process_time() - ready) / len(found)
