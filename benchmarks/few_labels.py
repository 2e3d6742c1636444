"""Scores `finetune --model auto` with no labels and with few, and what `review` finds.

    python benchmarks/few_labels.py --data FOLDER

FOLDER is that of quality.py. Published labels stand in for the person who labels.
"""

import argparse
import contextlib
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import tfbert
from tfbert.heads.vector_cache import VectorCache
from tfbert.io.console import format_table
from tfbert.models.load import open_model
from tfbert.pretrained.names import get_head_output_names
from tfbert.runtime.tokenizer import build_tokenizer

DATA = ("banking77", "trec", "hwu64", "tweet_emotion", "phrasebank", "ohsumed")
WITH_WRONG_LABELS = ("hwu64", "trec", "phrasebank")
TEXTS, ROUNDS = 3000, 5


def split(name: str, data: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Banking77 has no test file here, so a fifth of its rows is one."""
    if name == "banking77":
        rows = pd.read_csv(data / "banking77/train.csv").rename(columns={"category": "label"})
        test = rows.groupby("label").sample(frac=0.2, random_state=0)
        train = rows.drop(test.index)
    else:
        train, test = (pd.read_csv(data / f"suite/{name}/{s}.csv.xz") for s in ("train", "test"))
        train = train.sample(TEXTS, random_state=0)
    return train[~train["text"].isin(test["text"])].reset_index(drop=True), test


def scores(rows: pd.DataFrame, test: pd.DataFrame, classes: list[str]) -> tuple[float, float]:
    """The accuracy of a run on these rows, and of scikit-learn's head on its encoder's vectors."""
    rows.to_parquet("rows.parquet")
    flags = {"data": "rows.parquet", "classes": tuple(classes), "overwrite": True}
    run = tfbert.finetune(tfbert.FinetuneSettings(model="auto", output_dir="run", **flags))
    model = open_model(run).load()
    [task], texts = model.run.tasks, [test["text"].tolist()]
    # The encoder is frozen, so it need not read the test texts again for each run.
    kept = VectorCache(model, model.run.model.pooling, model.run.layout, task.clean)
    vectors, (kernel, bias) = kept(texts), map(model.weights.get, get_head_output_names(task.name))
    outputs = vectors @ kernel + bias
    if ngrams := model.ngrams.get(task.name):
        tokens = build_tokenizer(model.run.vocabulary, task.clean)(texts[0])
        outputs = ngrams.joined(outputs, ngrams([tokens]))
    answers = np.array(task.classes)[outputs.argmax(axis=1)]
    if np.mean(tfbert.load_run(run).predict(test[:50])["prediction"] == answers[:50]) < 0.96:
        raise SystemExit("These are not the answers that `predict` gives.")
    if (known := rows.dropna()).empty:
        return np.mean(answers == test["label"]), np.nan
    mean, seen = vectors.mean(axis=0), kept([known["text"].tolist()])
    plain = LogisticRegression(C=10, max_iter=300).fit(normalize(seen - mean), known["label"])
    return np.mean(answers == test["label"]), plain.score(normalize(vectors - mean), test["label"])


def reviewed(rows: pd.DataFrame, count: int, seed: int, classes: list[str]) -> pd.DataFrame:
    flags = {"classes": tuple(classes), "random_seed": seed, "overwrite": True}
    settings = tfbert.ReviewSettings(data=rows, rows=count, output_file="next.parquet", **flags)
    return pd.read_parquet(tfbert.review(settings))


def measured(name: str, data: Path, seed: int) -> dict[str, float]:
    (train, test), found = split(name, data), {}
    classes, shuffled = sorted(set(train["label"])), train.sample(frac=1, random_state=seed)

    def with_labels(index: pd.Index) -> pd.DataFrame:
        return train.assign(label=train["label"].where(train.index.isin(index)))

    found["no labels"], _ = scores(with_labels(train.index[:0]), test, classes)
    for count in (2, 10):
        rows = with_labels(shuffled.groupby("label").head(count).index)
        found[f"{count} a class"], found[f"{count}, plain"] = scores(rows, test, classes)

    rows, total = with_labels(train.index[:0]).reset_index(), max(10 * len(classes), 100)
    for _ in range(ROUNDS):
        rows = reviewed(rows, total // ROUNDS, seed, classes).astype({"label": object})
        top = rows.index[: total // ROUNDS]
        rows.loc[top, "label"] = train["label"][rows["index"][top]].to_numpy()
    found["reviewed"], _ = scores(rows.fillna({"reason": ""}).drop(columns="index"), test, classes)
    found["random"], found["random, plain"] = scores(
        with_labels(shuffled.index[:total]), test, classes
    )
    if name in WITH_WRONG_LABELS:
        wrong, rows = shuffled.index[: len(train) // 10], train.copy()
        steps = np.random.default_rng(seed).integers(1, len(classes), len(wrong))
        places = (np.searchsorted(classes, rows["label"][wrong]) + steps) % len(classes)
        rows.loc[wrong, "label"] = np.array(classes)[places]
        top = reviewed(rows.reset_index(), len(wrong), seed, classes)[: len(wrong)]
        found["wrong labels"] = top["index"].isin(wrong).mean()
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", choices=DATA, default=DATA)
    parser.add_argument("--draws", type=int, default=3)
    flags, results = parser.parse_args(), {}
    data = flags.data.resolve()
    with TemporaryDirectory() as home, contextlib.chdir(home):
        for name in flags.sets:
            with Path("log").open("a") as log, contextlib.redirect_stdout(log):
                draws = [measured(name, data, seed) for seed in range(flags.draws)]
            results[name] = pd.DataFrame(draws).mean()
            print(name, *(f"{k} {v:.3f}," for k, v in results[name].items()), file=sys.stderr)
    frame = pd.DataFrame(list(results.values()), list(results))
    frame.loc["mean"] = frame.mean()
    cells = frame.map(lambda value: "" if np.isnan(value) else f"{value:.3f}")
    print(format_table([["", *frame], *([name, *row] for name, row in cells.iterrows())]))


if __name__ == "__main__":
    main()
