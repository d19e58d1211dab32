"""Folders of encoders, real or tiny and random, and rows for them."""

import json

import numpy as np
import pytest
import torch

from hpcc_dl.errors import OptionError
from making import network

WORDS = ["good", "fine", "bad", "poor", "odd", "film", "plot", "the", "a", "##s"]
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}


def pretrained(name, tune=None):
    return network({"type": "pretrained", "name": str(name), "tune": tune})


def from_hub(name):
    """Gives a model's folder, or skips where it is not cached and the hub cannot be reached."""
    pytest.importorskip("transformers")
    from hpcc_dl.networks.pretrained import hub

    try:
        return hub.folder_of(name)
    except OptionError as error:
        if "cannot get it from Hugging Face" not in str(error):
            raise
        pytest.skip(str(error))


def save_text_encoder(folder):
    transformers = pytest.importorskip("transformers")
    vocabulary = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    config = transformers.BertConfig(
        vocab_size=len(vocabulary),
        intermediate_size=32,
        max_position_embeddings=16,
        pad_token_id=1,
        initializer_range=0.2,
        **SIZES,
    )
    torch.manual_seed(0)
    transformers.BertForMaskedLM(config).save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(vocabulary))
    (folder / "tokenizer_config.json").write_text('{"model_max_length": 16}')
    return folder


def save_image_encoder(folder, kind="dinov2"):
    transformers = pytest.importorskip("transformers")
    patches = {"image_size": 16, "patch_size": 4, "initializer_range": 0.2, **SIZES}
    cropped = {"size": {"shortest_edge": 20}, "crop_size": {"height": 16, "width": 16}}
    torch.manual_seed(0)
    if kind == "dinov2":
        module = transformers.Dinov2Model(transformers.Dinov2Config(**patches))
        processor = {"image_processor_type": "BitImageProcessor", **cropped}
    elif kind == "vit":
        config = transformers.ViTConfig(intermediate_size=32, **patches)
        module = transformers.ViTForImageClassification(config)
        processor = {"size": 16}
    elif kind == "clip":
        towers = {"vision_config": patches, "text_config": {"vocab_size": 8, **SIZES}}
        module = transformers.CLIPModel(transformers.CLIPConfig(**towers))
        processor = cropped
    else:
        config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
        module = transformers.ResNetForImageClassification(config)
        processor = {"size": 16, "crop_pct": 0.8, "resample": 3}
    module.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder


def reviews(rows, verdicts=("good", "bad"), seed=0):
    """Each text holds its label, among a few words that say nothing."""
    random = np.random.default_rng(seed)
    labels = [verdicts[row % len(verdicts)] for row in range(rows)]
    fillers = (random.choice(WORDS[5:9], random.integers(2, 7)) for _ in labels)
    texts = [" ".join([label, *filler]) for label, filler in zip(labels, fillers, strict=True)]
    return {"text": texts, "label": labels}
