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
from quality_runs import SUITE

import tfbert
from tfbert.io.console import format_table, quietly
from tfbert.models.run.files import is_finished
from tfbert.runtime.attribution_words import delete_word_groups, list_distinct_words

_KNOWN_INTENTS = 60  # of Banking77's, for a run to which the others are out of distribution
_EXPLAINED_TEXTS = 100
_LOW_CONFIDENCE_QUANTILE = 0.05  # of dev


def load_or_train(name, data, **settings):
    """Returns the model of the run of this name, which is trained first if it is not finished."""
    if not is_finished(Path(name)):
        tfbert.finetune(data=data, output_dir=name, **settings)
    return tfbert.load_run(name)


def read_scored_texts(name, split):
    """Returns the texts that a run scored in this split."""
    return pd.read_parquet(f"{name}/outputs/label/{split}.parquet")["text"]


def measure_detection(name, model, foreign_texts):
    """Returns the shares of texts that are marked as out of distribution.

    They are that of the run's test texts, that of the foreign texts, and that of the foreign texts
    if low confidence were the rule.
    """
    on_dev = model.predict(read_scored_texts(name, "dev"), unfamiliar=True)
    on_test = model.predict(read_scored_texts(name, "test"), unfamiliar=True)
    on_foreign = model.predict(foreign_texts, unfamiliar=True)
    threshold = _get_confidence(on_dev).quantile(_LOW_CONFIDENCE_QUANTILE)
    return {
        "own test": on_test["unfamiliar"].mean(),
        "others": on_foreign["unfamiliar"].mean(),
        "by confidence": (_get_confidence(on_foreign) < threshold).mean(),
    }


def _get_confidence(predictions):
    return predictions.filter(like="probability_").max(axis=1)


def measure_attribution(model, test_texts):
    """Returns the prediction's mean probability for a sample of the texts, in three variants.

    They are the whole text, the text without its attributed words, and the text without as many
    other words.
    """
    texts = test_texts.sample(_EXPLAINED_TEXTS, random_state=0)
    explained = model.predict(texts, explain=True)
    rng = np.random.default_rng(0)
    variants = []
    for text, attributed in zip(texts, explained["evidence"], strict=True):
        lowered = {word.lower() for word in attributed}
        other_words = rng.permutation(
            [word for word in list_distinct_words([text]) if word not in lowered]
        )
        variants.append(
            list(delete_word_groups(text, [(), attributed, other_words[: len(attributed)]]))
        )

    probability_columns = [f"probability_{label}" for label in explained["prediction"]]
    means = {}
    titles = ["probability", "no evidence", "no other words"]
    for title, changed_texts in pd.DataFrame(variants, columns=titles).items():
        predictions = model.predict(changed_texts)
        probabilities = [predictions[column][row] for row, column in enumerate(probability_columns)]
        means[title] = np.mean(probabilities)
    return means


def measure_tiny(data, name, foreign_texts):
    """Returns the figures of tiny on a data set of the suite."""
    train = pd.read_csv(data / f"suite/{name}/train.csv.xz")
    test = pd.read_csv(data / f"suite/{name}/test.csv.xz")
    model = load_or_train(name, train, model="tiny", test_data=test)
    return measure_detection(name, model, foreign_texts) | measure_attribution(model, test["text"])


def measure_auto(name, rows, foreign_texts):
    """Returns the figures of `auto` on these rows."""
    model = load_or_train(name, rows, model="auto", minutes=3)
    detection = measure_detection(name, model, foreign_texts)
    return detection | measure_attribution(model, read_scored_texts(name, "test"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--keep", type=Path, required=True)
    flags = parser.parse_args()
    data = flags.data.resolve()
    flags.keep.mkdir(parents=True, exist_ok=True)
    os.chdir(flags.keep)
    warnings.simplefilter("ignore")

    banking = pd.read_csv(data / "banking77/train.csv").rename(columns={"category": "label"})
    intents = np.random.default_rng(0).permutation(sorted(set(banking["label"])))
    is_known = banking["label"].isin(intents[:_KNOWN_INTENTS])
    assistant_texts = pd.read_csv(data / "suite/hwu64/test.csv.xz")["text"]
    with quietly():
        rows = {f"tiny, {name}": measure_tiny(data, name, banking["text"]) for name in SUITE}
        rows["tiny, mean"] = pd.DataFrame(rows.values()).mean().to_dict()
        rows["auto, banking77"] = measure_auto("banking77", banking, assistant_texts)
        rows["auto, 60-intents"] = measure_auto(
            "60-intents", banking[is_known], banking["text"][~is_known]
        )

    lines = [["", *rows["tiny, mean"]]]
    for title, figures in rows.items():
        lines.append([title, *(f"{value:.3f}" for value in figures.values())])
    print(format_table(lines))


if __name__ == "__main__":
    main()
