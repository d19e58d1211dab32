"""Predicts from a file that `hpcc-dl export` wrote, with NumPy and ONNX Runtime or Keras alone.

    python predict_elsewhere.py churn.onnx customers.jsonl

Each line of the second file is a record in JSON. An array or an image is a list of its values.
"""

import json
import sys
import unicodedata
import zipfile
from datetime import date
from pathlib import Path

import numpy as np


def load(path):
    """The file's legend, and a function from its inputs to its outputs."""
    if path.endswith(".onnx"):
        import onnxruntime

        session = onnxruntime.InferenceSession(path)
        legend = session.get_modelmeta().custom_metadata_map["hpcc_dl"]
        return json.loads(legend), lambda inputs: session.run(None, inputs)[0]
    import keras

    model = keras.saving.load_model(path)
    with zipfile.ZipFile(path) as archive:
        legend = json.loads(archive.read("hpcc_dl.json"))
    return legend, lambda inputs: keras.tree.flatten(model.predict(inputs, verbose=0))[0]


def encode(legend, records):
    inputs = {}
    for field in legend["inputs"]:
        read = reader(field)
        if "parent" in field:  # one of the fields of a sequence's steps
            name, length = field["field"].removeprefix(field["parent"] + "."), field["shape"][0]
            rows = [
                last([read(s[name] if isinstance(s, dict) else s) for s in steps or []], length)
                for steps in (record[field["parent"]] for record in records)
            ]
        else:
            rows = [read(record[field["field"]]) for record in records]
        inputs[field["name"]] = np.array(rows, field["dtype"]).reshape(-1, *field["shape"])
    return inputs


def reader(field):
    """A function from one record's value to what the input takes."""
    role, places = field["role"], {word: n for n, word in enumerate(field.get("vocabulary", []))}
    if role == "subwords":
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_str(field["tokenizer"])
        tokenizer.no_padding()
        tokenizer.enable_truncation(field["length"])

    def read(value):
        value = None if label(value) in field["missing"] else value
        if role == "category":
            return places.get(label(value), -1) + 1
        if role in ("text", "tokens"):
            tokens = words(value or "") if role == "text" else map(label, value or [])
            codes = [places.get(token, -1) + 2 for token in tokens] or [1]
            return first(codes, field["length"])
        if role == "subwords":
            return first([n + 1 for n in tokenizer.encode(label(value)).ids], field["length"])
        if role == "sequence":
            return last([1] * len(value or []), field["length"])
        if role == "date":
            return (date.fromisoformat(str(value)) - date(1970, 1, 1)).days if value else None
        return value  # NumPy makes NaN of None

    return read


def label(value):
    if isinstance(value, str):
        return value.rstrip(" ")
    return "" if value is None else json.dumps(value).removesuffix(".0")


def words(text):
    def spaced(letter):
        if unicodedata.name(letter, "").startswith(("CJK", "HIRAGANA", "KATAKANA ", "THAI")):
            return f" {letter} "
        return letter if unicodedata.category(letter)[0] in "LMN" else " "

    return "".join(map(spaced, text.lower())).split()


def first(codes, length):
    return (codes + [0] * length)[:length]


def last(steps, length):
    return ([0] * length + steps)[-length:]


def decide(legend, outputs):
    about = legend["outputs"]
    if about["task"] == "binary":
        return about["classes"][int(outputs[1] >= about["threshold"])]
    if about["task"] == "multiclass":
        return about["classes"][np.argmax(outputs * about["class_weights"])]
    if about["task"] == "multilabel":
        return ",".join(np.array(about["classes"])[outputs >= about["threshold"]])
    return ",".join(f"{value:.7g}" for value in outputs)


if __name__ == "__main__":
    legend, run = load(sys.argv[1])
    with Path(sys.argv[2]).open(encoding="utf-8") as lines:
        records = [json.loads(line) for line in lines]
    for outputs in run(encode(legend, records)):
        print(decide(legend, outputs))
