"""Measures what a vocabulary of 250,000 words costs in fine-tuning, beside one of 30,000.

    python benchmarks/vocabulary_pruning.py

Both models have the same layers. Each run is a whole command on the bundled sample, in a process of
its own.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from common import ROOT, wait_for_peak_megabytes

_ENGLISH = "sentence-transformers/all-MiniLM-L12-v2"
_MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_FLAGS = ["--dataset=sample", "--eval_steps=0", "--head_fit_rows=0", "--baselines=false"]
# No flag turns pruning off, so the command runs after one of its constants is changed.
_PROGRAM = """
import sys
from unittest.mock import patch

sys.path.insert(0, {root!r})
import tfbert.jobs
from tfbert.cli import main

if not {prunes}:
    patch("tfbert.models.vocabulary_pruning.MIN_UNUSED_ROWS", sys.maxsize).start()
sys.exit(main())
"""


class Cost(NamedTuple):
    """What a run took."""

    step_seconds: float  # without compiling
    peak_gigabytes: float


def measure(model, steps, *, prunes=True):
    """Fine-tunes the model, and returns the Cost."""
    program = _PROGRAM.format(root=str(ROOT), prunes=prunes)
    flags = [f"--model={model}", f"--num_train_steps={steps}", "--output_dir=run", *_FLAGS]
    command = [sys.executable, "-c", program, "finetune", *flags]
    with TemporaryDirectory() as folder:
        process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
        peak_megabytes = wait_for_peak_megabytes(process)
        details = json.loads(Path(folder, "run/details.json").read_text())
    return Cost(details["training_seconds"], peak_megabytes / 1000)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=16)
    steps = parser.parse_args().steps

    english = measure(_ENGLISH, steps)
    costs = {
        "30,000 words": english,
        "250,000 words": measure(_MULTILINGUAL, steps),
        "250,000 words, all trained": measure(_MULTILINGUAL, steps, prunes=False),
    }
    for name, cost in costs.items():
        time_ratio = cost.step_seconds / english.step_seconds
        memory_ratio = cost.peak_gigabytes / english.peak_gigabytes
        print(
            f"{name}: steps {cost.step_seconds:.0f} s ({time_ratio:.2f} times), "
            f"memory {cost.peak_gigabytes:.1f} GB ({memory_ratio:.2f} times)"
        )


if __name__ == "__main__":
    main()
