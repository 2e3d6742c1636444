"""Choosing the weights to keep: those of some step, or their mean up to some step."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tfbert.console import say
from tfbert.errors import TfbertError
from tfbert.model.weights import Weights
from tfbert.scoring.metrics import Scores
from tfbert.training.history import History


class Mark(NamedTuple):
    """How good some weights are on dev."""

    scores: dict[str, Scores]  # by head
    totals: Scores
    merit: tuple[float, ...]  # higher is better
    words: str


Judge = Callable[[Weights], Mark]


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


def better(best: Candidate | None, new: Candidate, judge: Judge, log: History) -> Candidate:
    """Scores the new candidate on dev, and returns the better of the two."""
    mark = judge(new.weights)
    log.add("dev_averaged" if new.averaged else "dev", new.step, mark.scores, mark.totals)
    new = replace(new, merit=mark.merit)
    best = new if best is None or new.merit > best.merit else best
    which = f"Step {new.step:,}{', averaged' if new.averaged else ''}"
    say(f"{which}: {mark.words}{' (best)' if best is new else ''}")
    return best


def diverged(cause: str) -> TfbertError:
    return TfbertError(
        f"Training diverged: {cause}. Any checkpoint in the run's folder is from before that. "
        "Start again with a lower --learning_rate, or with --precision float32."
    )
