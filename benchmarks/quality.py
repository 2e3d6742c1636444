"""Scores the defaults on test rows, beside their parts and a tuned TF-IDF.

    python benchmarks/quality.py --data FOLDER

FOLDER holds banking77/train.csv, finefoods/Reviews.csv, the course's files in cs224n/, the files
that TASKS names, and for each of the SUITE a folder in suite/, with train.csv.xz and test.csv.xz.
"""

import argparse
import json
import subprocess
import sys
import time
import tomllib
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import peers
from trials.peer import accuracy, tfidf

sys.path.insert(0, str(ROOT := Path(__file__).resolve().parents[1]))

from tfbert.io.console import format_table
from tfbert.kinds import kind_of
from tfbert.models.run.comparison import read_comparison
from tfbert.models.run.description import read_run
from tfbert.models.run.files import is_finished
from tfbert.models.run.results import read_baselines, read_results
from tfbert.reports.findings import BERT_ALONE, assess, calibration_error, confidence_of
from tfbert.runtime.cleaning import clean_column
from tfbert.settings.flags import format_flags

SEEDS = (12345, 1, 2)
SUITE = ("trec", "hwu64", "tweet_emotion", "phrasebank", "subjectivity", "ohsumed", "imdb_long")
ON_THE_SUITE = {"tiny": "--model tiny", "auto": "--model auto --minutes 3"}
WITH_TFIDF = (*SUITE, "banking77", "few", "finefoods")
ROWS = {
    **{f"{name}-{model}": flags for model, flags in ON_THE_SUITE.items() for name in SUITE},
    "banking77-tiny": "--model tiny",
    "banking77-auto": "--model auto --minutes 5",
    "few-tiny": "--model tiny",
    "few-auto": "--model auto --minutes 5",
    "finefoods-tiny": "--model tiny",
    "finefoods-auto": "--model auto --minutes 15",
    "cs224n-tiny": "--model tiny",
    "goemotions-tiny": "--model tiny",
    "wnut17-tiny": "--model tiny",
    "wnut17-minilm": "--model sentence-transformers/all-MiniLM-L6-v2",
    "xquad-fit": "--model tiny --num_train_epochs 20 --split_by row",
}
_MINILM = "--model sentence-transformers/all-MiniLM-L6-v2 --pooling mean"
# Each teacher's flags, or the study that has them, and then those of `distill`.
STUDENTS = {
    "banking77-distilled": ("--model auto --minutes 5", "--minutes 7 --pooling mean"),
    "few-distilled": (
        f"{_MINILM} --frozen_layers 3",
        "--minutes 6 --unlabelled_data unlabelled.csv",
    ),
    "finefoods-distilled": ("finefoods-best.toml", "--pooling mean"),
    "cs224n-distilled": ("multitask-best.toml", "--pooling mean"),
}
# A data set's own dev file is the test split, so no choice sees it. XQuAD shows only the fit.
TASKS = {
    "goemotions": {
        **{"train": "train.tsv", "test": "dev.tsv", "dev_share": 0.1},
        **{"columns": ["text", "label", "id"], "label_separator": ","},
    },
    "wnut17": {"train": "wnut17train.conll", "test": "emerging.dev.conll", "dev_share": 0.1},
    "xquad": {"train": "xquad.en.json", "test": "xquad.en.json"},
    **{name: {"train": "train.csv.xz", "test": "test.csv.xz", "dev_share": 0.1} for name in SUITE},
}


def tfbert(folder: Path, *words: object) -> None:
    with (folder / "log").open("a") as log:
        command = [sys.executable, ROOT / f"scripts/{words[0]}.py", *words[1:]]
        subprocess.run(list(map(str, command)), cwd=folder, stdout=log, stderr=log, check=True)


