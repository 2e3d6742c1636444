"""The training loop: steps, curves, dev scores, the best weights and checkpoints."""

import math
import time
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from tfbert.console import progress, say
from tfbert.errors import TfbertError
from tfbert.model.weights import Weights
from tfbert.records.record_set import RecordSet
from tfbert.runs.folder import CHECKPOINT_FILE, TENSORBOARD_FOLDER, Run
from tfbert.runs.inference import Predictor
from tfbert.scoring.metrics import Scores, overall, score
from tfbert.training.batch import Batch
from tfbert.training.checkpoint import Best, Checkpoint, read_checkpoint, save_checkpoint
from tfbert.training.devices import Devices
from tfbert.training.feed import Feed
from tfbert.training.history import History, Point
from tfbert.training.plan import Plan
from tfbert.training.trainer import StepResult, Trainer

_TRAIN_POINTS, _MOST_STEPS_A_POINT = 60, 200

Window = list[tuple[list[Batch], StepResult]]


@dataclass(frozen=True)
class Outcome:
    weights: Weights  # the best on dev or, without a dev split, the last
    step: int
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
    start, best, earlier = 0, None, []
    if checkpoint_file.exists():
        checkpoint = read_checkpoint(checkpoint_file)
        trainer.restore(checkpoint.state)
        start, best, earlier = checkpoint.step, checkpoint.best, checkpoint.history
        del checkpoint
        say(f"Resuming from step {start:,}.")

    def due(step: int, every: int) -> bool:
        return step == total or (every > 0 and step % every == 0)

    log_steps = min(_MOST_STEPS_A_POINT, math.ceil(total / _TRAIN_POINTS))
    has_dev = any(map(len, records.splits["dev"].values()))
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
            evaluating = has_dev and due(step, plan.eval_steps)
            saving = due(step, plan.settings.save_checkpoints_steps)

            if evaluating or saving or due(step, log_steps):
                _check_finite(window, step, devices)
                scores, values = _summarise(run, window, time.perf_counter() - clock)
                history.add("train", step, scores, values | {"learning_rate": rate})
                note = f"loss {values['loss']:.3f}, {values['examples_per_second']:,.0f} examples/s"
                if evaluating:
                    best = _evaluate(trainer.weights(), step, best, records, predictor, history)
                if saving:
                    state = trainer.state()
                    if not all(np.isfinite(each).all() for each in state.values()):
                        raise _diverged("a weight", step)
                    save_checkpoint(checkpoint_file, Checkpoint(step, state, best, history.points))
                window, clock = [], time.perf_counter()
            update(step, note)

    if best is None:
        return Outcome(trainer.weights(), total, history.points)
    return Outcome(best.weights, best.step, history.points)


def split_outputs(
    predictor: Predictor, weights: Weights, records: RecordSet, split: str
) -> dict[str, np.ndarray]:
    """The outputs of each task that has records in the split."""
    return {
        task: predictor(weights, task, part.batches(predictor.batch_size))
        for task, part in records.splits[split].items()
        if len(part)
    }


def split_scores(
    records: RecordSet, split: str, outputs: dict[str, np.ndarray]
) -> dict[str, Scores]:
    return {
        task.name: score(task, records.splits[split][task.name].labels, outputs[task.name])
        for task in records.tasks
        if task.name in outputs
    }


def _evaluate(
    weights: Weights,
    step: int,
    best: Best | None,
    records: RecordSet,
    predictor: Predictor,
    history: History,
) -> Best:
    scores = split_scores(records, "dev", split_outputs(predictor, weights, records, "dev"))
    loss = sum(each["loss"] for each in scores.values())
    if not math.isfinite(loss):
        raise _diverged("the dev loss", step)
    # A small dev set often ties, and then the lower loss wins.
    merit = (overall(records.tasks, scores), -loss)
    history.add("dev", step, scores, {"overall": merit[0]})
    if best is None or merit > best.merit:
        best = Best(step, merit, weights)
    shown = ", ".join(
        f"{task.name} {task.metric} {scores[task.name][task.metric]:.3f}"
        for task in records.tasks
        if task.name in scores
    )
    shown += f", overall {merit[0]:.3f}" if len(scores) > 1 else ""
    say(f"Step {step:,}: dev loss {loss:.3f}, {shown}{' (best)' if best.step == step else ''}")
    return best


def _check_finite(window: Window, last_step: int, devices: Devices) -> None:
    for step, (_, result) in enumerate(window, last_step - len(window) + 1):
        # In float16 an overflowing gradient is routine: the step is skipped, and the scale halved.
        norm = 0.0 if devices.dtype == "float16" else float(result.gradient_norm)
        if not math.isfinite(float(result.loss) + norm):
            raise _diverged("the loss or its gradient", step)


def _diverged(what: str, step: int) -> TfbertError:
    return TfbertError(
        f"Training diverged: {what} is NaN or infinite at step {step:,}. "
        "Any checkpoint in the run's folder is from before that. "
        "Start again with a lower --learning_rate, or with --precision float32."
    )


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
