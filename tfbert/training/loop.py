"""The training loop: steps, curves, dev scores, the best weights and checkpoints."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tfbert import status
from tfbert.buckets.copies import saved
from tfbert.configs.weights import Weights
from tfbert.console import progress, say
from tfbert.errors import TfbertError
from tfbert.runs.folder import CHECKPOINT_FILE, TENSORBOARD_FOLDER, Run
from tfbert.runs.history import History, Point
from tfbert.runs.memory import if_out_of_memory
from tfbert.threads import prefetch
from tfbert.training.averaging import RunningMean
from tfbert.training.batches.batch import AnyBatch
from tfbert.training.checkpoint import Checkpoint, read_checkpoint, save_checkpoint
from tfbert.training.distribution.devices import Devices
from tfbert.training.distribution.signals import held_signals
from tfbert.training.distribution.stopping import StopCheck
from tfbert.training.evaluation.selection import Candidate, Evaluate, WeightAverage, better
from tfbert.training.plan import TrainingPlan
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
    plan: TrainingPlan,
    devices: Devices,
    batches_of: Callable[[int], Sequence[AnyBatch]],
    evaluate: Evaluate | None,
    after_first_step: Callable[[], object] = lambda: None,
) -> Outcome | None:
    """Trains to the end of the schedule, from any checkpoint. Only the chief has an outcome."""
    say(f"Training on {devices.description}.")
    say(f"{plan}. Watch with: tensorboard --logdir {run.output_dir}")
    cluster = devices.cluster
    evaluate = evaluate if cluster.is_chief else None
    events = run.folder / TENSORBOARD_FOLDER if cluster.is_chief else None
    if not plan.schedule.steps:
        history, first = History(events), Candidate(0, False, weights)
        kept = better(None, [first], evaluate, history) if evaluate else first
        return Outcome(kept, history.points) if cluster.is_chief else None
    trainer = Trainer(run, weights, plan, devices)
    total, resumed = plan.schedule.steps, _resume(run, trainer, devices)
    step, best = resumed.step, resumed.best
    mean, must_stop = RunningMean(trainer.trained, resumed.mean), StopCheck(cluster)

    def due(every: int) -> bool:
        return step == total or (every > 0 and step % every == 0)

    log_steps = min(_MOST_STEPS_A_POINT, math.ceil(total / _TRAIN_POINTS))
    mean_steps = math.ceil(total / _WEIGHTS_IN_MEAN)
    history = History(events, resumed.history)
    if evaluate and plan.scores_start and not step:
        best = better(None, [Candidate(0, False, weights)], evaluate, history)
    window: Window = []
    stopping, ending = False, cluster.broadcast_json(_stalled(plan, step, history))
    note, clock = "compiling", time.perf_counter()
    with held_signals() as signalled, progress("Training", total, step) as advance:
        advance(0, note)
        for batches in prefetch(batches_of, range(step, step if ending else total)):
            rate, step = plan.schedule.rate(step), step + 1
            window.append((batches, trainer.step(batches, rate)))
            if step == resumed.step + 1 and cluster.is_chief:
                after_first_step()
            averaging = plan.average_weights and step > plan.schedule.warmup_steps
            if evaluate and averaging and step % mean_steps == 0:
                mean.update()
            stopping = must_stop(signalled())
            if time.monotonic() > plan.deadline:
                ending = "the time is up"
            evaluating = evaluate and (ending or due(plan.eval_steps))
            saving = stopping or ending or due(plan.settings.save_checkpoints_steps)

            if not cluster.is_chief:
                window, note = [], ""
            elif evaluating or saving or due(log_steps):
                check_finite(window, step, devices)
                scores, values = summarise(run, window, time.perf_counter() - clock)
                history.add("train", step, scores, values | {"learning_rate": rate})
                note = f"loss {values['loss']:.3f}, {values['examples_per_second']:,.0f} examples/s"
                if evaluate and evaluating:
                    candidates = [Candidate(step, False, now := trainer.weights())]
                    if mean.count > 1:
                        candidates.append(Candidate(step, True, {**now, **mean.on_host()}))
                    best = better(best, candidates, evaluate, history)
                if saving or _stalled(plan, step, history):
                    average = WeightAverage(mean.count, mean.on_host())
                    state = Checkpoint(step, trainer.state(), average, best, history.points)
                    save_checkpoint(run.folder / CHECKPOINT_FILE, state)
                    saved()
                window, clock = [], time.perf_counter()
            advance(1, note)
            if stopping:
                cluster.wait_for_chief()
                how = "without --overwrite, and with" if plan.settings.overwrite else "with"
                say(f"Saved step {step:,}. To resume, repeat {how} --output_dir {run.output_dir}")
                break
            if plan.patience and due(plan.eval_steps):
                ending = ending or cluster.broadcast_json(_stalled(plan, step, history))
            if ending:
                break

    if stopping and step < total:
        raise TfbertError("A signal, here or on another worker, stopped the run after a save.")
    if step < total:
        say(f"Stopped at step {step:,} of {total:,}, because {ending}.")
    kept = best or Candidate(step, False, trainer.weights())
    return Outcome(kept, history.points) if cluster.is_chief else None


def _stalled(plan: TrainingPlan, step: int, history: History) -> str:
    """Why to stop here, if dev has stalled. A high rate hides gains, so the first half never is."""
    # Training often falls below a fitted head at first, so step 0 is no mark to beat.
    scored = [point for point in history.points if point.split != "train" and point.step]
    if not (scored and plan.patience and plan.eval_steps) or step % plan.eval_steps:
        return ""
    best = max(scored, key=lambda point: point.values["overall"]).step
    has_stalled = step - best >= plan.patience * plan.eval_steps and 2 * step >= plan.schedule.steps
    return f"dev has not improved since step {best:,}" if has_stalled else ""


def _resume(run: Run, trainer: Trainer, devices: Devices) -> Checkpoint:
    """Where the run stands. Only the chief reads a checkpoint, so workers need share no disk."""
    path, checkpoint = run.folder / CHECKPOINT_FILE, Checkpoint(0, {}, WeightAverage(), None, [])
    if devices.cluster.is_chief and path.exists():
        checkpoint = read_checkpoint(path)
    if step := devices.cluster.broadcast_json(checkpoint.step):
        trainer.restore(checkpoint.state or trainer.state())
        say(message := f"Resuming from step {step:,}.")
        status.note("progress", message)
    return replace(checkpoint, step=step, state={})
