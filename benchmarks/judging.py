"""Measures what `predict --unfamiliar` marks, and what deleting the words of `--explain` costs.

    python benchmarks/judging.py --data FOLDER --keep RUNS

FOLDER is as for quality.py. Runs that are finished in RUNS are used again.
"""

import argparse
import os
import warnings
from pathlib import Path

import common  # noqa: F401  (it finds the package)
import numpy as np
import pandas as pd
from quality import SUITE

import tfbert
from tfbert.io.console import format_table, quietly
from tfbert.models.run.files import is_finished
from tfbert.runtime.evidence import without_words, words_in

KNOWN_INTENTS, EXPLAINED = 60, 100


def trained(name: str, data: pd.DataFrame, **flags: object) -> tfbert.TrainedModel:
    if not is_finished(Path(name)):
        tfbert.finetune(tfbert.FinetuneSettings(data=data, output_dir=name, **flags))
    return tfbert.load_run(name)


def marked(name: str, model: tfbert.TrainedModel, others: pd.Series) -> list[float]:
    """The shares of its own test texts and of the others, and of those by low confidence."""

    def answers(texts: pd.Series) -> tuple[pd.Series, pd.Series]:
        found = model.predict(texts, unfamiliar=True)
        return found["unfamiliar"], found.filter(like="probability_").max(axis=1)

    dev, test = (pd.read_parquet(f"{name}/outputs/label/{s}.parquet") for s in ("dev", "test"))
    is_far, confidence = answers(others)
    is_unsure = confidence < answers(dev["text"])[1].quantile(0.05)
    return [answers(test["text"])[0].mean(), is_far.mean(), is_unsure.mean()]


def deletions(model: tfbert.TrainedModel, texts: pd.Series) -> list[float]:
    """The answer's mean probability: as it is, without its evidence, and without other words."""
    found, rng = model.predict(texts, explain=True), np.random.default_rng(0)
    variants = []
    for text, words in zip(texts, found["evidence"], strict=True):
        others = rng.permutation(
            [word for word in words_in([text]) if word not in map(str.lower, words)]
        )
        variants.append(list(without_words(text, [(), words, others[: len(words)]])))
    names = [f"probability_{each}" for each in found["prediction"]]
    tables = (model.predict(list(each)) for each in zip(*variants, strict=True))
    return [np.mean([each[name][n] for n, name in enumerate(names)]) for each in tables]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=lambda path: Path(path).resolve(), required=True)
    parser.add_argument("--keep", type=Path, required=True)
    flags = parser.parse_args()
    flags.keep.mkdir(parents=True, exist_ok=True)
    os.chdir(flags.keep)
    warnings.simplefilter("ignore")
    suite = {
        name: [pd.read_csv(flags.data / f"suite/{name}/{s}.csv.xz") for s in ("train", "test")]
        for name in SUITE
    }
    banking = pd.read_csv(flags.data / "banking77/train.csv").rename(columns={"category": "label"})
    intents = np.random.default_rng(0).permutation(sorted(set(banking["label"])))
    is_known, rows = banking["label"].isin(intents[:KNOWN_INTENTS]), {}
    with quietly():
        for name, (train, test) in suite.items():
            model = trained(name, train, model="tiny", test_data=test)
            some = test["text"].sample(EXPLAINED, random_state=0)
            rows[f"tiny, {name}"] = marked(name, model, banking["text"]) + deletions(model, some)
        rows["tiny, mean"] = np.mean(list(rows.values()), axis=0)
        for name, data, others in (
            ("banking77", banking, suite["hwu64"][1]["text"]),
            ("60-intents", banking[is_known], banking["text"][~is_known]),
        ):
            model = trained(name, data, model="auto", minutes=3)
            some = pd.read_parquet(f"{name}/outputs/label/test.parquet")["text"]
            some = some.sample(EXPLAINED, random_state=0)
            rows[f"auto, {name}"] = marked(name, model, others) + deletions(model, some)
    header = "own test", "others", "by confidence", "probability", "no evidence", "no other words"
    print(format_table([["", *header], *([k, *(f"{n:.3f}" for n in v)] for k, v in rows.items())]))


if __name__ == "__main__":
    main()
