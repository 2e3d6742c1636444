"""Runs a training command whose model costs nothing, and writes its steps' ends to steps.json.

    python free_model.py finetune FLAGS

The model's logits are its head's bias, so a step is all overhead. See ../command.py.
"""

import json
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from tfbert import cli
from tfbert.io import console


def note_step_ends():
    """Wraps the progress bar of training, which hears of every step."""
    real_progress = console.progress

    @contextmanager
    def training_progress(*arguments, **keywords):
        make_model_free()
        step_ends = []
        with real_progress("Training", *arguments, **keywords) as real_advance:

            def advance(count, note):
                step_ends.extend([time.time()] * count)
                real_advance(count, note)

            yield advance
        Path("steps.json").write_text(json.dumps(step_ends))

    def progress(title, *arguments, **keywords):
        if title == "Training":
            return training_progress(*arguments, **keywords)
        return real_progress(title, *arguments, **keywords)

    console.progress = progress


def make_model_free():
    """Makes the model skip its encoder in training. It is still scored as it is."""
    import tensorflow as tf

    from tfbert.models.multitask_model import ForwardPass, MultitaskModel

    real_run_packed = MultitaskModel.run_packed

    def run_packed(model, packed, examples, seed=None, perturbation=None):
        is_scoring = seed is None
        if is_scoring:
            return real_run_packed(model, packed, examples, seed, perturbation)
        bias = model.heads[0].weights[-1]
        logits = {task: tf.zeros([*rows.shape, 1]) + bias for task, rows in examples.items()}
        return ForwardPass(logits, {})

    MultitaskModel.run_packed = run_packed


if __name__ == "__main__":
    note_step_ends()
    sys.exit(cli.main())
