"""The training loop: steps, curves, dev scores, the best weights and checkpoints."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tfbert.console import progress, say
from tfbert.errors import TfbertError
from tfbert.model.weights import Weights
from tfbert.runs.folder import CHECKPOINT_FILE, TENSORBOARD_FOLDER, Run
from tfbert.runs.memory import if_out_of_memory
from tfbert.threads import ahead
from tfbert.training.batch import AnyBatch
from tfbert.training.checkpoint import Checkpoint, read_checkpoint, save_checkpoint
from tfbert.training.devices import Devices
from tfbert.training.history import History, Point
from tfbert.training.plan import Plan
from tfbert.training.selection import Candidate, Judge, Mean, better
from tfbert.training.signals import held_signals
from tfbert.training.trainer import Trainer
from tfbert.training.window import Window, check_finite, summarise

_TRAIN_POINTS, _MOST_STEPS_A_POINT = 60, 200
_WEIGHTS_IN_MEAN = 100


@dataclass(frozen=True)
class Outcome:
    kept: Candidate  # the best on dev or, without a dev split, the last
    history: list[Point]


@if_out_of_memory(
    "Training",
    "Raise --gradient_accumulation_steps, which keeps the update as it is. Or start another run "
    "with a lower --train_batch_size, a smaller --model, or records of a lower --max_seq_length.",
)
def train(
    run: Run,
    weights: Weights,
    plan: Plan,
    devices: Devices,
    batches_of: Callable[[int], Sequence[AnyBatch]],
    judge: Judge | None,
) -> Outcome | None:
    """Trains to the end of the schedule, from any checkpoint. Only the chief has an outcome."""
    say(f"Training on {devices.description}.")
    say(f"{plan}. Watch with: tensorboard --logdir {run.folder}")
    trainer, cluster = Trainer(run.model, weights, plan, devices), devices.cluster
    total, resumed = plan.schedule.steps, _resume(run, trainer, devices)
    step, mean, best = resumed.step, resumed.mean, resumed.best

    def due(every: int) -> bool:
        return step == total or (every > 0 and step % every == 0)

    log_steps = min(_MOST_STEPS_A_POINT, math.ceil(total / _TRAIN_POINTS))
    mean_steps = math.ceil(total / _WEIGHTS_IN_MEAN)
    history = History(
        run.folder / TENSORBOARD_FOLDER if cluster.is_chief else None, resumed.history
    )
    judge = judge if cluster.is_chief else None
    window: Window = []
    note, clock = "compiling", time.perf_counter()
    with held_signals() as signalled, progress("Training", total, step) as advance:
        advance(0, note)
        for batches in ahead(batches_of, range(step, total)):
            rate, step = plan.schedule.rate(step), step + 1
            window.append((batches, trainer.step(batches, rate)))
            averaging = plan.average_weights and step > plan.schedule.warmup_steps
            if judge and averaging and step % mean_steps == 0:
                mean = mean.including(trainer.weights())
            stopping = cluster.anyone(signalled())
            evaluating = judge and due(plan.eval_steps)
            saving = stopping or due(plan.settings.save_checkpoints_steps)

            if not cluster.is_chief:
                window, note = [], ""
            elif evaluating or saving or due(log_steps):
                check_finite(window, step, devices)
                scores, values = summarise(run, window, time.perf_counter() - clock)
                history.add("train", step, scores, values | {"learning_rate": rate})
                note = f"loss {values['loss']:.3f}, {values['examples_per_second']:,.0f} examples/s"
                if judge and evaluating:
                    best = better(best, Candidate(step, False, trainer.weights()), judge, history)
                    if mean.count > 1:
                        best = better(best, Candidate(step, True, mean.weights), judge, history)
                if saving:
                    state = Checkpoint(step, trainer.state(), mean, best, history.points)
                    save_checkpoint(run.folder / CHECKPOINT_FILE, state)
                window, clock = [], time.perf_counter()
            advance(1, note)
            if stopping:
                cluster.wait_for_chief()
                say(f"Saved step {step:,}. To resume, repeat with --output_dir {run.folder}")
                break

    if step < total:
        raise TfbertError("A signal, here or on another worker, stopped the run after a save.")
    kept = best or Candidate(total, False, trainer.weights())
    return Outcome(kept, history.points) if cluster.is_chief else None


def _resume(run: Run, trainer: Trainer, devices: Devices) -> Checkpoint:
    """Where the run stands. Only the chief reads a checkpoint, so workers need share no disk."""
    path, checkpoint = run.folder / CHECKPOINT_FILE, Checkpoint(0, {}, Mean(), None, [])
    if devices.cluster.is_chief and path.exists():
        checkpoint = read_checkpoint(path)
    if step := devices.cluster.told(checkpoint.step):
        trainer.restore(checkpoint.state or trainer.state())
        say(f"Resuming from step {step:,}.")
    return replace(checkpoint, step=step, state={})
