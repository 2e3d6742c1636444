"""tfbert's contender in ../speed.py: the real jobs, from their files, with a clock on the steps."""

import os
import sys
import time
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

from trial import BATCH_SIZE, end_turn, run_contender, take_turns

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

import tfbert
from tfbert.cli.process import import_job, prepare_process

_RUN_STEPS = 3000  # a run of a usual length, which the last round breaks off


class StepClock:
    """Times a run's steps, and ends the turn whenever it has a round of them.

    A call is timed from the end of the one before it, which covers all that the loop does. A call
    with a new shape of batch counts as compilation.
    """

    def __init__(self, steps_per_round):
        self._steps_per_round = steps_per_round
        self._work_began = None
        self._last_call_ended = None
        self._compiled_shapes = set()
        self._compiling_seconds = 0.0
        self._compiling_steps = 0
        self._timed_seconds = 0.0
        self._timed_steps = 0

    def begin_call(self):
        """Starts the clock, at the first call."""
        if self._work_began is None:
            self._work_began = time.time()
            self._last_call_ended = time.perf_counter()

    def end_call(self, steps):
        """Counts a call that took these steps, each of which is a list of batches."""
        import tensorflow as tf

        elapsed = time.perf_counter() - self._last_call_ended
        shapes = {tuple(array.shape for array in tf.nest.flatten(batches)) for batches in steps}
        if shapes <= self._compiled_shapes:
            self._timed_seconds += elapsed
            self._timed_steps += len(steps)
        else:
            self._compiled_shapes |= shapes
            self._compiling_seconds += elapsed
            self._compiling_steps += len(steps)
        if self._timed_steps >= self._steps_per_round:
            self._end_round()
        self._last_call_ended = time.perf_counter()

    def _end_round(self):
        seconds_per_step = self._timed_seconds / self._timed_steps
        compile_seconds = self._compiling_seconds - self._compiling_steps * seconds_per_step
        end_turn(seconds_per_step * self._steps_per_round, self._work_began, compile_seconds)
        self._timed_seconds = 0.0
        self._timed_steps = 0


def time_training(trial):
    """Starts a long run, whose steps take turns with the other contenders."""
    prepare_process()  # as the command does
    settings = {
        "model": trial.model,
        "records": trial.folder / trial.work,
        "output_dir": trial.folder / f"run-{os.getpid()}",  # another checkout may be a peer
        "train_batch_size": BATCH_SIZE,
        "num_train_steps": _RUN_STEPS,
        "overwrite": True,
        "precision": trial.precision,
    }
    if trial.work == "mlm":
        job = import_job("pretrain")
    else:
        job = import_job("finetune")
        # The peers train with dropout too. The baselines would be fitted beside the timed steps.
        settings |= {"recipe": "google", "baselines": False}

    # Imported after the job, which sets TensorFlow up.
    from tfbert.training.step import TrainStep

    clock = StepClock(trial.steps)
    take_steps = TrainStep.__call__

    def take_timed_steps(train_step, steps, learning_rates):
        clock.begin_call()
        results = take_steps(train_step, steps, learning_rates)
        results.gradient_norm.numpy()  # reading a value waits for a GPU
        clock.end_call(steps)
        return results

    with patch.object(TrainStep, "__call__", take_timed_steps):
        job(**settings)


def time_prediction(trial):
    """Runs `predict` from file to file in each round."""

    def predict():
        tfbert.predict(
            run=trial.folder / f"run-{trial.size}",
            data=trial.texts_file,
            output_file=trial.folder / "out.csv",
            eval_batch_size=BATCH_SIZE,
            overwrite=True,
        )

    # Later calls find the tokenizer and the engine as the first one built and compiled them.
    module = import_module("tfbert.jobs.predict")
    with patch.multiple(
        module,
        choose_engine=_reuse_first_result(module.choose_engine),
        build_pipeline=_reuse_first_result(module.build_pipeline),
    ):
        take_turns(predict)


def _reuse_first_result(function):
    results = []

    def call(*arguments, **keywords):
        if not results:
            results.append(function(*arguments, **keywords))
        return results[0]

    return call


if __name__ == "__main__":
    run_contender(time_training, time_prediction)
