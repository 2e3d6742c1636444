"""The training loop: it takes the steps, scores dev, keeps the best weights and checkpoints."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from tfbert.io.console import progress, say
from tfbert.io.status import write_status
from tfbert.models.run.description import Run, save_run
from tfbert.models.run.files import CHECKPOINT_FILE, TENSORBOARD_FOLDER
from tfbert.models.tensorflow_backend import if_out_of_memory
from tfbert.reports.tensorboard.curves import History
from tfbert.runtime.errors import TfbertError, counted
from tfbert.training.batches.batch import Steps
from tfbert.training.batches.queue import BatchQueue
from tfbert.training.checkpoint import Checkpoint, read_checkpoint
from tfbert.training.checkpoint_writer import CheckpointWriter
from tfbert.training.cluster import StopCheck
from tfbert.training.devices import Devices
from tfbert.training.evaluation import Evaluate
from tfbert.training.model_selection import Candidate, explain_stall, select_best
from tfbert.training.outcome import Outcome, announce_training, keep_first_weights
from tfbert.training.pacing import WarmupTimer
from tfbert.training.plan import Plan, PlanT
from tfbert.training.setup import TrainingSetup
from tfbert.training.signals import hold_signals
from tfbert.training.step import TrainStep
from tfbert.training.train_curves import RecentSteps
from tfbert.training.weight_average import WeightAverager

_TRAIN_POINTS = 60  # on each train curve
_MAX_STEPS_PER_POINT = 200
_WEIGHTS_IN_AVERAGE = 100


@if_out_of_memory(
    "Training",
    "Raise --gradient_accumulation_steps, which keeps the update as it is. Or start another run "
    "with a lower --train_batch_size, a smaller --model, or records of a lower --max_seq_length.",
)
def train_loop(
    setup: TrainingSetup[PlanT],
    run: Run,
    devices: Devices,
    *,
    make_batches: Callable[[range], Steps],
    evaluate: Evaluate | None,
    after_first_step: Callable[[], object],
) -> Outcome[PlanT] | None:
    """Trains to the end of the schedule, from any checkpoint. Only the chief gets an outcome."""
    if not setup.plan.num_train_steps:
        return keep_first_weights(setup, run, evaluate)
    announce_training(setup, run, devices.description)
    is_chief = setup.cluster.is_chief

    loop = _Loop(setup, run, devices, make_batches, evaluate if is_chief else None)
    with hold_signals() as has_signal, loop.progress_bar, loop.checkpoint_writer:
        loop.show_progress()
        while not loop.is_over:
            is_first_call = loop.step == loop.first_step
            loop.take_steps()
            if is_first_call and is_chief:
                after_first_step()
            loop.fit_plan_to_budget()
            loop.update_average()
            loop.check_signals_and_clock(has_signal())
            if is_chief:
                loop.record_progress()
            loop.check_for_end()
    return loop.finish()


class _Loop:
    """The loop's state, with a method for each thing that `train_loop` does in one round."""

    def __init__(
        self,
        setup: TrainingSetup[Any],
        run: Run,
        devices: Devices,
        make_batches: Callable[[range], Steps],
        evaluate: Evaluate | None,
    ) -> None:
        self._setup = setup
        self._run = run
        self._devices = devices
        self._cluster = setup.cluster
        self._evaluate = evaluate
        self._train_step = TrainStep(setup.model, setup.plan, devices, setup.build_objective())

        checkpoint = self._resume()
        self.first_step = checkpoint.step
        self.step = checkpoint.step
        self._best = checkpoint.best
        self._average = WeightAverager(self._train_step.trained, checkpoint.average)
        events_folder = run.folder / TENSORBOARD_FOLDER if self._cluster.is_chief else None
        self._history = History(events_folder, checkpoint.history)
        if evaluate and self._plan.evaluates_first_weights and self.step == 0:
            first = Candidate(step=0, averaged=False, weights=setup.model.weights)
            self._best = select_best(None, [first], evaluate, self._history)

        self._stop_check = StopCheck(self._cluster)
        self._is_interrupted = False
        self._reason_to_end = self._cluster.broadcast_json(self._explain_stall())
        self._timer = WarmupTimer.start_if_needed(self._plan, self.step)
        steps_per_call = self._plan.count_steps_per_call(devices.has_gpu)
        self._max_steps_per_call = self._cluster.broadcast_json(steps_per_call)
        remaining_steps = range(self.step, self._plan.max_steps)
        self._batches = BatchQueue(make_batches, remaining_steps, self._plan.steps_made_together)
        self._recent = RecentSteps(setup.model.tasks, devices.dtype)

        self.checkpoint_writer = CheckpointWriter(run.folder / CHECKPOINT_FILE)
        self.progress_bar = ExitStack()
        self._progress_note = "compiling"

    @property
    def is_over(self) -> bool:
        is_complete = self.step >= self._plan.num_train_steps
        return is_complete or self._is_interrupted or bool(self._reason_to_end)

    def show_progress(self) -> None:
        """Starts a progress bar for the plan's count of steps, in place of any earlier one."""
        self.progress_bar.close()
        bar = progress("Training", self._plan.num_train_steps, self.step)
        self._advance = self.progress_bar.enter_context(bar)
        self._advance(0, self._progress_note)

    def take_steps(self) -> None:
        """Takes as many steps in one call as it can, before anything else is due."""
        batches = self._batches.take(self._count_steps_until_due())
        schedule = self._plan.schedule
        learning_rates = [schedule.rate(self.step + offset) for offset in range(len(batches))]
        results = self._train_step(batches, learning_rates)
        self.step += len(batches)

        if self._timer:
            self._timer.add(results)
        if self._cluster.is_chief:
            self._recent.add(batches, results, learning_rates[-1])
        else:
            self._progress_note = ""
        self._advance(len(batches), self._progress_note)

    def fit_plan_to_budget(self) -> None:
        """At the end of a timed warm-up, sets the count of steps that fills the time budget."""
        if not (self._timer and self._timer.is_done):
            return
        self._setup = replace(self._setup, plan=self._timer.replan())
        self._timer = None
        self._run = replace(self._run, settings=self._setup.collect_settings())
        save_run(self._run)  # so that a resumed run has the same length
        self.progress_bar.close()
        say(f"At this pace, the time allows {counted(self._plan.num_train_steps, 'step')}.")
        self.show_progress()

    def update_average(self) -> None:
        """Adds the weights to their running average, at even intervals after the warm-up."""
        is_past_warmup = self.step > self._plan.schedule.warmup_steps
        is_averaging = self._evaluate and self._plan.average_weights and is_past_warmup
        if is_averaging and self.step % self._steps_between_averages == 0:
            self._average.update()

    def check_signals_and_clock(self, has_signal: bool) -> None:
        """Notes whether any worker has got a signal, and whether the time budget is spent."""
        self._is_interrupted = self._stop_check(has_signal)
        budget = self._plan.budget
        if budget and time.monotonic() > budget.end + budget.grace:
            self._reason_to_end = "the time is up"

    def record_progress(self) -> None:
        """Writes a point of the train curves, scores dev and saves a checkpoint, as each is due."""
        self.checkpoint_writer.raise_any_error()
        plan = self._plan
        is_ending = bool(self._reason_to_end)
        scores_dev = self._evaluate is not None and (is_ending or self._is_due(plan.eval_steps))
        is_checkpoint_due = self._is_due(plan.settings.save_checkpoints_steps)
        saves = is_ending or self._is_interrupted or is_checkpoint_due
        if not (scores_dev or saves or self._is_due(self._steps_between_points)):
            return

        scores, values = self._recent.summarise(self.step)
        self._history.add("train", self.step, scores, values)
        speed = f"{values['examples_per_second']:,.0f} examples/s"
        self._progress_note = f"loss {values['loss']:.3f}, {speed}"
        self._advance(0, self._progress_note)
        if scores_dev:
            self._score_dev()
        if saves or self._explain_stall():
            self._save_checkpoint()
        self._recent.clear()

    def check_for_end(self) -> None:
        """Waits for the chief's checkpoint after a signal, or else asks if dev has stalled."""
        if self._is_interrupted:
            self._cluster.wait_for_chief()
            how = "without --overwrite, and with" if self._plan.settings.overwrite else "with"
            folder = self._run.output_dir
            say(f"Saved step {self.step:,}. To resume, repeat {how} --output_dir {folder}")
            return
        may_stall = self._plan.patience and self._is_due(self._plan.eval_steps)
        if may_stall and not self._reason_to_end:
            self._reason_to_end = self._cluster.broadcast_json(self._explain_stall())

    def finish(self) -> Outcome | None:
        """Returns the chief's outcome. A run that a signal has cut short raises an error."""
        total = self._plan.num_train_steps
        if self.step < total and self._is_interrupted:
            raise TfbertError("A signal, here or on another worker, stopped the run after a save.")
        if self.step < total:
            say(f"Stopped at step {self.step:,} of {total:,}, because {self._reason_to_end}.")
        kept = self._best or Candidate(
            self.step, averaged=False, weights=self._train_step.read_weights()
        )
        if not self._cluster.is_chief:
            return None
        return Outcome(
            kept=kept,
            history=self._history.points,
            plan=self._setup.plan,
            run=self._run,
            devices=self._devices.description,
        )

    @property
    def _plan(self) -> Plan:
        return self._setup.plan

    @property
    def _steps_between_points(self) -> int:
        return min(_MAX_STEPS_PER_POINT, math.ceil(self._plan.num_train_steps / _TRAIN_POINTS))

    @property
    def _steps_between_averages(self) -> int:
        return math.ceil(self._plan.num_train_steps / _WEIGHTS_IN_AVERAGE)

    def _is_due(self, period: int) -> bool:
        """Everything is due after the last step. A period of 0 means only then."""
        if self.step == self._plan.num_train_steps:
            return True
        return period > 0 and self.step % period == 0

    def _count_steps_until_due(self) -> int:
        if self.step == self.first_step:  # this one compiles, and other work starts after it
            return 1
        plan = self._plan
        periods = [
            plan.num_train_steps,
            plan.eval_steps,
            plan.settings.save_checkpoints_steps,
            self._steps_between_points,
        ]
        if plan.average_weights:
            periods.append(self._steps_between_averages)
        if self._timer:
            periods += self._timer.periods
        steps_until_due = min(period - self.step % period for period in periods if period)
        return min(steps_until_due, self._max_steps_per_call)

    def _score_dev(self) -> None:
        assert self._evaluate is not None
        weights = self._train_step.read_weights()
        candidates = [Candidate(self.step, averaged=False, weights=weights)]
        if self._average.count > 1:
            averaged_weights = {**weights, **self._average.copy_to_host().weights}
            candidates.append(Candidate(self.step, averaged=True, weights=averaged_weights))
        self._best = select_best(self._best, candidates, self._evaluate, self._history)

    def _explain_stall(self) -> str:
        return explain_stall(self._plan, self.step, self._history.points)

    def _save_checkpoint(self) -> None:
        self.checkpoint_writer.wait()  # so that the host never holds two copies of the state
        checkpoint = Checkpoint(
            step=self.step,
            state=self._train_step.read_state(),
            average=self._average.copy_to_host(),
            best=self._best,
            history=list(self._history.points),
        )
        # A CPU has no idle cores to write with, and needs the memory for its next steps.
        if self._devices.has_gpu and not self.is_over:
            self.checkpoint_writer.write_in_background(checkpoint)
        else:
            self.checkpoint_writer.write(checkpoint)

    def _resume(self) -> Checkpoint:
        """Restores any checkpoint. Only the chief reads it, so the workers need share no disk."""
        path = self._run.folder / CHECKPOINT_FILE
        checkpoint = Checkpoint()
        if self._cluster.is_chief and path.exists():
            checkpoint = read_checkpoint(path)
        step = self._cluster.broadcast_json(checkpoint.step)
        if step:
            # Every worker takes part in restoring, and gets the chief's state.
            self._train_step.restore(checkpoint.state or self._train_step.read_state())
            message = f"Resuming from step {step:,}."
            say(message)
            write_status("progress", message)
        return replace(checkpoint, step=step, state={})
