"""The training loop: steps, curves, dev scores, the best weights and checkpoints."""

import json
import math
import time
import zlib
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from tfbert.io.console import note_status, progress, say
from tfbert.io.files import whole_file
from tfbert.io.remote import send_outputs
from tfbert.kinds.metrics import Scores, masked_scores, overall, score_records
from tfbert.models.inference import if_out_of_memory
from tfbert.models.results import Point
from tfbert.models.run import CHECKPOINT_FILE, TENSORBOARD_FOLDER, Run
from tfbert.pretrained.weights import Weights
from tfbert.runtime.cells import Arrays
from tfbert.runtime.errors import TfbertError, counted
from tfbert.runtime.pipeline import prefetch
from tfbert.training.distribute import Devices, StopCheck, held_signals
from tfbert.training.evaluation import Evaluate, diverged
from tfbert.training.losses import AnyBatch, Objective
from tfbert.training.plan import TIMED_STEPS, Plan
from tfbert.training.step import StepResults, Steps, TrainStep
from tfbert.training.tensorboard import History

_Calls = list[tuple[Steps, StepResults]]

_TRAIN_POINTS, _MOST_STEPS_A_POINT = 60, 200
_WEIGHTS_IN_MEAN = 100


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


@dataclass(frozen=True)
class Checkpoint:
    step: int
    state: Weights
    mean: WeightAverage
    best: Candidate | None
    history: list[Point]


@dataclass(frozen=True)
class Outcome:
    kept: Candidate  # the best on dev or, without a dev split, the last
    history: list[Point]


class Hooks(NamedTuple):
    after_first_step: Callable[[], object]
    replanned: Callable[[Plan], object]  # once the warm-up has shown how many steps fit the time


