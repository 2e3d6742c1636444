"""Checks tfbert's token ids and outputs against Transformers', on real models and reviews.

    python benchmarks/check_transformers.py --data Reviews.csv --pytorch PYTHON

PYTHON is that of another environment, with torch and transformers. This file runs in both.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

MODELS = (
    "google/bert_uncased_L-2_H-128_A-2",
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-cased",
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "distilbert/distilbert-base-uncased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "answerdotai/ModernBERT-base",
)
PAIRS, LENGTH, TOLERANCE = 6, 256, 1e-4  # ModernBERT's local window is 128
# No word ends in a capital sigma, which Google lowers to its final form and Transformers does not.
AWKWARD = [
    *("", " ", "  two  spaces \t\r\n and a line  ", "don't re-use e.g. $3.50, 1/2 or #tags"),
    *(
        "Café, cafe\u0301, Straße, İstanbul, ǅ, ﬁ, ①",
        "zero\u200bwidth, no\xa0break, soft\xadhyphen",
    ),
    *("Привет, как дела?", "Καλημέρα, ΕΛΛΑΔΑ", "مرحبا بالعالم", "שלום עולם", "नमस्ते दुनिया"),
    *("我的卡还没到。", "カードがまだ届きません", "카드가 아직 안 왔어요", "สวัสดีชาวโลก", "ሰላም ዓለም"),
    *("😀 👨\u200d👩\u200d👧 ❤\ufe0f 🇫🇷", "\uff26\uff55\uff4c\uff4c width", "a\x00b\x1fc\ufffd"),
]


def reviews(data: str) -> list[str]:
    with Path(data).open(newline="", encoding="utf-8") as file:
        return [*dict.fromkeys(row["Text"] for row in csv.DictReader(file)), *AWKWARD]


def pairs(texts: list[str]) -> list[tuple[str, str]]:
    """Long ones that fit, and short ones that share a packed row."""
    long = [text for text in texts if 600 < len(text) < 650 and "<" not in text]
    return list(zip([*long[: PAIRS // 2], *texts[-PAIRS // 2 :]], AWKWARD[3:], strict=False))


def write_expected(data: str, models: list[str], folder: Path) -> None:
    import torch
    from transformers import AutoModel, AutoTokenizer

    texts = reviews(data)
    for number, name in enumerate(models):
        tokenizer = AutoTokenizer.from_pretrained(name)
        ids = tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
        (folder / f"{number}.json").write_text(json.dumps(ids))
        options = {"padding": "max_length", "truncation": True, "max_length": LENGTH}
        batch = tokenizer(pairs(texts), return_tensors="pt", **options)
        model = AutoModel.from_pretrained(name).eval()
        with torch.no_grad():
            arrays = {**batch, **model(**batch), "exact": model.double()(**batch).last_hidden_state}
        np.savez(folder / f"{number}.npz", **{k: v.numpy() for k, v in arrays.items()})


def agrees(name: str, texts: list[str], ids: list[list[int]], expected: dict) -> bool:
    import tensorflow as tf

    import tfbert
    from tfbert.exports.savedmodel import GraphWordPiece
    from tfbert.models.load import open_model
    from tfbert.models.packing import Packed, pack
    from tfbert.runtime.tokenizer import build_tokenizer

    vocabulary = open_model(name).vocabulary
    ours = in_graph = build_tokenizer(vocabulary)(texts).to_list()
    if vocabulary.rules:  # so a SavedModel can hold it
        found = GraphWordPiece(vocabulary)(tf.constant(texts))
        in_graph = tf.RaggedTensor.from_row_lengths(*found).to_list()
    different = sum(not a == b == c for a, b, c in zip(ours, in_graph, ids, strict=True))
    features = tfbert.load_tokenizer(name, max_seq_length=LENGTH)(pairs(texts))
    different += not np.array_equal(features["input_ids"], expected["input_ids"])

    encoder, is_token = tfbert.load_encoder(name), expected["attention_mask"] == 1
    packed, hidden = pack(*features.values()), expected["last_hidden_state"][is_token]
    padded, outputs = encoder(features), encoder(Packed(*map(tf.constant, packed)))
    in_order = [outputs["sequence_output"][packed.example_ids == n] for n in range(PAIRS)]
    gaps = [padded["sequence_output"][is_token] - hidden, np.concatenate(in_order) - hidden]
    if "pooled_output" in outputs and "pooler_output" in expected:
        gaps.append(outputs["pooled_output"] - expected["pooler_output"])
    gap = max(np.abs(e).max() for e in gaps)
    rounding = abs(expected["exact"][is_token] - hidden).max()
    print(
        f"{name}: {different} of {len(texts):,} texts differ, and outputs by {gap:.1e}. "
        f"Transformers' own differ from its float64 ones by {rounding:.1e}."
    )
    return different == 0 and gap < max(TOLERANCE, 2 * rounding)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", required=True, help="Fine Foods' Reviews.csv")
    parser.add_argument("--models", nargs="+", default=MODELS)
    side = parser.add_mutually_exclusive_group(required=True)
    side.add_argument("--pytorch")
    side.add_argument("--write_expected", type=Path, help="The peer's side.")
    flags = parser.parse_args()
    if flags.write_expected:
        write_expected(flags.data, flags.models, flags.write_expected)
        return 0

    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    with tempfile.TemporaryDirectory() as folder:
        peer = [flags.pytorch, __file__, "--data", flags.data, "--write_expected", folder]
        subprocess.run([*peer, "--models", *flags.models], check=True)
        texts, results = reviews(flags.data), []
        for number, name in enumerate(flags.models):
            ids = json.loads(Path(folder, f"{number}.json").read_text())
            results.append(agrees(name, texts, ids, dict(np.load(Path(folder, f"{number}.npz")))))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
