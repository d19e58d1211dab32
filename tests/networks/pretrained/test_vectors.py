"""From records, an encoder gives the vectors that transformers and its makers give."""

import io

import numpy as np
import pyarrow as pa
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_sample_image

from encoders import from_hub, pretrained, save_image_encoder
from hpcc_dl.data.loader import Resident, in_order
from hpcc_dl.inference import predict
from hpcc_dl.preprocessing.pipeline import Examples
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.source import Chunk
from making import fit, records

transformers = pytest.importorskip("transformers")
CPU = torch.device("cpu")


def hidden(name, values, role, *layers):
    """Trains a head on the values, restores the model, and gives these layers' outputs."""
    columns = {"x": values, "label": [row % 2 for row in range(len(values))]}
    data = records(columns, target="label", roles=role and f"x: {role}")
    member = fit(data, pretrained(name), epochs=1, validation_share=0).member
    network, chunk = predict.restore(member, CPU), Chunk.at(1, pa.record_batch(columns))
    examples = Examples(member.preprocessing.inputs(chunk, Problems(chunk.ordinals)))
    source = Resident.of(examples, chunk.ordinals, member.preprocessing.feeds, CPU)
    (batch,) = in_order(source, len(values))
    with torch.no_grad():
        return [network.hidden(batch.inputs, layer) for layer in layers]


@torch.no_grad()
def by_transformers(folder, images):
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    processor = AutoImageProcessor.from_pretrained(folder, backend="pil")
    module = transformers.AutoModel.from_pretrained(folder)
    given = processor(
        [Image.fromarray(image).convert("RGB") for image in images], return_tensors="pt"
    )
    output = getattr(module, "vision_model", module)(**given)
    is_vit = module.config.model_type == "vit"
    return output.last_hidden_state[:, 0] if is_vit else output.pooler_output.flatten(1)


def photographs(step):
    return [load_sample_image(name)[:420:step, ::step] for name in ("china.jpg", "flower.jpg")]


def as_png(image):
    file = io.BytesIO()
    Image.fromarray(image).save(file, "PNG")
    return file.getvalue()


def assert_near(given, expected):
    """Pillow rounds to bytes as it resizes, so the error is held to a part of the rows' gap."""
    assert (given - expected).norm(dim=1).max() < 0.05 * (expected[0] - expected[1]).norm()


@pytest.mark.parametrize(
    ("kind", "form"),
    [
        *((kind, "pixels") for kind in ("dinov2", "vit", "resnet", "clip")),
        *(("dinov2", "grey"), ("dinov2", "file"), ("vit", "file")),
    ],
)
def test_images_are_framed_and_encoded_as_transformers_does_it(kind, form, tmp_path):
    folder, images = save_image_encoder(tmp_path, kind), photographs(step=10)
    images = [image[:, :63, 1] if form == "grey" else image[:, :63] for image in images]
    values = [as_png(image) if form == "file" else image.tobytes() for image in images]
    role = "" if form == "file" else f"pixels{list(images[0].shape)}"

    (given,) = hidden(folder, values, role, "pooled")

    assert_near(given, by_transformers(folder, images))


def test_texts_are_cut_encoded_and_averaged_as_transformers_does_it(text_folder):
    texts = ["The GOOD films", "an unheard-of plot 映画", "bad " * 5_000, "", None, "odd   "]
    tokenizer = transformers.AutoTokenizer.from_pretrained(text_folder)
    module = transformers.AutoModel.from_pretrained(text_folder)

    names = ("embeddings", "2", "block_2", "pooled", "", "head")
    *stages, pooled, features, chances = hidden(text_folder, texts, "text", *names)

    for row, text in enumerate(texts):
        tokens = tokenizer(text or "", truncation=True, return_tensors="pt")
        states = module(**tokens, output_hidden_states=True).hidden_states
        for given, (expected,) in zip(stages, states, strict=True):
            torch.testing.assert_close(given[row, : len(expected)], expected, atol=1e-4, rtol=0)
        torch.testing.assert_close(pooled[row], states[-1][0].mean(0), atol=1e-4, rtol=0)
    scaled = 4 * pooled / pooled.norm(dim=1, keepdim=True)  # 16 values, with a mean square of 1
    torch.testing.assert_close(features, scaled, atol=1e-4, rtol=0)
    torch.testing.assert_close(chances.sum(1), torch.ones(len(texts)))


def test_minilm_gives_the_similarities_that_sentence_transformers_publishes():
    from_hub(name := "sentence-transformers/all-MiniLM-L6-v2")
    texts = ["The weather is lovely today.", "It's so sunny outside!", "He drove to the stadium."]

    (vectors,) = hidden(name, texts, "text", "")

    similarities = torch.cosine_similarity(vectors[[0, 0, 1]], vectors[[1, 2, 2]])
    np.testing.assert_allclose(similarities, [0.6660, 0.1046, 0.1411], atol=1e-4)


def test_dinov2_gives_the_vectors_that_transformers_gives():
    folder, images = from_hub(name := "facebook/dinov2-small"), photographs(step=2)

    (given,) = hidden(name, list(map(as_png, images)), "", "pooled")

    assert_near(given, by_transformers(folder, images))
