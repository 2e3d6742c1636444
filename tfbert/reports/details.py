"""details.json: what a grid needs to compare a run with others."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from tfbert.kinds import kind_of
from tfbert.reports.findings import BERT, Findings
from tfbert.runs.history import Point
from tfbert.runs.results import Results


def details(results: Results, findings: Sequence[Findings], summary: str) -> dict[str, Any]:
    train = [point for point in results.history if point.split == "train"]
    dev = [(each.task, s) for each in findings for s in each.scored if s.split == "dev"]
    resamples = {
        f"{task.name}/{metric}": estimate.resamples
        for task, scored in dev
        for metric, estimate in scored.systems[BERT].items()
    }
    own = [kind_of(task).normalized(resamples[f"{task.name}/{task.metric}"]) for task, _ in dev]
    resamples = {"overall": np.mean(own, axis=0)} | resamples if dev else {}
    rows = b"".join(scored.rows["row"].to_numpy().tobytes() for _, scored in dev)
    kept = max(results.kept.step, train[0].step if train else 0)
    return {
        "summary": summary,
        "kept_step": results.kept.step,
        "training_seconds": _seconds(train),
        "train": _means([p for p in train if 0.9 * kept <= p.step <= kept]),
        "dev_fingerprint": hashlib.sha256(rows).hexdigest(),
        "dev_resamples": {tag: each.round(6).tolist() for tag, each in resamples.items()},
    }


def _seconds(train: Sequence[Point]) -> float:
    """All steps at the median pace, which leaves out compilation, dev scores and pauses."""
    paces = [(b.time - a.time) / (b.step - a.step) for a, b in pairwise(train)]
    return float(np.median(paces or [0])) * train[-1].step if train else 0.0


def _means(points: Sequence[Point]) -> dict[str, float]:
    values = defaultdict(list)
    for point in points:
        for tag, value in point.values.items():
            if "/" in tag or tag == "overall":
                values[tag].append(value)
    return {tag: float(np.mean(each)) for tag, each in values.items()}