@if_out_of_memory(
    "Training",
    "Raise --gradient_accumulation_steps, which keeps the update as it is. Or start another run "
    "with a lower --train_batch_size, a smaller --model, or records of a lower --max_seq_length.",
)
def train_loop(
    run: Run,
    weights: Weights,
    plan: Plan,
    devices: Devices,
    objective: Objective,
    batches_of: Callable[[range], Steps],
    evaluate: Evaluate | None,
    hooks: Hooks,
) -> Outcome | None:
    """Trains to the end of the schedule, from any checkpoint. Only the chief has an outcome."""
    say(f"Training on {devices.description}.")
    say(f"{plan}. Watch with: tensorboard --logdir {run.output_dir}")
    cluster = devices.cluster
    evaluate = evaluate if cluster.is_chief else None
    events = run.folder / TENSORBOARD_FOLDER if cluster.is_chief else None
    if not plan.num_train_steps:
        history, first = History(events), Candidate(0, False, weights)
        kept = better(None, [first], evaluate, history) if evaluate else first
        return Outcome(kept, history.points) if cluster.is_chief else None
    train_step = TrainStep(run, weights, plan, devices, objective)
    total, resumed = plan.num_train_steps, _resume(run, train_step, devices)
    step, best, schedule = resumed.step, resumed.best, plan.schedule
    mean, must_stop = RunningMean(train_step.trained, resumed.mean), StopCheck(cluster)

    def due(every: int) -> bool:
        return step == total or (every > 0 and step % every == 0)

    log_steps = min(_MOST_STEPS_A_POINT, math.ceil(total / _TRAIN_POINTS))
    mean_steps = math.ceil(total / _WEIGHTS_IN_MEAN)
    history = History(events, resumed.history)
    if evaluate and plan.scores_start and not step:
        best = better(None, [Candidate(0, False, weights)], evaluate, history)
    recent: _Calls = []
    stopping, ending = False, cluster.broadcast_json(_stalled(plan, step, history))
    note, clock = "compiling", time.perf_counter()
    is_timed = plan.budget and not step and schedule.warmup_steps >= TIMED_STEPS
    pacer = _Pacer(plan) if is_timed else None
    at_once = cluster.broadcast_json(plan.steps_at_once(devices.has_gpu))
    supply = _Supply(batches_of, range(step, plan.most_steps), plan.steps_made_together)
    with held_signals() as signalled, ExitStack() as bar:
        advance = bar.enter_context(progress("Training", total, step))
        advance(0, note)
        while step < total and not ending:
            # A call ends where anything is due. The first is one step, which compiles.
            periods = [total, log_steps, plan.eval_steps, plan.settings.save_checkpoints_steps]
            periods += [mean_steps * plan.average_weights, int(step == resumed.step)]
            periods += [pacer.period, schedule.warmup_steps] if pacer else []
            steps = supply.take(min(at_once, *(n - step % n for n in periods if n)))
            rates = list(map(schedule.rate, range(step, step := step + len(steps))))
            recent.append((steps, train_step(steps, rates)))
            if step == resumed.step + 1 and cluster.is_chief:
                hooks.after_first_step()
            if pacer and (new := pacer.after(recent[-1][1])):
                hooks.replanned(plan := new)
                total, schedule, pacer = plan.num_train_steps, plan.schedule, None
                bar.close()
                say(f"At this pace, the time allows {counted(total, 'step')}.")
                advance = bar.enter_context(progress("Training", total, step - len(steps)))
            averaging = plan.average_weights and step > schedule.warmup_steps
            if evaluate and averaging and step % mean_steps == 0:
                mean.update()
            stopping = must_stop(signalled())
            if plan.budget and time.monotonic() > plan.budget.end + plan.budget.grace:
                ending = "the time is up"
            evaluating = evaluate and (ending or due(plan.eval_steps))
            saving = stopping or ending or due(plan.settings.save_checkpoints_steps)

            if not cluster.is_chief:
                recent, note = [], ""
            elif evaluating or saving or due(log_steps):
                check_finite(recent, step, devices)
                scores, values = summarise(run, recent, time.perf_counter() - clock)
                history.add("train", step, scores, values | {"learning_rate": rates[-1]})
                note = f"loss {values['loss']:.3f}, {values['examples_per_second']:,.0f} examples/s"
                if evaluate and evaluating:
                    candidates = [Candidate(step, False, now := train_step.weights())]
                    if mean.count > 1:
                        candidates.append(Candidate(step, True, {**now, **mean.on_host()}))
                    best = better(best, candidates, evaluate, history)
                if saving or _stalled(plan, step, history):
                    average = WeightAverage(mean.count, mean.on_host())
                    state = Checkpoint(step, train_step.state(), average, best, history.points)
                    save_checkpoint(run.folder / CHECKPOINT_FILE, state)
                    send_outputs()
                recent, clock = [], time.perf_counter()
            advance(len(steps), note)
            if stopping:
                cluster.wait_for_chief()
                how = "without --overwrite, and with" if plan.settings.overwrite else "with"
                say(f"Saved step {step:,}. To resume, repeat {how} --output_dir {run.output_dir}")
                break
            if plan.patience and due(plan.eval_steps):
                ending = ending or cluster.broadcast_json(_stalled(plan, step, history))

    if stopping and step < total:
        raise TfbertError("A signal, here or on another worker, stopped the run after a save.")
    if step < total:
        say(f"Stopped at step {step:,} of {total:,}, because {ending}.")
    kept = best or Candidate(step, False, train_step.weights())
    return Outcome(kept, history.points) if cluster.is_chief else None


class _Supply:
    """The steps' batches, which another thread makes ahead."""

    def __init__(self, batches_of: Callable[[range], Steps], steps: range, size: int) -> None:
        blocks = (steps[n : n + size] for n in range(0, len(steps), size))
        self._blocks = prefetch(batches_of, blocks)
        self._ready = deque[Sequence[AnyBatch]]()

    def take(self, most: int) -> Steps:
        """Up to so many, for one call, so all have the same tasks."""
        while len(self._ready) < most:
            self._ready += next(self._blocks)
        tasks = self._ready[0][0].targets.keys()
        alike = takewhile(lambda each: each[0].targets.keys() == tasks, islice(self._ready, most))
        return [self._ready.popleft() for _ in list(alike)]


