"""Choosing the weights to keep: those of some step, or their mean up to some step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tfbert.configs.weights import Weights
from tfbert.console import say
from tfbert.errors import TfbertError
from tfbert.runs.history import History
from tfbert.scoring.metrics import Scores


class Evaluation(NamedTuple):
    """How good some weights are on dev."""

    scores: dict[str, Scores]  # by head
    totals: Scores
    sort_key: tuple[float, ...]  # higher is better
    summary: str


Evaluate = Callable[[Weights], Evaluation]


@dataclass(frozen=True)
class Candidate:
    step: int
    averaged: bool
    weights: Weights
    sort_key: tuple[float, ...] = ()  # on dev; higher is better


@dataclass(frozen=True)
class WeightAverage:
    """The mean of the weights along a run. It overfits later than the weights themselves."""

    count: int = 0
    weights: Weights = field(default_factory=dict)


def better(
    best: Candidate | None, candidates: Sequence[Candidate], evaluate: Evaluate, log: History
) -> Candidate:
    """Scores one step's candidates on dev, and returns the best so far."""
    scored = []
    for each in candidates:
        result = evaluate(each.weights)
        log.add("dev_averaged" if each.averaged else "dev", each.step, result.scores, result.totals)
        scored.append((replace(each, sort_key=result.sort_key), result.summary))
    new, summary = max(scored, key=lambda pair: pair[0].sort_key)
    best = new if best is None or new.sort_key > best.sort_key else best
    which = f"Step {new.step:,}{', averaged' if new.averaged else ''}"
    say(f"{which}: {summary}{' (best)' if best is new else ''}")
    return best


def diverged(cause: str) -> TfbertError:
    return TfbertError(
        f"Training diverged: {cause}. Any checkpoint in the run's folder is from before that. "
        "Start again with a lower --learning_rate, or with --precision float32."
    )
