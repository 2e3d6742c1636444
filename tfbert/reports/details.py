"""details.json: what a grid needs, beside the scores, to compare a run with others."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from tfbert.io.json_and_toml import write_json
from tfbert.kinds import kind_of
from tfbert.models.run.description import Run
from tfbert.models.run.files import DETAILS_FILE
from tfbert.models.run.results import Point, Results
from tfbert.reports.findings import Findings, ScoredSplit
from tfbert.runtime.arrays import Arrays
from tfbert.runtime.task import Task

# The train scores are means from this share of the kept step up to that step.
_TRAIN_WINDOW_START = 0.9

_DevSplits = Sequence[tuple[Task, ScoredSplit]]


def write_details(run: Run, results: Results, findings: Sequence[Findings], summary: str) -> None:
    """Writes the run's details.json. `summary` is the text that the terminal showed."""
    train_points = [point for point in results.history if point.split == "train"]
    dev_splits = [
        (task_findings.task, scored)
        for task_findings in findings
        for scored in task_findings.scored
        if scored.split == "dev"
    ]
    resamples = _collect_resamples(dev_splits)
    details = {
        "summary": summary,
        "kept_step": results.kept.step,
        "training_seconds": _estimate_training_seconds(train_points),
        "train": _average_train_scores(train_points, results.kept.step),
        "dev_fingerprint": _fingerprint_rows(dev_splits),
        "dev_resamples": {tag: values.round(6).tolist() for tag, values in resamples.items()},
    }
    write_json(run.folder / DETAILS_FILE, details)


def _collect_resamples(dev_splits: _DevSplits) -> Arrays:
    """Returns the overall score and every task's metrics, on each bootstrap resample."""
    if not dev_splits:
        return {}
    by_tag = {}
    normalized_scores = []
    for task, scored in dev_splits:
        for metric, estimate in scored.model_scores.items():
            by_tag[f"{task.name}/{metric}"] = estimate.resamples
        task_scores = scored.model_scores[task.metric].resamples
        normalized_scores.append(kind_of(task).normalize_metric(task_scores))
    return {"overall": np.mean(normalized_scores, axis=0)} | by_tag


def _fingerprint_rows(dev_splits: _DevSplits) -> str:
    """Hashes which rows were scored. Only runs with the same rows have paired resamples."""
    digest = hashlib.sha256()
    for _, scored in dev_splits:
        digest.update(scored.rows["row"].to_numpy().tobytes())
    return digest.hexdigest()


def _estimate_training_seconds(train_points: Sequence[Point]) -> float:
    """Counts all steps at the median pace, which leaves out compilation, dev scores and pauses."""
    seconds_per_step = [
        (later.time - earlier.time) / (later.step - earlier.step)
        for earlier, later in pairwise(train_points)
    ]
    if not seconds_per_step:
        return 0.0
    return float(np.median(seconds_per_step)) * train_points[-1].step


def _average_train_scores(train_points: Sequence[Point], kept_step: int) -> dict[str, float]:
    """Returns the means of the train scores shortly before the kept step."""
    if not train_points:
        return {}
    last_step = max(kept_step, train_points[0].step)
    values_by_tag = defaultdict(list)
    for point in train_points:
        if not _TRAIN_WINDOW_START * last_step <= point.step <= last_step:
            continue
        for tag, value in point.values.items():
            is_score = "/" in tag or tag == "overall"  # and not, say, the learning rate
            if is_score:
                values_by_tag[tag].append(value)
    return {tag: float(np.mean(values)) for tag, values in values_by_tag.items()}