class _Pacer:
    """Times the steps of the warm-up, in at least so many calls as show a pace."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._clock, self._seconds = plan, time.monotonic(), list[float]()
        self.period = plan.schedule.warmup_steps // TIMED_STEPS

    def after(self, results: StepResults) -> Plan | None:
        """At the end of the warm-up, the plan for the rest."""
        count, now = len(results.loss.numpy()), time.monotonic()  # the values wait for a GPU
        self._seconds += [(now - self._clock) / count] * count
        self._clock, is_last = now, len(self._seconds) == self._plan.schedule.warmup_steps
        return self._plan.at_pace(self._seconds, now) if is_last else None


def _stalled(plan: Plan, step: int, history: History) -> str:
    """Why to stop here, if dev has stalled. A high rate hides gains, so the first half never is."""
    # Training often falls below a fitted head at first, so step 0 is no mark to beat.
    scored = [point for point in history.points if point.split != "train" and point.step]
    if not (scored and plan.patience and plan.eval_steps) or step % plan.eval_steps:
        return ""
    best = max(scored, key=lambda point: point.values["overall"]).step
    is_late = 2 * step >= plan.num_train_steps
    has_stalled = is_late and step - best >= plan.patience * plan.eval_steps
    return f"dev has not improved since step {best:,}" if has_stalled else ""


def _resume(run: Run, train_step: TrainStep, devices: Devices) -> Checkpoint:
    """Where the run stands. Only the chief reads a checkpoint, so workers need share no disk."""
    path, checkpoint = run.folder / CHECKPOINT_FILE, Checkpoint(0, {}, WeightAverage(), None, [])
    if devices.cluster.is_chief and path.exists():
        checkpoint = read_checkpoint(path)
    if step := devices.cluster.broadcast_json(checkpoint.step):
        train_step.restore(checkpoint.state or train_step.state())
        say(message := f"Resuming from step {step:,}.")
        note_status("progress", message)
    return replace(checkpoint, step=step, state={})


def better(
    best: Candidate | None, candidates: Sequence[Candidate], evaluate: Evaluate, log: History
) -> Candidate:
    """Scores one step's candidates on dev, and returns the best so far."""
    scored = []
    for each in candidates:
        result = evaluate(each.weights)
        log.add("dev_averaged" if each.averaged else "dev", each.step, result.scores, result.totals)
        scored.append((replace(each, sort_key=result.sort_key), result))
    new, result = max(scored, key=lambda pair: pair[0].sort_key)
    log.add_pictures(new.step, result.pictures)
    best = new if best is None or new.sort_key > best.sort_key else best
    which = f"Step {new.step:,}{', averaged' if new.averaged else ''}"
    say(f"{which}: {result.summary}{' (best)' if best is new else ''}")
    return best


class RunningMean:
    """Of the trained weights. It stays on their device until it is scored or saved."""

    def __init__(self, trained: Mapping[str, tf.Variable], earlier: WeightAverage) -> None:
        self._trained, self.count = trained, earlier.count
        self._means = {name: tf.Variable(earlier.weights[name]) for name in trained if self.count}
        self._update = tf.function(self._included, [tf.TensorSpec([])], autograph=False)

    def update(self) -> None:
        if not self.count:  # a run that never averages needs no room for it
            self._means = {k: tf.Variable(tf.zeros(v.shape)) for k, v in self._trained.items()}
        self.count += 1
        self._update(float(self.count))

    def on_host(self) -> Weights:
        return {name: mean.numpy() for name, mean in self._means.items()}

    def _included(self, count: tf.Tensor) -> None:
        for name, mean in self._means.items():
            mean.assign_add((self._trained[name] - mean) / count)


# --- The steps since the last point of the train curves


