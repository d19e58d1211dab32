"""An encoder that reads both records together."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from encoders import pretrained
from hpcc_dl.config import EvaluateOptions
from hpcc_dl.errors import OptionError
from hpcc_dl.inference.explainer import Explainer
from hpcc_dl.inference.scorer import Scorer
from hpcc_dl.models.model import from_bytes, to_bytes
from hpcc_dl.preprocessing.pairs.pairing import PASSAGE
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.source import Chunk
from jobs.pairs import swapped
from making import fit, records, score

SIDES = ["good", "fine", "bad", "poor"]


def verdicts(rows=256):
    """They match where their verdicts are the same, whatever their nouns."""
    rng = np.random.default_rng(0)
    left = rng.integers(0, 4, rows)
    right = rng.integers(0, 4, rows)
    nouns = rng.choice(["film", "the plot", ""], (2, rows))
    return {
        "left_verdict": np.take(SIDES, left),
        "left_noun": nouns[0],
        "right_verdict": np.take(SIDES, right),
        "right_noun": nouns[1],
        "match": left == right,
    }


def data():
    return records(verdicts(), target="match", pairs="left_,right_")


@pytest.fixture(scope="module")
def model(text_folder):
    return fit(data(), pretrained(text_folder), epochs=4, learning_rate=2e-4)


def test_the_encoder_is_given_what_its_tokenizer_makes_of_the_two_texts(model, text_folder):
    transformers = pytest.importorskip("transformers")
    row = {"left_verdict": ["Good"], "left_noun": ["the plot"]}
    chunk = Chunk.at(1, pa.record_batch(row | {"right_verdict": ["bad"], "right_noun": [""]}))
    tokenizer = transformers.AutoTokenizer.from_pretrained(text_folder)
    expected, given = tokenizer("; bad ;", "; good ; the plot"), {}
    scorer = Scorer(model, EvaluateOptions())
    scorer.members[0].network._encoder.module.register_forward_pre_hook(
        lambda _, __, named: given.update(named), with_kwargs=True
    )

    scorer.score(chunk)

    for name in ("input_ids", "token_type_ids"):
        assert given[name].tolist() == [expected[name]]
    assert scorer.encode(chunk, Problems(chunk.ordinals))[0][PASSAGE].shape == (1, 14)


def test_it_is_fine_tuned_without_being_asked(model, text_folder):
    start = fit(data(), pretrained(text_folder), epochs=1, learning_rate=1e-12)
    name = "encoder.encoder.layer.0.attention.self.query.weight"

    assert not np.allclose(model.member.weights[name], start.member.weights[name], atol=1e-4)
    assert score(model, verdicts()).answers.prediction == [
        str(match).lower() for match in verdicts()["match"]
    ]


def test_the_head_learns_from_words_that_the_encoder_has_no_room_for(text_folder):
    """Only the last word of a long field tells, and the sides are as alike whichever it is."""
    start = "the plot " * 40
    rows = {"left_x": [start] * 256, "right_x": [f"{start} ltd", f"{start} jnr"] * 128}
    rows |= {"left_n": [1, 1, 2, 2] * 64, "right_n": [1] * 256, "match": [True, False] * 128}
    given = records(rows, target="match", pairs="left_,right_")

    found = fit(given, pretrained(text_folder), epochs=8)

    assert score(found, rows).answers.prediction == ["true", "false"] * 128


def test_swapping_the_sides_or_saving_changes_no_digit(model):
    values = list(score(model, verdicts()).answers.value)

    assert list(score(model, swapped(verdicts())).answers.value) == values
    assert list(score(from_bytes(to_bytes(model)), verdicts()).answers.value) == values


def test_explain_credits_the_field_that_decides(model):
    explainer = Explainer(Scorer(model, EvaluateOptions()))

    found = explainer.explain(Chunk.at(1, pa.record_batch(verdicts(20))))

    verdict, noun = abs(found.effects).mean(0)
    assert explainer.fields == ["verdict", "noun"]
    assert verdict > 2 * noun


def test_an_encoder_of_images_is_refused(image_folder):
    with pytest.raises(OptionError, match="reads images"):
        fit(data(), pretrained(image_folder))


def test_a_stored_one_gives_the_answers_that_it_gave():
    pytest.importorskip("transformers")
    model = from_bytes((Path(__file__).parents[2] / "fixtures/cross-encoder-2.model").read_bytes())
    rows = {"left_verdict": ["good", "bad"], "left_noun": ["the plot", ""]}
    rows |= {"right_verdict": ["good", "fine"], "right_noun": ["film", "film"]}

    assert list(score(model, rows).answers.value) == pytest.approx([0.943425, 0.000749], rel=1e-3)
