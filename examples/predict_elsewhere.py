"""Predicts from a file that `hpcc-dl export` wrote, with NumPy and ONNX Runtime or Keras alone.

    python predict_elsewhere.py churn.onnx customers.jsonl

Each line of the second file is a record in JSON. An array or an image is a list of its values.
"""

import json
import re
import sys
import unicodedata
import zipfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
YES, NO = {"1", "true", "t", "yes", "y"}, {"0", "false", "f", "no", "n"}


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
            name, shape = field["field"].removeprefix(field["parent"] + "."), field["shape"]
            rows = [
                last([read(s[name] if isinstance(s, dict) else s) for s in steps or []], shape)
                for steps in (record[field["parent"]] for record in records)
            ]
        else:
            rows = [read(record[field["field"]]) for record in records]
        inputs[field["name"]] = np.array(rows, field["dtype"]).reshape(-1, *field["shape"])
    return inputs


def reader(field):
    """A function from one record's value to what the input takes."""
    role, places = field["role"], {word: n for n, word in enumerate(field.get("vocabulary", []))}
    hashes = {ngram: n for n, ngram in enumerate(field.get("hashes", []))}
    if role == "subwords":
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_str(field["tokenizer"])
        tokenizer.no_padding()
        tokenizer.enable_truncation(field["length"])

    def place(value):
        if (word := label(value)) in places:
            return places[word]
        alike = [n for other, n in places.items() if folded(other) == folded(word)]
        if not alike and {folded(other) for other in places} <= {"", *YES, *NO}:
            same = YES if folded(word) in YES else NO if folded(word) in NO else set()
            alike = [n for other, n in places.items() if folded(other) in same]
            alike = alike or [places.get("", -1)] * (same is NO)
        return alike[0] if len(alike) == 1 else -1

    def read(value):
        value = None if label(value) in field["missing"] else value
        if role in ("category", "name"):
            code = place(value) + 1
            if not hashes:
                return code
            spelling = [hashes[ngram] + 2 for ngram in ngrams(label(value)) if ngram in hashes]
            return first([code + 1 + len(hashes) if code else 1, *spelling], field["length"])
        if role == "text":
            tokens = words(value or "", field.get("keeps_symbols"))
            return first([places.get(token, -1) + 2 for token in tokens] or [1], field["length"])
        if role == "tokens":
            return first([place(token) + 2 for token in value or []] or [1], field["length"])
        if role == "subwords":
            return first([n + 1 for n in tokenizer.encode(label(value)).ids], field["length"])
        if role == "sequence":
            return last([1] * len(value or []), field["shape"])
        if role == "date":
            parts = days(value) if value else [None, None]
            return parts if field.get("has_times") else parts[0]
        if role == "number" and len(field["shape"]) > ("parent" in field):
            coarse = float(np.float32(value))
            return [coarse, None if value is None else value - coarse]
        return value  # NumPy makes NaN of None

    return read


def label(value):
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value).strip()
    return "" if value is None else json.dumps(value).removesuffix(".0")


def folded(word):
    if number := re.fullmatch(r"(?:\+|(-))?0*(\d+?)(?:\.(\d*?)0*)?", word):
        return "{}{}.{}".format(*number.groups("")).removesuffix(".")
    return " ".join(word.casefold().split())


def ngrams(word):
    text = f" {word.lower()[:256]} " if word else ""
    for start in range(len(text)):
        hashed = 0
        for letter in text[start : start + 4]:
            yield (hashed := (hashed * 16_777_619 + ord(letter)) % 2**32)


def days(value):
    """Whole days since 1970, and the fraction of the last."""
    moment = datetime.fromisoformat(str(value))
    whole, rest = divmod(moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH, timedelta(1))
    return [whole, rest / timedelta(1)]


def words(text, keeps_symbols):
    def spaced(letter):
        if unicodedata.name(letter, "").startswith(("CJK", "HIRAGANA", "KATAKANA ", "THAI")):
            return f" {letter} "
        if keeps_symbols and unicodedata.category(letter) == "So":
            return f" {letter} "
        return letter if unicodedata.category(letter)[0] in "LMN" else " "

    return "".join(map(spaced, unicodedata.normalize("NFC", text).lower())).split()


def first(codes, length):
    return (codes + [0] * length)[:length]


def last(steps, shape):
    return (np.zeros(shape).tolist() + steps)[-shape[0] :]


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