def check_finite(recent: _Calls, last_step: int, devices: Devices) -> None:
    sums = np.concatenate([results.loss for _, results in recent])
    # In float16 an overflowing gradient is routine: the step is skipped, and the scale halved.
    if devices.dtype != "float16":
        sums += np.concatenate([results.gradient_norm for _, results in recent])
    if not np.isfinite(sums).all():
        step = last_step - len(sums) + 1 + np.isfinite(sums).argmin()
        raise diverged(f"the loss or its gradient is NaN or infinite at step {step:,}")


def summarise(run: Run, recent: _Calls, seconds: float) -> tuple[dict[str, Scores], Scores]:
    """Scores on the recent training batches, with dropout on, and its other means."""
    seen, numbers, examples = defaultdict(list), defaultdict[str, list[float]](list), 0
    for steps, (loss, terms, norms, outputs) in recent:
        for tag, values in (terms | {"loss": loss, "gradient_norm": norms}).items():
            numbers[tag] += filter(math.isfinite, values.numpy().tolist())
        for packed in (batch.packed for batches in steps for batch in batches):
            examples += int(np.count_nonzero(packed.example_ids[packed.position_ids == 0] >= 0))
        # Among several workers, the chief has the outputs of the first shards only.
        for shard, by_head in enumerate(outputs):
            for head, values in by_head.items():
                own = (batches[shard].targets[head][1:3] for batches in steps)
                labels, loss_weights = map(np.concatenate, zip(*own, strict=True))
                arrays = labels, loss_weights, values.numpy()
                seen[head].append([each[loss_weights > 0] for each in arrays])
    scores, tasks = {}, {task.name: task for task in run.tasks}
    for head, parts in seen.items():
        labels, loss_weights, found = map(np.concatenate, zip(*parts, strict=True))
        if head in tasks:
            scores[head] = score_records(tasks[head], labels, found)
        else:
            scores[head] = masked_scores([loss_weights[:, None] * np.c_[found, loss_weights > 0]])
    return scores, {
        **{tag: float(np.mean(values)) for tag, values in numbers.items() if values},
        # Where tasks are sampled, a few may miss one.
        **({"overall": overall(run.tasks, scores)} if scores.keys() == tasks.keys() else {}),
        "examples_per_second": float(examples / seconds),
    }


# --- An unfinished run's state, in one file that is whole or absent


def save_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    if not all(np.isfinite(each).all() for each in checkpoint.state.values()):
        raise diverged(f"a weight is NaN or infinite at step {checkpoint.step:,}")
    best, mean = checkpoint.best, checkpoint.mean
    parts = {"state": checkpoint.state, "mean": mean.weights, "best": best.weights if best else {}}
    arrays = {f"{part}/{k}": v for part, weights in parts.items() for k, v in weights.items()}
    notes = {
        "step": checkpoint.step,
        "mean_count": mean.count,
        "best": best and (best.step, best.averaged, best.sort_key),
        "history": checkpoint.history,
        "crc32": _crc32(arrays),
    }
    with whole_file(path) as partial:
        partial.write_bytes(save(arrays, {"progress": json.dumps(notes)}))


def read_checkpoint(path: Path) -> Checkpoint:
    parts: dict[str, Arrays] = defaultdict(dict)
    damaged = TfbertError(f"{path} is damaged. Add --overwrite to start the run again.")
    try:
        with safe_open(path, "numpy") as file:
            notes = json.loads(file.metadata()["progress"])
            arrays = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118  (no dict)
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise damaged from error
    if notes.get("crc32") not in (None, _crc32(arrays)):
        raise damaged
    for key, array in arrays.items():
        part, name = key.split("/", 1)
        parts[part][name] = array
    best = None
    if notes["best"]:
        step, averaged, score = notes["best"]
        best = Candidate(step, averaged, parts["best"], tuple(score))
    history = [Point(*point) for point in notes["history"]]
    mean = WeightAverage(notes["mean_count"], parts["mean"])
    return Checkpoint(notes["step"], parts["state"], mean, best, history)


def _crc32(arrays: Weights) -> int:
    value = 0
    for name in sorted(arrays):
        value = zlib.crc32(np.ascontiguousarray(arrays[name]).data, value)
    return value
