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
)
PAIRS, LENGTH, TOLERANCE = 8, 128, 1e-4


def reviews(data: str) -> list[str]:
    with Path(data).open(newline="", encoding="utf-8") as file:
        return list(dict.fromkeys(row["Text"] for row in csv.DictReader(file)))


def write_expected(data: str, models: list[str], folder: Path) -> None:
    import torch
    from transformers import AutoModel, AutoTokenizer

    texts = reviews(data)
    for number, name in enumerate(models):
        tokenizer = AutoTokenizer.from_pretrained(name)
        ids = tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
        (folder / f"{number}.json").write_text(json.dumps(ids))
        options = {"padding": "max_length", "truncation": True, "max_length": LENGTH}
        batch = tokenizer(texts[:PAIRS], texts[-PAIRS:], return_tensors="pt", **options)
        with torch.no_grad():
            outputs = AutoModel.from_pretrained(name).eval()(**batch)
        np.savez(
            folder / f"{number}.npz", **{k: v.numpy() for k, v in {**batch, **outputs}.items()}
        )


def agrees(name: str, texts: list[str], ids: list[list[int]], expected: dict) -> bool:
    import tfbert
    from tfbert.runs.start import load_start
    from tfbert.text.graph.wordpiece import GraphWordPiece
    from tfbert.text.packing import pack
    from tfbert.text.wordpiece import WordPiece

    vocabulary = load_start(tfbert.FinetuneSettings(model=name)).bert.vocabulary
    ours = [kind(vocabulary)(texts).to_list() for kind in (WordPiece, GraphWordPiece)]
    different = sum(not a == b == c for a, b, c in zip(*ours, ids, strict=True))

    mask = expected["attention_mask"]
    packed = pack(expected["input_ids"], mask, expected["token_type_ids"])
    outputs = {key: each.numpy() for key, each in tfbert.load_encoder(name)(packed).items()}
    in_order = [outputs["sequence_output"][packed.example_ids == n] for n in range(PAIRS)]
    gap = max(
        np.abs(np.concatenate(in_order) - expected["last_hidden_state"][mask == 1]).max(),
        np.abs(outputs["pooled_output"] - expected["pooler_output"]).max(),
    )
    print(f"{name}: {different} of {len(texts):,} texts differ, and outputs by {gap:.1e}")
    return different == 0 and gap < TOLERANCE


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
