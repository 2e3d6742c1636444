"""The training loop: steps, curves, dev scores, the best weights and checkpoints."""

import math
import time
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from tfbert.console import progress, say
from tfbert.model.weights import Weights
from tfbert.records.record_set import RecordSet
from tfbert.runs.folder import CHECKPOINT_FILE, TENSORBOARD_FOLDER, Run
from tfbert.runs.inference import Predictor
from tfbert.scoring.metrics import Scores, overall, score
from tfbert.training.batch import Batch
from tfbert.training.checkpoint import Checkpoint, read_checkpoint, save_checkpoint
from tfbert.training.devices import Devices
from tfbert.training.feed import Feed
from tfbert.training.history import History, Point
from tfbert.training.plan import Plan
from tfbert.training.selection import Candidate, Mean, better, diverged
from tfbert.training.trainer import StepResult, Trainer

_TRAIN_POINTS, _MOST_STEPS_A_POINT = 60, 200
_WEIGHTS_IN_MEAN = 100

Window = list[tuple[list[Batch], StepResult]]


@dataclass(frozen=True)
class Outcome:
    kept: Candidate  # the best on dev or, without a dev split, the last
    history: list[Point]


def train(
    run: Run,
    weights: Weights,
    records: RecordSet,
    plan: Plan,
    devices: Devices,
    predictor: Predictor,
) -> Outcome:
    """Trains to the end of the schedule, from the run's checkpoint if it has one."""
    trainer = Trainer(run.model, weights, plan, devices)
    feed = Feed(records, run.model, plan, devices.strategy.num_replicas_in_sync)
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
    has_dev = any(map(len, records.splits["dev"].values()))
    mean_steps = math.ceil(total / _WEIGHTS_IN_MEAN)
    window: Window = []
    note, clock = "compiling", time.perf_counter()
    with (
        closing(History(run.folder / TENSORBOARD_FOLDER, earlier)) as history,
        progress("Training", total, start) as update,
    ):
        update(start, note)
        for step, batches in enumerate(feed.steps(start), start + 1):
            rate = plan.schedule.rate(step - 1)
            window.append((batches, trainer.step(batches, rate)))
            if has_dev and plan.settings.average_weights and step % mean_steps == 0:
                mean = mean.including(trainer.weights())
            evaluating = has_dev and due(step, plan.eval_steps)
            saving = due(step, plan.settings.save_checkpoints_steps)

            if evaluating or saving or due(step, log_steps):
                _check_finite(window, step, devices)
                scores, values = _summarise(run, window, time.perf_counter() - clock)
                history.add("train", step, scores, values | {"learning_rate": rate})
                note = f"loss {values['loss']:.3f}, {values['examples_per_second']:,.0f} examples/s"
                if evaluating:
                    latest = Candidate(step, False, trainer.weights())
                    best = better(best, latest, records, predictor, history)
                if evaluating and mean.count > 1:
                    averaged = Candidate(step, True, mean.weights)
                    best = better(best, averaged, records, predictor, history)
                if saving:
                    state = Checkpoint(step, trainer.state(), mean, best, history.points)
                    save_checkpoint(checkpoint_file, state)
                window, clock = [], time.perf_counter()
            update(step, note)

    return Outcome(best or Candidate(total, False, trainer.weights()), history.points)


def _check_finite(window: Window, last_step: int, devices: Devices) -> None:
    for step, (_, result) in enumerate(window, last_step - len(window) + 1):
        # In float16 an overflowing gradient is routine: the step is skipped, and the scale halved.
        norm = 0.0 if devices.dtype == "float16" else float(result.gradient_norm)
        if not math.isfinite(float(result.loss) + norm):
            raise diverged(f"the loss or its gradient is NaN or infinite at step {step:,}")


def _summarise(run: Run, window: Window, seconds: float) -> tuple[dict[str, Scores], Scores]:
    """Scores on the window's training batches, with dropout on, and its other means."""
    scores, examples = {}, 0
    for task in run.tasks:
        seen = [
            (targets.labels[targets.shares > 0], outputs[task.name].numpy()[targets.shares > 0])
            for batches, result in window
            for batch, outputs in zip(batches, result.outputs, strict=True)
            if (targets := batch.targets.get(task.name)) is not None
        ]
        if seen:
            labels, outputs = map(np.concatenate, zip(*seen, strict=True))
            scores[task.name] = score(task, labels, outputs)
            examples += len(labels)
    norms = [norm for _, result in window if math.isfinite(norm := float(result.gradient_norm))]
    terms = defaultdict(list)
    for _, result in window:
        for tag, value in result.terms.items():
            terms[tag].append(float(value))
    return scores, {
        **{tag: float(np.mean(values)) for tag, values in terms.items()},
        "loss": float(np.mean([float(result.loss) for _, result in window])),
        # Where tasks are sampled, a short window may miss one.
        **({"overall": overall(run.tasks, scores)} if len(scores) == len(run.tasks) else {}),
        "examples_per_second": examples / seconds,
        **({"gradient_norm": float(np.mean(norms))} if norms else {}),
    }
