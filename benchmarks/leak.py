"""Measures how much a split by row inflates accuracy, for runs and for their baseline.

    python benchmarks/leak.py RUN [RUN ...]

The runs share one record set, of one task with classes. The inflation is a system's accuracy on all
of dev and test, less that on the rows with no copy in train. So both figures come from one model.
"""

import argparse
import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"

import tfbert
from tfbert.kinds import kind_of
from tfbert.kinds.confidence_intervals import RESAMPLES, Estimate
from tfbert.models.run.description import read_run
from tfbert.runtime.tokenizer import build_tokenizer


def compared(right: np.ndarray, unseen: np.ndarray, groups: pd.Series) -> str:
    """The bootstrap draws the copies of a text together."""
    texts, distinct = pd.factorize(groups)
    chances = np.full(len(distinct), 1 / len(distinct))
    draws = np.random.default_rng(0).multinomial(len(distinct), chances, RESAMPLES)[:, texts]
    on_all, on_unseen = (
        Estimate(right[rows].mean(), draws[:, rows] @ right[rows] / draws[:, rows].sum(axis=1))
        for rows in (slice(None), unseen)
    )
    return f"all {on_all.value:.3f}, unseen {on_unseen.value:.3f}, inflation {on_all - on_unseen}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("runs", nargs="+", type=Path)
    runs = list(map(read_run, parser.parse_args().runs))
    if len({run.fingerprints["records"] for run in runs}) > 1:
        parser.error("the runs have different records")
    task = runs[0].task(None)
    train, dev, test = (
        pd.read_parquet(Path(runs[0].settings["records"], task.name, f"{split}.parquet"))
        for split in ("train", "dev", "test")
    )
    rows = pd.concat([dev, test])
    unseen = ~rows["group"].isin(train["group"]).to_numpy()
    print(f"{unseen.sum():,} of {len(rows):,} rows have no copy in train.")

    learned, asked = ([list(part["text"])] for part in (train, rows))
    labels = train["label"].map(task.classes.index).to_numpy()
    tokenizer = build_tokenizer(runs[0].vocabulary, task.clean)
    found = kind_of(task).learned_baselines(task, tokenizer, learned, labels, asked, labels[:0])
    answers = {name: np.take(task.classes, indices) for name, indices in found.items()}
    # Repeated texts may simply be easier, which this one would show.
    answers["Majority class"] = np.full(len(rows), train["label"].mode()[0])
    for run in runs:
        answers[run.folder] = tfbert.load_run(run.folder).predict(rows["text"])["prediction"]
    for name, each in answers.items():
        right = np.asarray(each).astype(str) == rows["label"].to_numpy()
        print(f"{name}: {compared(right, unseen, rows['group'])}")


if __name__ == "__main__":
    main()
