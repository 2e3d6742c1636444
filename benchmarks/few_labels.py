"""Scores `finetune --model auto` zero-shot and few-shot, and what `review` finds.

    python benchmarks/few_labels.py --data FOLDER

FOLDER is that of quality.py. Published labels take the place of the person who labels.
"""

import argparse
import contextlib
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import common  # noqa: F401  (it finds the package)
import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

import tfbert
from tfbert.heads.frozen_encoder import FrozenEncoder
from tfbert.heads.vector_cache import VectorCache
from tfbert.io.console import format_table
from tfbert.models.engines import EngineUse
from tfbert.models.load import open_model
from tfbert.pretrained.names import get_head_output_names
from tfbert.runtime.tokenizer import build_tokenizer

_DATA_SETS = ("banking77", "trec", "hwu64", "tweet_emotion", "phrasebank", "ohsumed")
_DATA_SETS_WITH_LABEL_ERRORS = ("hwu64", "trec", "phrasebank")
_TRAIN_TEXTS = 3000
_ACTIVE_LEARNING_ROUNDS = 5
_CHECKED_ROWS = 50  # whose predictions are compared with those of `predict`
_MIN_AGREEMENT = 0.96


class DataSet(NamedTuple):
    """The rows that may be labelled, and those that are scored."""

    train: pd.DataFrame
    test: pd.DataFrame
    classes: tuple[str, ...]

    def keep_labels(self, index):
        """Returns the train rows, with only these ones labelled."""
        is_labelled = self.train.index.isin(index)
        return self.train.assign(label=self.train["label"].where(is_labelled))


class Accuracies(NamedTuple):
    """The test accuracy of a run, and of scikit-learn's head on its encoder's vectors."""

    run: float
    plain_head: float


def read_data_set(name, data):
    """Returns a DataSet. Banking77 has no test file here, so a fifth of its rows is one."""
    if name == "banking77":
        rows = pd.read_csv(data / "banking77/train.csv").rename(columns={"category": "label"})
        test = rows.groupby("label").sample(frac=0.2, random_state=0)
        train = rows.drop(test.index)
    else:
        train = pd.read_csv(data / f"suite/{name}/train.csv.xz").sample(
            _TRAIN_TEXTS, random_state=0
        )
        test = pd.read_csv(data / f"suite/{name}/test.csv.xz")
    train = train[~train["text"].isin(test["text"])].reset_index(drop=True)
    return DataSet(train, test, classes=tuple(sorted(set(train["label"]))))


def train_and_score(rows, data_set):
    """Trains a run on these rows, of which some may have no label, and returns the Accuracies."""
    rows.to_parquet("rows.parquet")
    run = tfbert.finetune(
        model="auto",
        data="rows.parquet",
        classes=data_set.classes,
        output_dir="run",
        overwrite=True,
    )
    model = open_model(run).load()
    [task] = model.tasks
    test = data_set.test

    # The encoder is frozen, so it need not read the test texts again for each run.
    cache = VectorCache(FrozenEncoder(model, EngineUse.CPU), task.clean)
    test_vectors = cache.embed([test["text"].tolist()])
    predictions = _predict_from_vectors(model, test["text"].tolist(), test_vectors)
    expected = tfbert.load_run(run).predict(test[:_CHECKED_ROWS])["prediction"]
    if np.mean(expected == predictions[:_CHECKED_ROWS]) < _MIN_AGREEMENT:
        sys.exit("These are not the predictions that `predict` gives.")
    accuracy = np.mean(predictions == test["label"])

    labelled = rows.dropna()
    if labelled.empty:
        return Accuracies(accuracy, plain_head=np.nan)
    centre = test_vectors.mean(axis=0)
    train_vectors = cache.embed([labelled["text"].tolist()])
    head = LogisticRegression(C=10, max_iter=300)
    head.fit(normalize(train_vectors - centre), labelled["label"])
    return Accuracies(accuracy, head.score(normalize(test_vectors - centre), test["label"]))


