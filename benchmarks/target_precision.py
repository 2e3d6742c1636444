"""Measures whether a target precision holds on rows of Banking77 that no choice has seen.

    python benchmarks/target_precision.py --data banking77/train.csv

Each seed sets rows aside, trains `tiny` on the others, and exports it in int8 with an early exit
and a target precision. The export then predicts the rows that were set aside, as it would in use.
"""

import argparse
import json
import statistics
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pandas as pd
from common import call_in_new_process
from tables import format_header, format_row

import tfbert

_FIRST_SEED = 10  # the early exit's rule was chosen on lower ones
_UNSEEN_ROWS = 2000
_DEV_SHARE = 0.15  # of the other rows


class Outcome(NamedTuple):
    """How one export does on the rows that were set aside."""

    threshold: float
    precision: float
    coverage: float
    accuracy: float  # if it never abstained


def measure_split(data, target, seed):
    """Returns the Outcome of one split, or the error's message if the export is refused."""
    table = pd.read_csv(data)
    unseen = table.sample(_UNSEEN_ROWS, random_state=seed)
    with TemporaryDirectory() as folder:
        run = tfbert.finetune(
            model="tiny",
            data=table.drop(unseen.index),
            text="text",
            label="category",
            dev_share=_DEV_SHARE,
            test_share=0,
            random_seed=seed,
            output_dir=Path(folder, "run"),
        )
        try:
            export = tfbert.export(
                run=run,
                format="onnx",
                quantize="int8",
                early_exit=True,
                target_precision=target,
                output_dir=Path(folder, "export"),
            )
        except tfbert.TfbertError as error:
            return str(error)
        [task] = json.loads((export / "export.json").read_text())["tasks"]
        predicted = tfbert.load_run(export).predict(unseen, top_k=1)

    is_correct = predicted["top_1"] == unseen["category"]
    is_covered = ~predicted["abstained"]
    return Outcome(
        threshold=task["min_confidence"],
        precision=is_correct[is_covered].mean(),
        coverage=is_covered.mean(),
        accuracy=is_correct.mean(),
    )


def main():
    """Prints a line for each split, and how often the target held."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="Banking77's train.csv")
    parser.add_argument("--target", type=float, default=0.97)
    parser.add_argument("--seeds", type=int, default=10)
    flags = parser.parse_args()

    print(format_header("Seed", "Threshold", "Precision", "Coverage", "Accuracy on all rows"))
    outcomes = []
    for seed in range(_FIRST_SEED, _FIRST_SEED + flags.seeds):
        outcome = call_in_new_process(measure_split, flags.data, flags.target, seed)
        if isinstance(outcome, str):
            print(format_row(str(seed), outcome, "", "", ""), flush=True)
            continue
        outcomes.append(outcome)
        scores = [f"{outcome.precision:.4f}", f"{outcome.coverage:.3f}", f"{outcome.accuracy:.3f}"]
        print(format_row(str(seed), f"{outcome.threshold:g}", *scores), flush=True)

    held = sum(outcome.precision >= flags.target for outcome in outcomes)
    print(f"\nThe target of {flags.target:g} held in {held} of {flags.seeds} splits.")
    if outcomes:
        coverage = statistics.mean(outcome.coverage for outcome in outcomes)
        print(f"The mean coverage is {coverage:.3f}.")


if __name__ == "__main__":
    main()
