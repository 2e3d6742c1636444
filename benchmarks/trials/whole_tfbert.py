"""A command of some checkout of tfbert, which notes when its steps have ended.

With FREE_MODEL set, the model's logits are its head's bias, so a step is all overhead.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

sys.path[0] = sys.argv[1]

main = import_module("tfbert.cli").main
console = sys.modules.get("tfbert.io.console") or import_module("tfbert.console")  # in release 2

_real = console.progress


def _free_step() -> None:
    import tensorflow as tf

    def call(model: Any, packed: Any, examples: dict[str, Any], **options: Any) -> dict[str, Any]:
        if options.get("seed") is None:  # it is being scored
            return real(model, packed, examples=examples, **options)
        bias = model.heads[0].weights[-1]
        return {task: tf.zeros([*rows.shape, 1]) + bias for task, rows in examples.items()}

    modules = (each for name, each in sys.modules.items() if name.startswith("tfbert."))
    kind = next(each.MultitaskModel for each in modules if hasattr(each, "MultitaskModel"))
    real, kind.__call__ = kind.__call__, call


@contextmanager
def progress(title: str, *arguments: int) -> Iterator[Callable[[int, str], None]]:
    ends = []

    def advance(count: int, note: str) -> None:
        ends.extend([time.time()] * count)
        real_advance(count, note)

    if title == "Training" and os.environ.get("FREE_MODEL"):
        _free_step()
    with _real(title, *arguments) as real_advance:
        yield advance
    if title == "Training":
        Path("steps.json").write_text(json.dumps(ends))


if __name__ == "__main__":
    console.progress = progress
    sys.exit(main(sys.argv[2:]))
