"""Names, folders and records that will not do."""

import json
import runpy
import shutil
import socket
import sys
from importlib.util import find_spec

import pytest
import safetensors.torch
import torch

from encoders import pretrained, reviews
from hpcc_dl.errors import ModelError, OptionError
from hpcc_dl.inference import predict
from making import fit, network, records


def attempt(name, columns=None, **selection):
    data = records(
        columns or reviews(20), **{"target": "label", "roles": "text: text", **selection}
    )
    return fit(data, pretrained(name), epochs=1)


def amend(file, **settings):
    file.write_text(json.dumps({**json.loads(file.read_text()), **settings}))


@pytest.fixture
def folder(text_folder, tmp_path):
    return shutil.copytree(text_folder, tmp_path / "copy")


@pytest.fixture
def hub_socket(monkeypatch, tmp_path):
    """A port on loopback that stands where the hub is, beside an empty cache."""
    library = pytest.importorskip("huggingface_hub")
    from hpcc_dl.networks.pretrained import hub

    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{port.getsockname()[1]}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(library.constants, "ENDPOINT", address)
        monkeypatch.setattr(library.hf_api.api, "endpoint", address)
        monkeypatch.setattr(library.constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(hub, "_TIMEOUT", 0.2)
        library.close_session()
        yield port
    library.close_session()


@pytest.mark.parametrize("is_silent", [False, True])
def test_a_hub_that_refuses_or_never_answers_is_met_with_how_to_use_a_folder(is_silent, hub_socket):
    if is_silent:
        hub_socket.listen()

    with pytest.raises(OptionError, match=r"cannot get it.*hf download some/model --local-dir"):
        attempt("some/model")


def test_a_saved_model_opens_no_connection(folder, hub_socket):
    hub_socket.listen()
    hub_socket.setblocking(False)
    member = attempt(folder).member
    # Someone else's model may name code or a kernel on the hub.
    member.network["encoder"]["settings"] |= {
        "_attn_implementation_internal": "some/kernel",
        "attn_implementation": "some/kernel",
        "auto_map": {"AutoModel": "some/model--own.Model"},
    }

    restored = predict.restore(member, torch.device("cpu"))

    assert restored.layers[1].kind == "BertLayer"
    with pytest.raises(BlockingIOError):
        hub_socket.accept()


def test_code_in_a_folder_is_never_run(folder):
    (folder / "own.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    classes = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    amend(folder / "config.json", model_type="own", auto_map=classes)

    with pytest.raises(
        OptionError, match=r"received 'own'\. Code that comes with a model is never"
    ):
        attempt(folder)
    assert not (folder / "ran").exists()


def without_a_weight(folder):
    weights = safetensors.torch.load_file(folder / "model.safetensors")
    del weights["bert.encoder.layer.1.output.dense.bias"]
    safetensors.torch.save_file(weights, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "expected a folder that can be read on .* every node"),
        (lambda f: (f / "config.json").unlink(), "expected a config.json"),
        (lambda f: (f / "config.json").write_text("{"), 'config.json" cannot be used'),
        (lambda f: (f / "model.safetensors").rename(f / "pytorch_model.bin"), "Pickled weights"),
        (lambda f: (f / "model.safetensors").write_bytes(b"cut short"), "cannot be used: Safe"),
        (lambda f: (f / "vocab.txt").unlink(), "expected a tokenizer.json"),
        (lambda f: amend(f / "config.json", is_encoder_decoder=True), "expected an encoder"),
        (lambda f: amend(f / "config.json", model_type="timm_wrapper"), "one for timm"),
        (without_a_weight, r"its files lack encoder\.layer\.1\..*bias"),
    ],
)
def test_a_damaged_folder_is_refused_with_the_cause(damage, message, folder):
    damage(folder)

    with pytest.raises(OptionError, match=message):
        attempt(folder)


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ({"roles": "text: category"}, r"reads text, but the features are: text \(category\)"),
        ({"roles": "text: text(length = 17)"}, "expected a length from 3 to 16 .* received 17"),
        ({"roles": "text: text(vocabulary = 9)"}, "expected no vocabulary"),
        ({"target": "", "task": "reconstruction"}, "expected a field for model.pretrained"),
    ],
)
def test_records_that_a_text_encoder_cannot_read_are_refused(selection, message, text_folder):
    with pytest.raises(OptionError, match=message):
        attempt(text_folder, **selection)


def test_an_image_encoder_needs_images_with_a_shape(image_folder):
    columns = {"image": [bytes(64)] * 20, "label": [0, 1] * 10}

    with pytest.raises(OptionError, match=r'"image": expected \[height.* received \[64\]'):
        attempt(image_folder, columns, roles="")
    with pytest.raises(OptionError, match=r"reads images, but the features are: text \(text\)"):
        attempt(image_folder)


def test_a_processor_that_does_more_than_we_can_is_refused(image_folder, tmp_path):
    folder = shutil.copytree(image_folder, tmp_path / "copy")
    # This one puts the colours in reverse order.
    amend(folder / "preprocessor_config.json", image_processor_type="MobileViTImageProcessor")
    columns = {"image": [bytes(64)] * 20, "label": [0, 1] * 10}

    with pytest.raises(OptionError, match="only resizes, crops the centre and scales"):
        attempt(folder, columns, roles="image: pixels[8, 8]")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": None}, "name: expected a model on Hugging Face, or a folder"),
        ({"name": "no such name"}, "there is no such folder"),
        ({"name": "/", "tuned": True}, 'Did you mean "tune"'),
        ({"name": "/", "tune": "no"}, "tune: expected true or false"),
    ],
)
def test_a_bad_description_is_refused(arguments, message, hub_socket):
    with pytest.raises(OptionError, match=message):
        fit(records(reviews(20), target="label"), network({"type": "pretrained", **arguments}))


def test_an_encoder_of_a_later_format_asks_for_an_upgrade(text_folder):
    member = attempt(text_folder).member
    member.network["format"] = 2

    with pytest.raises(ModelError, match=r"of format 2.* Upgrade"):
        predict.restore(member, torch.device("cpu"))


def test_a_runtime_without_transformers_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)

    with pytest.raises(OptionError, match="Run scripts/install --with pretrained"):
        runpy.run_path(find_spec("hpcc_dl.networks.pretrained").origin)
