"""tfbert's own jobs, from their files, with a clock on each call of a compiled function."""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

from trial import BATCH, OUTPUTS, Timing, Trial, run, timed

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

import tfbert


def train(trial: Trial, folder: Path) -> Timing:
    job = tfbert.pretrain if trial.work == "mlm" else tfbert.finetune
    kind = tfbert.PretrainSettings if trial.work == "mlm" else tfbert.FinetuneSettings
    settings = kind(
        model=trial.model,
        records=trial.folder / trial.work,
        output_dir=folder,
        train_batch_size=BATCH,
        num_train_steps=trial.steps,
        precision=trial.precision,
    )
    import tensorflow as tf

    from tfbert.training.trainer import Trainer

    ends: dict[float, object] = {}
    real_step = Trainer.step

    def step(trainer: Trainer, batches: list[Any], rate: float) -> object:
        result = real_step(trainer, batches, rate)
        float(result.gradient_norm)
        ends[time.perf_counter()] = tuple(each.shape for each in tf.nest.flatten(batches))
        return result

    with patch.object(Trainer, "step", step):
        job(settings)
    # From one step's end to the next is all that the loop does. A new shape has to be compiled.
    times, shapes = list(ends), list(ends.values())
    seconds = [times[n] - times[n - 1] for n, shape in enumerate(shapes) if shape in shapes[:n]]
    tasks = len(OUTPUTS) if trial.work == "multitask" else 1
    return len(seconds) * tasks * BATCH, sum(seconds)


def predict(trial: Trial, folder: Path) -> Timing:
    job = tfbert.predict
    settings = tfbert.PredictSettings(
        run=trial.folder / f"run-{trial.size}",
        data=trial.texts_file,
        output_file=folder / "out.csv",
        eval_batch_size=BATCH,
        overwrite=True,
    )
    from tfbert.runs import inference

    # The second call finds the tokenizer and the model as the first one compiled them.
    with (
        patch.object(inference, "Predictor", _once(inference.Predictor)),
        patch.object(inference, "Featurizer", _once(inference.Featurizer)),
    ):
        job(settings)
        return trial.steps * BATCH, timed(lambda: job(settings))


def _once(make: Callable[..., object]) -> Callable[..., object]:
    made: list[object] = []

    def first(*arguments: object) -> object:
        if not made:
            made.append(make(*arguments))
        return made[0]

    return first


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        run(lambda trial: (predict if trial.work == "predict" else train)(trial, Path(scratch)))
