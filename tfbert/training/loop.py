"""The training loop: steps, curves, dev scores, the best weights and checkpoints."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from tfbert.console import progress, say
from tfbert.model.weights import Weights
from tfbert.runs.folder import CHECKPOINT_FILE, TENSORBOARD_FOLDER, Run
from tfbert.scoring.masked import masked_scores
from tfbert.scoring.metrics import Scores, overall, score
from tfbert.threads import ahead
from tfbert.training.batch import AnyBatch
from tfbert.training.checkpoint import Checkpoint, read_checkpoint, save_checkpoint
from tfbert.training.devices import Devices
from tfbert.training.history import History, Point
from tfbert.training.plan import Plan
from tfbert.training.selection import Candidate, Judge, Mean, better, diverged
from tfbert.training.trainer import StepResult, Trainer

_TRAIN_POINTS, _MOST_STEPS_A_POINT = 60, 200
_WEIGHTS_IN_MEAN = 100

Window = list[tuple[Sequence[AnyBatch], StepResult]]


@dataclass(frozen=True)
class Outcome:
    kept: Candidate  # the best on dev or, without a dev split, the last
    history: list[Point]


def train(
    run: Run,
    weights: Weights,
    plan: Plan,
    devices: Devices,
    batches_of: Callable[[int], Sequence[AnyBatch]],
    judge: Judge | None,
) -> Outcome:
    """Trains to the end of the schedule, from the run's checkpoint if it has one."""
    say(f"Training on {devices.description}.")
    say(f"{plan}. Watch with: tensorboard --logdir {run.folder}")
    trainer = Trainer(run.model, weights, plan, devices)
    checkpoint_file, total = run.folder / CHECKPOINT_FILE, plan.schedule.steps
    start, mean, best, earlier = 0, Mean(), None, []
    if checkpoint_file.exists():
        checkpoint = read_checkpoint(checkpoint_file)
        trainer.restore(checkpoint.state)
        start, mean, best = checkpoint.step, checkpoint.mean, checkpoint.best
        earlier = checkpoint.history
        del checkpoint
        say(f"Resuming from step {start:,}.")

    def due(step: int, every: int) -> bool:
        return step == total or (every > 0 and step % every == 0)

    log_steps = min(_MOST_STEPS_A_POINT, math.ceil(total / _TRAIN_POINTS))
    mean_steps = math.ceil(total / _WEIGHTS_IN_MEAN)
    window: Window = []
    note, clock = "compiling", time.perf_counter()
    with (
        closing(History(run.folder / TENSORBOARD_FOLDER, earlier)) as history,
        progress("Training", total, start) as advance,
    ):
        advance(0, note)
        for step, batches in enumerate(ahead(batches_of, range(start, total)), start + 1):
            rate = plan.schedule.rate(step - 1)
            window.append((batches, trainer.step(batches, rate)))
            averaging = plan.average_weights and step > plan.schedule.warmup_steps
            if judge and averaging and step % mean_steps == 0:
                mean = mean.including(trainer.weights())
            evaluating = judge and due(step, plan.eval_steps)
            saving = due(step, plan.settings.save_checkpoints_steps)

            if evaluating or saving or due(step, log_steps):
                _check_finite(window, step, devices)
                scores, values = _summarise(run, window, time.perf_counter() - clock)
                history.add("train", step, scores, values | {"learning_rate": rate})
                note = f"loss {values['loss']:.3f}, {values['examples_per_second']:,.0f} examples/s"
                if judge and evaluating:
                    best = better(best, Candidate(step, False, trainer.weights()), judge, history)
                    if mean.count > 1:
                        best = better(best, Candidate(step, True, mean.weights), judge, history)
                if saving:
                    state = Checkpoint(step, trainer.state(), mean, best, history.points)
                    save_checkpoint(checkpoint_file, state)
                window, clock = [], time.perf_counter()
            advance(1, note)

    return Outcome(best or Candidate(total, False, trainer.weights()), history.points)


def _check_finite(window: Window, last_step: int, devices: Devices) -> None:
    for step, (_, result) in enumerate(window, last_step - len(window) + 1):
        # In float16 an overflowing gradient is routine: the step is skipped, and the scale halved.
        norm = 0.0 if devices.dtype == "float16" else float(result.gradient_norm)
        if not math.isfinite(float(result.loss) + norm):
            raise diverged(f"the loss or its gradient is NaN or infinite at step {step:,}")


def _summarise(run: Run, window: Window, seconds: float) -> tuple[dict[str, Scores], Scores]:
    """Scores on the window's training batches, with dropout on, and its other means."""
    seen, examples = defaultdict(list), 0
    for batches, result in window:
        for batch, own in zip(batches, result.outputs, strict=True):
            examples += np.sum((batch.packed.position_ids == 0) & (batch.packed.example_ids >= 0))
            for head, (_, labels, shares, _) in batch.targets.items():
                seen[head].append(
                    [each[shares > 0] for each in (labels, shares, own[head].numpy())]
                )
    scores, tasks = {}, {task.name: task for task in run.tasks}
    for head, parts in seen.items():
        labels, shares, outputs = map(np.concatenate, zip(*parts, strict=True))
        if head in tasks:
            scores[head] = score(tasks[head], labels, outputs)
        else:
            scores[head] = masked_scores([shares[:, None] * np.c_[outputs, shares > 0]])
    norms = [norm for _, result in window if math.isfinite(norm := float(result.gradient_norm))]
    terms = defaultdict(list)
    for _, result in window:
        for tag, value in result.terms.items():
            terms[tag].append(float(value))
    return scores, {
        **{tag: float(np.mean(values)) for tag, values in terms.items()},
        "loss": float(np.mean([float(result.loss) for _, result in window])),
        # Where tasks are sampled, a short window may miss one.
        **({"overall": overall(run.tasks, scores)} if scores.keys() == tasks.keys() else {}),
        "examples_per_second": float(examples / seconds),
        **({"gradient_norm": float(np.mean(norms))} if norms else {}),
    }
