"""Measures how much a split by row inflates accuracy, for runs and for their baselines.

    python benchmarks/leak.py RUN [RUN ...]

The runs share one record set, of one task with classes. The inflation is a system's accuracy on all
of dev and test, less that on the rows with no duplicate in train. So both come from one model.
"""

import argparse
from pathlib import Path

import common  # noqa: F401  (it finds the package)
import numpy as np
import pandas as pd

import tfbert
from tfbert.kinds.confidence_intervals import RESAMPLES, Estimate
from tfbert.models.run.description import read_run
from tfbert.reports.baselines import BaselineData, predict_learned_baselines
from tfbert.runtime.tokenizer import build_tokenizer


def predict_baselines(run, train, held_out):
    """Returns the classes that each baseline predicts for the held-out rows."""
    [task] = run.tasks
    labels = train["label"].map(task.classes.index).to_numpy()
    data = BaselineData(
        train_texts=[list(train["text"])],
        train_labels=labels,
        held_out_texts=[list(held_out["text"])],
        dev_labels=labels[:0],
    )
    tokenizer = build_tokenizer(run.vocabulary, task.clean)
    predictions = {}
    for name, class_indices in predict_learned_baselines(task, tokenizer, data).items():
        predictions[name] = np.take(task.classes, class_indices)
    # Repeated texts may simply be easier, which this one would show.
    predictions["Majority class"] = np.full(len(held_out), train["label"].mode()[0])
    return predictions


def draw_resamples(groups):
    """Returns how often the bootstrap draws each row, as [resamples, rows].

    The duplicates of a text are drawn together.
    """
    group_of_row, distinct = pd.factorize(groups)
    probabilities = np.full(len(distinct), 1 / len(distinct))
    draws = np.random.default_rng(0).multinomial(len(distinct), probabilities, RESAMPLES)
    return draws[:, group_of_row]


def estimate_accuracy(is_correct, draws):
    """Returns the accuracy, with its value in each resample."""
    return Estimate(is_correct.mean(), draws @ is_correct / draws.sum(axis=1))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("runs", nargs="+", type=Path)
    runs = [read_run(folder) for folder in parser.parse_args().runs]
    if len({run.fingerprints["records"] for run in runs}) > 1:
        parser.error("the runs have different records")
    if len(runs[0].tasks) != 1:
        parser.error("the runs must have one task")

    task_folder = Path(runs[0].settings["records"], runs[0].tasks[0].name)
    train = pd.read_parquet(task_folder / "train.parquet")
    held_out = pd.concat(
        pd.read_parquet(task_folder / f"{name}.parquet") for name in ("dev", "test")
    )
    is_unseen = ~held_out["group"].isin(train["group"]).to_numpy()
    print(f"{is_unseen.sum():,} of {len(held_out):,} rows have no duplicate in train.")

    predictions = predict_baselines(runs[0], train, held_out)
    for run in runs:
        predictions[run.folder] = tfbert.load_run(run.folder).predict(held_out["text"])[
            "prediction"
        ]

    draws = draw_resamples(held_out["group"])
    for name, classes in predictions.items():
        is_correct = np.asarray(classes).astype(str) == held_out["label"].to_numpy()
        on_all = estimate_accuracy(is_correct, draws)
        on_unseen = estimate_accuracy(is_correct[is_unseen], draws[:, is_unseen])
        print(
            f"{name}: all {on_all.value:.3f}, unseen {on_unseen.value:.3f}, "
            f"inflation {on_all - on_unseen}"
        )


if __name__ == "__main__":
    main()
