"""tfbert's own jobs, from their files, with a clock on each call of a compiled function."""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

from trial import BATCH, Trial, end_turn, run, take_turns

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

import tfbert

_STEPS = 3000  # a run of a usual length, which the last round breaks off


def train(trial: Trial) -> None:
    job = tfbert.pretrain if trial.work == "mlm" else tfbert.finetune
    kind = tfbert.PretrainSettings if trial.work == "mlm" else tfbert.FinetuneSettings
    # The peers train with dropout too. The baselines would be fitted beside the timed steps.
    more = {} if trial.work == "mlm" else {"recipe": "google", "baselines": False}
    settings = kind(
        model=trial.model,
        records=trial.folder / trial.work,
        output_dir=trial.folder / f"run-{os.getpid()}",  # another checkout may be a peer
        train_batch_size=BATCH,
        num_train_steps=_STEPS,
        overwrite=True,
        precision=trial.precision,
        **more,
    )
    import tensorflow as tf

    from tfbert.training.step import TrainStep

    real_step, shapes, seconds = TrainStep.__call__, set(), []
    began = last = compiling = untimed = 0.0

    def step(trainer: TrainStep, steps: list[Any], rates: list[float]) -> object:
        nonlocal began, last, compiling, untimed
        began, last = began or time.time(), last or time.perf_counter()
        result = real_step(trainer, steps, rates)
        result.gradient_norm.numpy()
        # From one call's end to the next is all that the loop does.
        elapsed = time.perf_counter() - last
        found = {tuple(each.shape for each in tf.nest.flatten(batches)) for batches in steps}
        if found <= shapes:
            seconds.extend([elapsed / len(steps)] * len(steps))
        else:
            shapes.update(found)
            compiling, untimed = compiling + elapsed, untimed + len(steps)
        if len(seconds) >= trial.steps:
            each = sum(seconds) / len(seconds)
            end_turn(each * trial.steps, began, compiling - untimed * each)
            seconds.clear()
        last = time.perf_counter()
        return result

    with patch.object(TrainStep, "__call__", step):
        job(settings)


def predict(trial: Trial) -> None:
    job = tfbert.predict
    settings = tfbert.PredictSettings(
        run=trial.folder / f"run-{trial.size}",
        data=trial.texts_file,
        output_file=trial.folder / "out.csv",
        eval_batch_size=BATCH,
        overwrite=True,
    )
    from tfbert.models.model import Model

    # Later calls find the tokenizer and the model as the first one built and compiled them.
    with patch.multiple(Model, forward=_once(Model.forward), pipeline=_once(Model.pipeline)):
        take_turns(lambda: job(settings))


def _once(make: Callable[..., object]) -> Callable[..., object]:
    made: list[object] = []

    def first(*arguments: object) -> object:
        if not made:
            made.append(make(*arguments))
        return made[0]

    return first


if __name__ == "__main__":
    run(train, predict)
