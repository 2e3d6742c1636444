"""Scores the defaults on test rows, beside the best baseline. Each run is a whole command.

    python benchmarks/quality.py --data FOLDER

FOLDER holds banking77/train.csv, finefoods/Reviews.csv, the course's files in cs224n/, and the
files that TASKS names.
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

sys.path.insert(0, str(ROOT := Path(__file__).resolve().parents[1]))

from tfbert.io.console import table
from tfbert.kinds import kind_of
from tfbert.models.results import read_comparison, read_results, stored_baselines
from tfbert.models.run import is_finished, read_run
from tfbert.reports.findings import BERT, assess, calibration_error, confidence_of
from tfbert.settings import as_flags

SEEDS = (12345, 1, 2)
ROWS = {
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
    "banking77-distilled": (
        f"{_MINILM} --num_train_epochs 4 --average_weights false",
        "--minutes 14 --pooling mean",
    ),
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
        return ["--dataset", f"{name}.toml", "--data", data / name]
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


def scores(folder: Path) -> list[float]:
    """BERT's and the best baseline's two metrics, or their overall scores, and the calibration."""
    run = read_run(folder)
    results = read_results(run)
    found = [assess(t, results.outputs[t.name], stored_baselines(run, t), True) for t in run.tasks]

    def pair(index: int, metric: str) -> list[float]:
        values = {name: each[metric].value for name, each in found[index].headline.systems.items()}
        return [values.pop(BERT), max(values.values())]

    if len(found) > 1:
        own = [kind_of(t).normalized(np.array(pair(n, t.metric))) for n, t in enumerate(run.tasks)]
        return [*np.mean(own, axis=0), *[np.nan] * 3]
    first, second = kind_of(run.tasks[0]).metrics
    sure = confidence_of(run.tasks[0], found[0].headline)
    return [*pair(0, first), *pair(0, second), calibration_error(*sure) if sure else np.nan]


def others(folder: Path) -> list[float]:
    """Of a student: the same two figures for its int8 export, and for its teacher."""
    run = read_run(folder)
    systems = read_comparison(run).systems

    def figures(place: int) -> list[float]:
        scores = {task: systems[task.name][place].scores for task in run.tasks}
        if len(scores) == 1:
            return [each.value for each in scores[run.tasks[0]].values()]
        return [
            np.mean([kind_of(t).normalized(own[t.metric].value) for t, own in scores.items()]),
            np.nan,
        ]

    return [*figures(-1), *figures(0)]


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
    return as_flags({name: value for name, value in base.items() if name != "dataset"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--rows", nargs="+", choices=ROWS | STUDENTS, default=[*ROWS, *STUDENTS])
    parser.add_argument("--splits", type=int, choices=(1, 2, 3), default=3)
    parser.add_argument(
        "--keep", type=Path, help="a folder for the runs, where finished ones count"
    )
    parser.add_argument("--pytorch", help="the python of the peers' environment, to run those too")
    parser.add_argument("--plot", type=Path, help="an image file for the comparison with them")
    flags = parser.parse_args()
    titles = ["score", "baseline", "second", "baseline", "calibration"]
    lines = [["", "splits", *titles, "int8", "second", "teacher", "second", "longest"]]
    with TemporaryDirectory() as scratch:
        for row in flags.rows:
            results = []
            # A teacher of a study takes up to an hour, so it is trained once.
            for seed in SEEDS[: 1 if STUDENTS.get(row, " ")[0].endswith(".toml") else flags.splits]:
                folder = Path(flags.keep or scratch, f"{row}-{seed}").resolve()
                if not (timing := folder / "seconds.json").exists():
                    folder.mkdir(parents=True, exist_ok=True)
                    timing.write_text(json.dumps(train(row, flags.data.resolve(), folder, seed)))
                more = others(folder / "run") if row in STUDENTS else [np.nan] * 4
                results.append([*scores(folder / "run"), *more, json.loads(timing.read_text())])
                print(row, seed, *(f"{each:.3f}" for each in results[-1]), file=sys.stderr)
            means = ["" if np.isnan(x) else f"{x:.3f}" for x in np.mean(results, axis=0)[:-1]]
            lines.append([row, str(len(results)), *means, f"{max(r[-1] for r in results):.0f} s"])
        print(table(lines), flush=True)
        compared = {f"{data}-{model}" for data in peers.DATA for model in peers.MODELS}
        if flags.pytorch and compared <= set(flags.rows):
            home = Path(flags.keep or scratch).resolve()
            folders = {row: home / f"{row}-{SEEDS[0]}" for row in compared}
            peers.compare(folders, str(Path(flags.pytorch).absolute()), flags.plot)


if __name__ == "__main__":
    main()
