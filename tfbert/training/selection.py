"""Choosing the weights to keep: those of some step, or their mean up to some step."""

import math
from dataclasses import dataclass, field

import numpy as np

from tfbert.console import say
from tfbert.errors import TfbertError
from tfbert.model.weights import Weights
from tfbert.records.record_set import RecordSet
from tfbert.runs.inference import Predictor
from tfbert.scoring.metrics import Scores, overall, score
from tfbert.training.history import History


@dataclass(frozen=True)
class Candidate:
    step: int
    averaged: bool
    weights: Weights
    merit: tuple[float, ...] = ()  # on dev; higher is better


@dataclass(frozen=True)
class Mean:
    """The mean of the weights along a run. It overfits later than the weights themselves."""

    count: int = 0
    weights: Weights = field(default_factory=dict)

    def including(self, weights: Weights) -> "Mean":
        count, old = self.count + 1, self.weights or weights
        return Mean(count, {name: old[name] + (weights[name] - old[name]) / count for name in old})


def split_outputs(
    predictor: Predictor, weights: Weights, records: RecordSet, split: str
) -> dict[str, np.ndarray]:
    """The outputs of each task that has records in the split."""
    outputs = {
        task: predictor(weights, task, part.batches(predictor.batch_size))
        for task, part in records.splits[split].items()
        if len(part)
    }
    if not all(np.isfinite(each).all() for each in outputs.values()):
        raise diverged(f"an output on {split} is NaN or infinite")
    return outputs


def split_scores(
    records: RecordSet, split: str, outputs: dict[str, np.ndarray]
) -> dict[str, Scores]:
    return {
        task.name: score(task, records.splits[split][task.name].labels, outputs[task.name])
        for task in records.tasks
        if task.name in outputs
    }


def better(
    best: Candidate | None, new: Candidate, records: RecordSet, predictor: Predictor, log: History
) -> Candidate:
    """Scores the new candidate on dev, and returns the better of the two."""
    scores = split_scores(records, "dev", split_outputs(predictor, new.weights, records, "dev"))
    total, loss = overall(records.tasks, scores), math.fsum(s["loss"] for s in scores.values())
    log.add("dev_averaged" if new.averaged else "dev", new.step, scores, {"overall": total})
    # A small dev set often ties, and then the lower loss wins.
    new = Candidate(new.step, new.averaged, new.weights, merit=(total, -loss))
    best = new if best is None or new.merit > best.merit else best

    tasks = (task for task in records.tasks if task.name in scores)
    shown = [f"{task.name} {task.metric} {scores[task.name][task.metric]:.3f}" for task in tasks]
    shown += [f"overall {total:.3f}"] if len(scores) > 1 else []
    say(
        f"Step {new.step:,}{', averaged' if new.averaged else ''}: dev loss {loss:.3f}, "
        f"{', '.join(shown)}{' (best)' if best is new else ''}"
    )
    return best


def diverged(cause: str) -> TfbertError:
    return TfbertError(
        f"Training diverged: {cause}. Any checkpoint in the run's folder is from before that. "
        "Start again with a lower --learning_rate, or with --precision float32."
    )
