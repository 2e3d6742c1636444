"""Checks a run's exports against `predict`, each in a process of its own, on real reviews.

    python benchmarks/check_exports.py --data Reviews.csv --run RUN --pytorch PYTHON

RUN is a Fine Foods run with the linear head on the pooler. PYTHON is that of another environment,
with torch and transformers. This file runs in both.
"""

import argparse
import csv
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

REVIEWS, SHORT_CHARACTERS, TOLERANCE = 1000, 300, 1e-4
AWKWARD = [
    "",
    " ",
    "\x00\u200b",
    "Café 茶 😀 Straße",
    "[SEP] &amp; <b>a</b>",
    "a" * 999,
    "so " * 99_999,
]


def with_savedmodel(folder: str, texts: list[str]) -> np.ndarray:
    import tensorflow as tf
    import tensorflow_text  # noqa: F401

    serve = tf.saved_model.load(folder).signatures["serving_default"]
    return serve(text=tf.constant(texts))["probabilities"].numpy()


def with_kerashub(folder: str, texts: list[str]) -> np.ndarray:
    from keras_hub.models import TextClassifier

    return TextClassifier.from_preset(folder, activation="softmax").predict(texts, verbose=0)


def with_huggingface(folder: str, texts: list[str]) -> np.ndarray:
    from transformers import pipeline

    answers = pipeline("text-classification", folder, truncation=True, top_k=None)(texts)
    by_label = [{each["label"]: each["score"] for each in answer} for answer in answers]
    return np.array([[scores[label] for label in sorted(scores)] for scores in by_label])


FORMATS = {
    "savedmodel": with_savedmodel,
    "kerashub": with_kerashub,
    "huggingface": with_huggingface,
}


def agrees(run: str, name: str, python: str, texts: list[str], scratch: Path) -> bool:
    import tfbert
    from tfbert.runtime.decoding import softmax

    folder = tfbert.export(tfbert.ExportSettings(run=run, format=name, output_dir=scratch / name))
    (scratch / "texts.json").write_text(json.dumps(texts))
    subprocess.run([python, "-I", __file__, name, folder], check=True)
    model = tfbert.load_run(run)
    expected = model.predict(texts).iloc[:, 1:].to_numpy()
    if name != "savedmodel":  # the others hold the encoder's part
        [logits] = model.keras_model.predict(tfbert.load_tokenizer(run)(texts), verbose=0).values()
        expected = softmax(logits)
    gap = np.abs(np.load(scratch / "answers.npy") - expected).max()
    print(f"{name}: on {len(texts):,} texts, probabilities differ by at most {gap:.1e}")
    return gap < TOLERANCE


def main() -> int:
    if sys.argv[1:] and sys.argv[1] in FORMATS:  # the other process
        name, folder = sys.argv[1], Path(sys.argv[2])
        texts = json.loads(folder.with_name("texts.json").read_text())
        np.save(folder.with_name("answers.npy"), FORMATS[name](str(folder), texts))
        return 0

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", required=True, type=Path, help="Fine Foods' Reviews.csv")
    parser.add_argument("--run", required=True)
    parser.add_argument("--pytorch", required=True)
    flags = parser.parse_args()
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    with flags.data.open(newline="", encoding="utf-8") as file:
        reviews = list(dict.fromkeys(row["Text"] for row in csv.DictReader(file)))
    # The other tokenizers have no head+tail and no clean-up.
    short = [t for t in reviews if len(t) < SHORT_CHARACTERS and not re.search("[<&]", t)]
    checks = (
        ("savedmodel", sys.executable, [*reviews[:REVIEWS], max(reviews, key=len), *AWKWARD]),
        ("kerashub", sys.executable, short[:REVIEWS]),
        ("huggingface", flags.pytorch, short[:REVIEWS]),
    )
    with tempfile.TemporaryDirectory() as scratch:
        results = [agrees(flags.run, *check, Path(scratch)) for check in checks]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
