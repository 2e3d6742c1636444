"""Choosing on dev which weights a run keeps, and when to stop early."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tfbert.io.console import say
from tfbert.models.run.results import Point
from tfbert.pretrained.weights import Weights
from tfbert.reports.tensorboard.curves import History
from tfbert.training.evaluation import Evaluate
from tfbert.training.plan import Plan


@dataclass(frozen=True)
class Candidate:
    """Weights that the run may keep: those of one step, or their average up to it."""

    step: int
    averaged: bool
    weights: Weights
    sort_key: tuple[float, ...] = ()  # on dev, where higher is better; empty until it is scored


def select_best(
    best: Candidate | None, candidates: Sequence[Candidate], evaluate: Evaluate, history: History
) -> Candidate:
    """Scores one step's candidates on dev, reports the better one, and returns the best so far."""
    evaluations = []
    for candidate in candidates:
        evaluation = evaluate(candidate.weights)
        split = "dev_averaged" if candidate.averaged else "dev"
        history.add(split, candidate.step, evaluation.scores, evaluation.totals)
        evaluations.append(evaluation)

    index = max(range(len(candidates)), key=lambda index: evaluations[index].sort_key)
    evaluation = evaluations[index]
    winner = replace(candidates[index], sort_key=evaluation.sort_key)
    history.add_pictures(winner.step, evaluation.pictures)

    title = f"Step {winner.step:,}, averaged" if winner.averaged else f"Step {winner.step:,}"
    if best is None or winner.sort_key > best.sort_key:
        say(f"{title}: {evaluation.summary} (best)")
        return winner
    say(f"{title}: {evaluation.summary}")
    return best


def explain_stall(plan: Plan, step: int, history: Sequence[Point]) -> str:
    """Returns why to stop early at this step, or the empty string to go on.

    A high learning rate hides gains, so a run never stops in its first half.
    """
    if not (plan.patience and plan.eval_steps) or step % plan.eval_steps:
        return ""
    # Training often falls below a linear probe at first, so step 0 is no mark to beat.
    dev_points = [point for point in history if point.split != "train" and point.step]
    if not dev_points:
        return ""
    best_step = max(dev_points, key=lambda point: point.values["overall"]).step
    is_second_half = 2 * step >= plan.num_train_steps
    if is_second_half and step - best_step >= plan.patience * plan.eval_steps:
        return f"dev has not improved since step {best_step:,}"
    return ""
