import dataclasses
import hashlib
import io
import json
import zipfile

import numpy as np
import pytest

from hpcc_dl.errors import ModelError
from hpcc_dl.models import model as stored
from making import fit, mlp, records, score

ROWS = {
    "size": np.linspace(0, 1, 20),
    "town": ["Ely", "Bath"] * 10,
    "note": ["very good", "very bad", "", "good"] * 5,
    "y": ["é", "b"] * 10,
}


@pytest.fixture(scope="module")
def model():
    return fit(records(ROWS, target="y", roles="note: text"), mlp(3), epochs=1)


def with_member(model, **changes):
    return dataclasses.replace(model, members=[dataclasses.replace(model.member, **changes)])


def test_a_loaded_model_scores_and_stores_as_the_original(model):
    content = stored.to_bytes(model)
    loaded = stored.from_bytes(content)
    assert (score(loaded, ROWS).answers.outputs == score(model, ROWS).answers.outputs).all()
    assert stored.to_bytes(loaded) == content


def test_the_file_is_a_zip_of_json_and_safetensors_that_ends_in_its_checksum(model):
    content = stored.to_bytes(model)
    archive = zipfile.ZipFile(io.BytesIO(content))
    assert archive.namelist() == ["members/0.safetensors", "manifest.json"]
    assert archive.comment.decode() == hashlib.sha256(content[:-64]).hexdigest()
    assert json.loads(archive.read("manifest.json"))["members"][0]["outputs"] == {"target": [2]}


def test_a_truncated_or_altered_model_is_refused(model):
    content = stored.to_bytes(model)
    for place in (*range(2, len(content), 97), len(content) - 1):
        altered = content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]
        for damaged in (content[:place], altered):
            with pytest.raises(ModelError, match="truncated or altered"):
                stored.from_bytes(damaged)


@pytest.mark.parametrize(("content", "complaint"), [(b"", "an empty one"), (b"a,b\n", "a,b")])
def test_another_file_is_refused(content, complaint):
    with pytest.raises(ModelError, match=f"Expected a trained model, .*{complaint}"):
        stored.from_bytes(content)


def test_a_newer_format_asks_for_an_upgrade(model, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(stored, "FORMAT", 3)
        content = stored.to_bytes(model)
    with pytest.raises(ModelError, match=r"of format 3, .* Upgrade"):
        stored.from_bytes(content)


def test_a_model_that_lacks_a_weight_is_refused(model):
    lacking = with_member(model, weights=dict(list(model.member.weights.items())[1:]))
    with pytest.raises(ModelError, match="weights do not fit"):
        score(lacking, ROWS)


def test_a_stored_network_that_needs_code_is_refused(model):
    network = json.loads(json.dumps(model.member.network).replace('"Dropout"', '"Lambda"'))
    with pytest.raises(ModelError, match='received "Lambda"'):
        score(with_member(model, network=network), ROWS)