def _predict_from_vectors(model, texts, vectors):
    [trained] = model.trained_tasks
    kernel_name, bias_name = get_head_output_names(trained.name)
    logits = vectors @ model.weights[kernel_name] + model.weights[bias_name]
    if trained.ngram_model:
        tokens = build_tokenizer(model.vocabulary, trained.task.clean)(texts)
        logits = trained.ngram_model.combine_outputs(logits, trained.ngram_model([tokens]))
    return np.array(trained.task.classes)[logits.argmax(axis=1)]


def review(rows, count, classes, seed):
    """Returns the rows as `review` orders them, with the `count` that it picks at the top."""
    output_file = tfbert.review(
        data=rows,
        rows=count,
        classes=classes,
        random_seed=seed,
        output_file="next.parquet",
        overwrite=True,
    )
    return pd.read_parquet(output_file)


def label_actively(data_set, budget, seed):
    """Returns the train rows, with labels on the `budget` that `review` picks over some rounds."""
    count = budget // _ACTIVE_LEARNING_ROUNDS
    rows = data_set.keep_labels([]).reset_index()  # the column `index` follows each row
    for _ in range(_ACTIVE_LEARNING_ROUNDS):
        rows = review(rows, count, data_set.classes, seed).astype({"label": object})
        picked = rows.index[:count]
        rows.loc[picked, "label"] = data_set.train["label"][rows["index"][picked]].to_numpy()
    return rows.fillna({"reason": ""}).drop(columns="index")


def measure_label_error_precision(data_set, changed, seed):
    """Mislabels the `changed` rows, and returns their share of as many picks of `review`."""
    classes = np.array(data_set.classes)
    rows = data_set.train.copy()
    offsets = np.random.default_rng(seed).integers(1, len(classes), len(changed))
    true_indices = np.searchsorted(classes, rows["label"][changed])
    rows.loc[changed, "label"] = classes[(true_indices + offsets) % len(classes)]
    picked = review(rows.reset_index(), len(changed), data_set.classes, seed)[: len(changed)]
    return picked["index"].isin(changed).mean()


def measure_draw(name, data_set, seed):
    """Returns a data set's figures by column, for one draw of the labelled rows."""
    shuffled = data_set.train.sample(frac=1, random_state=seed)
    figures = {"no labels": train_and_score(data_set.keep_labels([]), data_set).run}
    for count in (2, 10):
        rows = data_set.keep_labels(shuffled.groupby("label").head(count).index)
        accuracies = train_and_score(rows, data_set)
        figures[f"{count} a class"] = accuracies.run
        figures[f"{count}, plain"] = accuracies.plain_head

    # Active learning, against as many labels on random rows.
    budget = max(10 * len(data_set.classes), 100)
    figures["reviewed"] = train_and_score(label_actively(data_set, budget, seed), data_set).run
    accuracies = train_and_score(data_set.keep_labels(shuffled.index[:budget]), data_set)
    figures["random"] = accuracies.run
    figures["random, plain"] = accuracies.plain_head

    if name in _DATA_SETS_WITH_LABEL_ERRORS:
        changed = shuffled.index[: len(shuffled) // 10]
        figures["wrong labels"] = measure_label_error_precision(data_set, changed, seed)
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", choices=_DATA_SETS, default=_DATA_SETS)
    parser.add_argument("--draws", type=int, default=3)
    flags = parser.parse_args()
    data = flags.data.resolve()

    means = {}
    with TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for name in flags.sets:
            data_set = read_data_set(name, data)
            with Path("log").open("a") as log, contextlib.redirect_stdout(log):
                draws = [measure_draw(name, data_set, seed) for seed in range(flags.draws)]
            means[name] = pd.DataFrame(draws).mean()
            described = ", ".join(f"{column} {value:.3f}" for column, value in means[name].items())
            print(name, described, file=sys.stderr)

    table = pd.DataFrame(list(means.values()), index=list(means))
    table.loc["mean"] = table.mean()
    lines = [["", *table.columns]]
    for name, figures in table.iterrows():
        lines.append([name, *("" if np.isnan(value) else f"{value:.3f}" for value in figures)])
    print(format_table(lines))


if __name__ == "__main__":
    main()
