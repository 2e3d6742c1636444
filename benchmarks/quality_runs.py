"""The runs that quality.py scores: their data, their flags, and how they are trained and kept.

A row's name is that of its data set and then that of its model, such as trec-tiny.
"""

import json
import subprocess
import sys
import time
import tomllib
from typing import NamedTuple

import pandas as pd
from common import ROOT

from tfbert.models.run.files import is_finished
from tfbert.settings.flags import format_flags


class Student(NamedTuple):
    """How a row of `distill` is trained. Its teacher is another row, or has flags or a study's."""

    flags: str
    teacher_row: str | None = None
    teacher_flags: str = ""
    teacher_study: str | None = None  # a file in studies/


SEEDS = (12345, 1, 2)
SUITE = ("trec", "hwu64", "tweet_emotion", "phrasebank", "subjectivity", "ohsumed", "imdb_long")
SUITE_MODELS = {"tiny": "--model tiny", "auto": "--model auto --minutes 3"}
# The flags of `distill` for the suite's students, whose teachers are the rows of `auto`.
SUITE_STUDENTS = {"pruned": "--speedup 6 --minutes 5", "pruned12": "--speedup 12 --minutes 5"}
_MINILM = "--model sentence-transformers/all-MiniLM-L6-v2"

# The flags of `finetune`, by row.
FINETUNED = {
    **{f"{name}-tiny": SUITE_MODELS["tiny"] for name in SUITE},
    **{f"{name}-auto": SUITE_MODELS["auto"] for name in SUITE},
    "banking77-tiny": "--model tiny",
    "banking77-auto": "--model auto --minutes 5",
    "banking77-quick": "--model auto --minutes 3",
    "few-tiny": "--model tiny",
    "few-auto": "--model auto --minutes 5",
    "finefoods-tiny": "--model tiny",
    "finefoods-auto": "--model auto --minutes 15",
    "cs224n-tiny": "--model tiny",
    "cs224n_short-e5": "--model intfloat/e5-small-v2 --minutes 9",
    "goemotions-tiny": "--model tiny",
    "wnut17-tiny": "--model tiny",
    "wnut17-minilm": _MINILM,
    "xquad-fit": "--model tiny --num_train_epochs 20 --split_by row",
}
STUDENTS = {
    **{f"{name}-pruned": Student(SUITE_STUDENTS["pruned"], f"{name}-auto") for name in SUITE},
    **{f"{name}-pruned12": Student(SUITE_STUDENTS["pruned12"], f"{name}-auto") for name in SUITE},
    "cs224n_short-pruned": Student("--speedup 4 --minutes 7", teacher_row="cs224n_short-e5"),
    "banking77-pruned": Student(SUITE_STUDENTS["pruned"], teacher_row="banking77-quick"),
    "wnut17-pruned": Student("--speedup 3 --minutes 5", teacher_row="wnut17-minilm"),
    "banking77-distilled": Student(
        flags="--minutes 7 --pooling mean", teacher_flags="--model auto --minutes 5"
    ),
    "few-distilled": Student(
        flags="--minutes 6 --unlabelled_data unlabelled.csv",
        teacher_flags=f"{_MINILM} --pooling mean --frozen_layers 3",
    ),
    "finefoods-distilled": Student(flags="--pooling mean", teacher_study="finefoods-best.toml"),
    "cs224n-distilled": Student(flags="--pooling mean", teacher_study="multitask-best.toml"),
}

# A data set's own dev file is the test split, so no choice sees it. XQuAD shows only the fit.
_TASK_DEFINITIONS = {
    "goemotions": {
        "train": "train.tsv",
        "test": "dev.tsv",
        "dev_share": 0.1,
        "columns": ["text", "label", "id"],
        "label_separator": ",",
    },
    "wnut17": {"train": "wnut17train.conll", "test": "emerging.dev.conll", "dev_share": 0.1},
    "xquad": {"train": "xquad.en.json", "test": "xquad.en.json"},
    **{name: {"train": "train.csv.xz", "test": "test.csv.xz", "dev_share": 0.1} for name in SUITE},
}
_FEW_SHOT_ROWS_PER_CLASS = 10
_SHORT_QUORA_DEV_PAIRS = 1500


def get_data_set(row):
    """Returns the name of a row's data set."""
    return row.split("-")[0]


def run_tfbert(folder, command, *flags):
    """Runs one of tfbert's commands in the folder, and adds what it prints to the folder's log."""
    words = [str(word) for word in (sys.executable, ROOT / f"scripts/{command}.py", *flags)]
    with (folder / "log").open("a") as log:
        subprocess.run(words, cwd=folder, stdout=log, stderr=log, check=True)


