"""Google's recipe as a plain PyTorch script: it trains, scores dev and test, and saves the model.

It fits no baseline and writes no report.
"""

import csv
import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
import transformers

_BATCH, _SCORING_BATCH, _RATE, _GROUP = 32, 128, 3e-4, 50
_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def main(folder: str, data: str, steps: int) -> None:
    tokenizer, splits = transformers.AutoTokenizer.from_pretrained(folder), {}
    for split in ("train", "dev", "test"):
        with Path(data, f"{split}.csv").open(encoding="utf-8", newline="") as file:
            texts, labels = zip(*list(csv.reader(file))[1:], strict=True)
        splits[split] = tokenizer(list(texts), truncation=True, max_length=128)["input_ids"], labels
    classes = sorted(set(splits["train"][1]))
    kind = transformers.BertForSequenceClassification
    model = kind.from_pretrained(folder, num_labels=len(classes)).to(_DEVICE).train()
    optimizer = torch.optim.AdamW(model.parameters(), _RATE, eps=1e-6, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, steps // 10, steps)

    def forward(split: str, rows: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        ids, labels = ([each[n] for n in rows] for each in splits[split])
        length = max(map(len, ids))
        batch = torch.tensor([each + [0] * (length - len(each)) for each in ids], device=_DEVICE)
        with torch.autocast(_DEVICE, torch.bfloat16, enabled=_DEVICE == "cuda"):
            logits = model(batch, batch > 0).logits.float()
        return logits, torch.tensor(list(map(classes.index, labels)), device=_DEVICE)

    def by_length(split: str, rows: np.ndarray) -> np.ndarray:
        return rows[np.argsort([len(splits[split][0][n]) for n in rows], kind="stable")]

    rng, count = np.random.default_rng(0), len(splits["train"][1])
    order = np.resize(rng.permutation(count), (steps // _GROUP, _GROUP * _BATCH))
    groups = (rng.permutation(by_length("train", each).reshape(_GROUP, -1)) for each in order)
    ends = []
    for rows in (rows for group in groups for rows in group):
        torch.nn.functional.cross_entropy(*forward("train", rows)).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        ends.append(time.time())
    Path("steps.json").write_text(json.dumps(ends))

    model.eval()
    metrics = {}
    for split in ("dev", "test"):
        rows = by_length(split, np.arange(len(splits[split][1])))
        with torch.inference_mode():
            parts = [
                forward(split, each) for each in np.array_split(rows, len(rows) // _SCORING_BATCH)
            ]
        logits, true = (torch.cat(each).cpu().numpy() for each in zip(*parts, strict=True))
        found = logits.argmax(axis=1)
        f1 = [
            2 * np.sum((found == n) & (true == n)) / (np.sum(found == n) + np.sum(true == n))
            for n in np.union1d(found, true)
        ]
        metrics[split] = {"label": {"accuracy": np.mean(found == true), "macro_f1": np.mean(f1)}}
    model.save_pretrained("run")
    Path("run/metrics.json").write_text(json.dumps(metrics))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
