"""Google's recipe as a plain PyTorch script: it trains, scores dev and test, and saves the model.

It fits no baseline and writes no report. See ../command.py.
"""

import csv
import json
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import transformers
from padding import pad_rows
from pytorch_loop import DEVICE, make_optimizer, train

_BATCH_SIZE = 32
_SCORING_BATCH_SIZE = 128
_LENGTH = 128
_LEARNING_RATE = 3e-4
_BATCHES_PER_GROUP = 50  # that are sorted by length together, as in Transformers' sampler


class Split(NamedTuple):
    """The token ids and the class of each example."""

    ids: list[list[int]]
    labels: np.ndarray

    def sort_by_length(self, rows):
        """Returns these rows, the shortest first."""
        lengths = [len(self.ids[row]) for row in rows]
        return rows[np.argsort(lengths, kind="stable")]


def read_splits(folder, tokenizer):
    """Returns each Split by name, and the number of classes."""
    tables = {}
    for name in ("train", "dev", "test"):
        with (folder / f"{name}.csv").open(encoding="utf-8", newline="") as file:
            tables[name] = list(csv.DictReader(file))
    classes = sorted({row["label"] for row in tables["train"]})
    splits = {}
    for name, rows in tables.items():
        texts = [row["text"] for row in rows]
        ids = tokenizer(texts, truncation=True, max_length=_LENGTH)["input_ids"]
        labels = np.array([classes.index(row["label"]) for row in rows])
        splits[name] = Split(ids, labels)
    return splits, len(classes)


def draw_batches(split, steps):
    """Yields the rows of each step's batch. A batch's examples are of like length."""
    rng = np.random.default_rng(0)
    shuffled = rng.permutation(len(split.labels))
    groups = np.resize(shuffled, (steps // _BATCHES_PER_GROUP, _BATCHES_PER_GROUP * _BATCH_SIZE))
    for group in groups:
        batches = split.sort_by_length(group).reshape(_BATCHES_PER_GROUP, _BATCH_SIZE)
        yield from rng.permutation(batches)


def compute_logits(model, split, rows):
    """Runs the model on these rows, in bfloat16 where there is a GPU."""
    ids = torch.from_numpy(pad_rows([split.ids[row] for row in rows])).to(DEVICE)
    with torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda"):
        return model(ids, ids > 0).logits.float()


@torch.inference_mode()
def score(model, split):
    """Returns the accuracy and the macro F1."""
    rows = split.sort_by_length(np.arange(len(split.labels)))
    batches = np.array_split(rows, len(rows) // _SCORING_BATCH_SIZE)
    logits = torch.cat([compute_logits(model, split, batch) for batch in batches])
    predictions = logits.cpu().numpy().argmax(axis=1)
    labels = split.labels[rows]
    f1_scores = []
    for label in np.union1d(predictions, labels):
        is_predicted = predictions == label
        is_true = labels == label
        f1_scores.append(2 * np.sum(is_predicted & is_true) / (is_predicted.sum() + is_true.sum()))
    return {"accuracy": np.mean(predictions == labels), "macro_f1": np.mean(f1_scores)}


def main(model_folder, splits_folder, steps):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model_folder)
    splits, class_count = read_splits(splits_folder, tokenizer)
    model = transformers.BertForSequenceClassification.from_pretrained(
        model_folder, num_labels=class_count
    )
    model.to(DEVICE).train()
    optimizer = make_optimizer(model.parameters(), _LEARNING_RATE, eps=1e-6)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, steps // 10, steps)

    def compute_loss(rows):
        logits = compute_logits(model, splits["train"], rows)
        labels = torch.from_numpy(splits["train"].labels[rows]).to(DEVICE)
        return torch.nn.functional.cross_entropy(logits, labels)

    step_ends = train(optimizer, draw_batches(splits["train"], steps), compute_loss, schedule)
    Path("steps.json").write_text(json.dumps(step_ends))

    model.eval()
    metrics = {name: {"label": score(model, splits[name])} for name in ("dev", "test")}
    model.save_pretrained("run")
    Path("run/metrics.json").write_text(json.dumps(metrics))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