def train_once(row, data, home, seed):
    """Trains a row unless `home` has it already, and returns its folder there.

    That holds `run`, and seconds.json with the time of the command that wrote the run.
    """
    folder = home / f"{row}-{seed}"
    if (folder / "seconds.json").exists():
        return folder
    folder.mkdir(parents=True, exist_ok=True)

    if row in STUDENTS:
        command = "distill"
        teacher = _prepare_teacher(row, data, folder, seed)
        flags = [f"--teacher={teacher}", *STUDENTS[row].flags.split()]
    else:
        command = "finetune"
        flags = [*_prepare_data(get_data_set(row), data, folder, seed), *FINETUNED[row].split()]

    began = time.monotonic()
    run_tfbert(folder, command, *flags, f"--random_seed={seed}", "--output_dir=run")
    (folder / "seconds.json").write_text(json.dumps(time.monotonic() - began))
    return folder


def read_training_seconds(folder):
    """Returns the time of the command that wrote a row's run."""
    return json.loads((folder / "seconds.json").read_text())


def _prepare_teacher(row, data, folder, seed):
    """Trains a student's teacher if need be, and returns its run's path from the folder."""
    teacher_row = STUDENTS[row].teacher_row
    if teacher_row is None:
        if not is_finished(folder / "teacher"):
            _train_teacher(row, data, folder, seed)
        return "teacher"

    teacher_folder = train_once(teacher_row, data, folder.parent, seed)
    # So the student finds the teacher's records, and any labels that it gave to another student.
    if not (folder / "records").exists():
        (folder / "records").symlink_to(f"../{teacher_folder.name}/records")
    return f"../{teacher_folder.name}/run"


def _train_teacher(row, data, folder, seed):
    student = STUDENTS[row]
    flags = _prepare_data(get_data_set(row), data, folder, seed)
    if student.teacher_study:
        settings = tomllib.loads((ROOT / "studies" / student.teacher_study).read_text())["base"]
        settings.pop("dataset", None)
        flags += format_flags(settings)
    else:
        flags += student.teacher_flags.split()
    run_tfbert(folder, "finetune", *flags, f"--random_seed={seed}", "--output_dir=teacher")


def _prepare_data(name, data, folder, seed):
    """Writes any files that a data set needs into the folder, and returns its flags."""
    if name in _TASK_DEFINITIONS:
        lines = [f"{key} = {json.dumps(value)}\n" for key, value in _TASK_DEFINITIONS[name].items()]
        (folder / f"{name}.toml").write_text(f"[tasks.{name}]\n{''.join(lines)}")
        files = data / "suite" / name if name in SUITE else data / name
        return ["--dataset", f"{name}.toml", "--data", files]
    if name == "finefoods":
        return ["--dataset", name, "--data", data / "finefoods/Reviews.csv"]
    if name == "banking77":
        return ["--data", data / "banking77/train.csv", "--label", "category"]
    if name == "few":
        return _prepare_few_shot_data(data, folder, seed)
    if name == "cs224n_short":
        return _prepare_short_cs224n_data(data, folder)
    return ["--dataset", name, "--data", data / name]


def _prepare_short_cs224n_data(data, folder):
    """Keeps the first pairs of Quora's dev file. Scoring them all would take most of the time."""
    copy = folder / "cs224n"
    copy.mkdir(exist_ok=True)
    for path in (data / "cs224n").glob("*.csv"):
        lines = path.read_bytes().splitlines(keepends=True)
        if path.name == "quora-dev.csv":
            lines = lines[: 1 + _SHORT_QUORA_DEV_PAIRS]
        (copy / path.name).write_bytes(b"".join(lines))
    return ["--dataset", "cs224n", "--data", copy]


def _prepare_few_shot_data(data, folder, seed):
    """Takes a few rows of each class from Banking77's train split, no dev, and the usual test."""
    flags = _prepare_data("banking77", data, folder, seed)
    run_tfbert(folder, "make_records", *flags, f"--random_seed={seed}", "--output_dir=whole")
    train = pd.read_parquet(folder / "whole/category/train.parquet")
    test = pd.read_parquet(folder / "whole/category/test.parquet")

    labelled = train.groupby("label").sample(_FEW_SHOT_ROWS_PER_CLASS, random_state=seed)
    labelled.to_csv(folder / "train.csv")
    train.drop(labelled.index)[["text"]].to_csv(folder / "unlabelled.csv", index=False)
    test.to_csv(folder / "test.csv")
    (folder / "few.toml").write_text('[tasks.intent]\ntrain = "train.csv"\ntest = "test.csv"\n')
    return ["--dataset", "few.toml"]