def data_flags(name: str, data: Path, folder: Path, seed: int) -> list[object]:
    banking = ["--data", data / "banking77/train.csv", "--label", "category"]
    if name in TASKS:
        keys = (f"{key} = {json.dumps(value)}\n" for key, value in TASKS[name].items())
        (folder / f"{name}.toml").write_text(f"[tasks.{name}]\n{''.join(keys)}")
        return ["--dataset", f"{name}.toml", "--data", data / ("suite" * (name in SUITE)) / name]
    if name == "finefoods":
        return ["--dataset", name, "--data", data / "finefoods/Reviews.csv"]
    if name != "few":
        return banking if name == "banking77" else ["--dataset", name, "--data", data / name]
    # Ten rows a class from the usual train split, no dev rows, and the usual test split.
    tfbert(folder, "make_records", *banking, "--random_seed", seed, "--output_dir", "whole")
    train, test = (
        pd.read_parquet(folder / f"whole/category/{s}.parquet") for s in ("train", "test")
    )
    (few := train.groupby("label").sample(10, random_state=seed)).to_csv(folder / "train.csv")
    train.drop(few.index)[["text"]].to_csv(folder / "unlabelled.csv", index=False)
    test.to_csv(folder / "test.csv")
    (folder / "few.toml").write_text('[tasks.intent]\ntrain = "train.csv"\ntest = "test.csv"\n')
    return ["--dataset", "few.toml"]


def scores(folder: Path) -> dict[str, float]:
    """By the first metric, or the overall score: the model's, its encoder's and its baseline's."""
    run = read_run(folder)
    results = read_results(run)
    found = [assess(t, results.outputs[t.name], read_baselines(run, t), True) for t in run.tasks]

    def three(index: int, metric: str) -> np.ndarray:
        scored = found[index].headline
        own = scored.systems[scored.own]
        alone = scored.systems.get(BERT_ALONE, own)
        best = max(each[metric].value for each in scored.baselines.values())
        return np.array([own[metric].value, alone[metric].value, best])

    names = "score", "encoder", "baseline"
    if len(found) > 1:
        each = [kind_of(t).normalize_metric(three(n, t.metric)) for n, t in enumerate(run.tasks)]
        return dict(zip(names, np.mean(each, axis=0), strict=True))
    first, second = kind_of(run.tasks[0]).metrics
    sure = confidence_of(run.tasks[0], found[0].headline)
    error = calibration_error(*sure) if sure else np.nan
    more = {"second": three(0, second)[0], "calibration": error}
    return dict(zip(names, three(0, first), strict=True)) | more


def tuned_tfidf(folder: Path, kept: Path) -> float:
    """scikit-learn's accuracy, from the run's train rows, on the test rows that it scored."""
    if not kept.exists():
        run = read_run(folder / "run")
        [task] = run.tasks
        train = pd.read_parquet(folder / run.settings["records"] / task.name / "train.parquet")
        test = read_results(run).outputs[task.name]["test"]
        test["label"] = np.array(task.classes)[test["label"]]
        for each in (train, test):
            each["text"] = clean_column(each["text"], task.clean)
        kept.write_text(json.dumps(accuracy(tfidf(folder, train, train[:0]), test)))
    return json.loads(kept.read_text())


def of_a_student(folder: Path) -> dict[str, float]:
    """The first figure again, for its int8 export and for its teacher."""
    run = read_run(folder)
    systems = read_comparison(run).systems

    def figure(place: int) -> float:
        own = [systems[task.name][place].scores[task.metric].value for task in run.tasks]
        each = [
            kind_of(task).normalize_metric(value)
            for task, value in zip(run.tasks, own, strict=True)
        ]
        return np.mean(each) if each[1:] else own[0]

    return {"int8": figure(-1), "teacher": figure(0)}


def train(row: str, data: Path, folder: Path, seed: int) -> float:
    """Writes `run`, and returns the seconds of that command."""
    seeded, verb = ["--random_seed", seed], "finetune" if row in ROWS else "distill"
    if row in ROWS:
        words = [*data_flags(row.split("-")[0], data, folder, seed), *ROWS[row].split()]
    else:
        words = ["--teacher=teacher", "--model=tiny", *STUDENTS[row][1].split()]
        if not is_finished(folder / "teacher"):
            given = data_flags(row.split("-")[0], data, folder, seed)
            tfbert(folder, "finetune", *given, *teacher_flags(row), *seeded, "--output_dir=teacher")
    began = time.monotonic()
    tfbert(folder, verb, *words, *seeded, "--output_dir=run")
    return time.monotonic() - began


