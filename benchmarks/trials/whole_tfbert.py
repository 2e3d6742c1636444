"""Runs a command of some checkout of tfbert, and writes when its steps ended to steps.json.

    python whole_tfbert.py CHECKOUT finetune FLAGS

With FREE_MODEL set, the model's logits are its head's bias, so a step is all overhead. The checkout
may be release 2, whose modules have other names. See ../command.py.
"""

import json
import os
import sys
import time
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path


def note_step_ends(console):
    """Wraps the progress bar of training, which hears of every step."""
    real_progress = console.progress

    @contextmanager
    def training_progress(*arguments, **keywords):
        if os.environ.get("FREE_MODEL"):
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

    model_class = _find_model_class()
    real_call = model_class.__call__

    def call(model, packed, examples, **options):
        is_scoring = options.get("seed") is None
        if is_scoring:
            return real_call(model, packed, examples=examples, **options)
        bias = model.heads[0].weights[-1]
        return {task: tf.zeros([*rows.shape, 1]) + bias for task, rows in examples.items()}

    model_class.__call__ = call


def _find_model_class():
    for name, module in list(sys.modules.items()):
        if name.startswith("tfbert.") and hasattr(module, "MultitaskModel"):
            return module.MultitaskModel
    raise LookupError("No module of tfbert that is imported has MultitaskModel.")


def main():
    checkout, *arguments = sys.argv[1:]
    sys.path[0] = checkout
    cli = import_module("tfbert.cli")
    is_release_2 = Path(checkout, "tfbert/console.py").exists()
    note_step_ends(import_module("tfbert.console" if is_release_2 else "tfbert.io.console"))
    return cli.main(arguments)


if __name__ == "__main__":
    sys.exit(main())