def teacher_flags(row: str) -> list[str]:
    if not (flags := STUDENTS[row][0]).endswith(".toml"):
        return flags.split()
    base = tomllib.loads((ROOT / "studies" / flags).read_text())["base"]
    return format_flags({name: value for name, value in base.items() if name != "dataset"})


def measured(row: str, data: Path, home: Path, splits: int) -> dict[str, float]:
    """The means over the splits, and the seconds of the longest command."""
    name, results = row.split("-")[0], []
    # The suite has its own test files, and a teacher of a study takes up to an hour.
    is_once = name in SUITE or STUDENTS.get(row, " ")[0].endswith(".toml")
    for seed in SEEDS[: 1 if is_once else splits]:
        folder = home / f"{row}-{seed}"
        if not (timing := folder / "seconds.json").exists():
            folder.mkdir(parents=True, exist_ok=True)
            timing.write_text(json.dumps(train(row, data, folder, seed)))
        found = scores(folder / "run") | (of_a_student(folder / "run") if row in STUDENTS else {})
        if name in WITH_TFIDF:
            found["TF-IDF"] = tuned_tfidf(folder, home / f"{name}-{seed}-tfidf.json")
        results.append(found | {"seconds": json.loads(timing.read_text())})
        print(row, seed, *(f"{k} {v:.3f}," for k, v in results[-1].items()), file=sys.stderr)
    frame = pd.DataFrame(results)
    return {"splits": len(frame), **frame.mean(), "seconds": frame["seconds"].max()}


def print_results(results: pd.DataFrame) -> None:
    """A line for each row, and for the suite's mean and its worst gap, where all of it has run."""
    gaps = []
    for model in ON_THE_SUITE:
        if set(rows := [f"{name}-{model}" for name in SUITE]) <= set(results.index):
            suite = results.loc[rows]
            results.loc[f"suite's mean, {model}"] = suite.mean()
            lead = suite["score"] - suite["TF-IDF"]
            gaps.append(f"The least lead over TF-IDF is {lead.min():+.3f}, on {lead.idxmin()}.")

    def cell(name: str, value: float) -> str:
        return "" if np.isnan(value) else f"{value:.{0 if name in ('splits', 'seconds') else 3}f}"

    lines = [[row, *(cell(*each) for each in own.items())] for row, own in results.iterrows()]
    print(format_table([["", *results], *lines]), *gaps, sep="\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    groups = {f"suite-{model}": [f"{name}-{model}" for name in SUITE] for model in ON_THE_SUITE}
    names = [*ROWS, *STUDENTS]
    parser.add_argument("--rows", nargs="+", choices=[*names, *groups], default=names)
    parser.add_argument("--splits", type=int, choices=(1, 2, 3), default=3)
    parser.add_argument(
        "--keep", type=Path, help="a folder for the runs, where finished ones count"
    )
    parser.add_argument("--pytorch", help="the python of the peers' environment, to run those too")
    parser.add_argument("--plot", type=Path, help="an image file for the comparison with them")
    flags = parser.parse_args()
    rows = [row for each in flags.rows for row in groups.get(each, [each])]
    with TemporaryDirectory() as scratch:
        home = Path(flags.keep or scratch).resolve()
        results = {row: measured(row, flags.data.resolve(), home, flags.splits) for row in rows}
        print_results(pd.DataFrame(results).T)
        if flags.pytorch and all(set(group) <= set(rows) for group in groups.values()):
            folders = {d: {m: home / f"{d}-{m}-{SEEDS[0]}" for m in ON_THE_SUITE} for d in SUITE}
            peers.compare(folders, str(Path(flags.pytorch).absolute()), flags.plot)


if __name__ == "__main__":
    main()
