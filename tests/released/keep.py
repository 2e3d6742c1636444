"""Writes what this release stores, for later releases to be tested against.

    python -m tests.released.keep tests/released/v4

Run it when a format version grows. Never change or remove an earlier folder.
"""

import contextlib
import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import tfbert
from tests import processes, toys
from tests.toy_runs import AWKWARD, SHORT
from tfbert.cli import main

TEXTS = [*SHORT, *AWKWARD]
PAIRS = list(zip(TEXTS, reversed(TEXTS), strict=True))
KINDS = {"multilabel": toys.with_labels, "tagging": toys.with_tags, "span": toys.with_answer}


def answers(run):
    model = tfbert.load_run(run)
    given = {task: TEXTS if task == "tea" else PAIRS for task in model.tasks}
    return {
        "embeddings": model.embed(TEXTS).tolist(),
        **{task: model.predict(data, task=task).to_dict("list") for task, data in given.items()},
    }


def answers_to(folder, table):
    """Returns a run's or an ONNX export's predictions for the first rows of a table."""
    found = tfbert.load_run(folder).predict(pd.read_json(table, lines=True).head(8))
    return json.loads(found.to_json(orient="records"))


def do(command, *more):
    if command.startswith(("finetune", "pretrain", "distill")):
        more = *more, "--precision=float32"  # or other processors would train other weights
    assert main([*command.split(), *more]) == 0


def _write_pruned_student():
    """A pruned student of the early exit's run, and its int8 export. Returns their tables."""
    student = "--teacher early-run --speedup 2 --num_train_steps 4 --teacher_texts 64"
    do(f"distill {student} --output_dir pruned-run")
    do("export --run pruned-run --format onnx --quantize int8 --output_dir pruned-onnx")
    return dict.fromkeys(("pruned-run", "pruned-onnx"), "early.jsonl")


def _write_label_columns():
    """A run on weighted rows with two nested label columns, and an export that abstains."""
    rows = [
        {"text": text, "label": label, "tone": "plain" if label == "fair" else "strong"}
        for text, label in toys.reviews(600)
    ]
    for index, row in enumerate(rows):
        row["weight"] = 1 + index % 3
    toys.write_lines(Path("columns.jsonl"), rows)
    making = "make_records --data columns.jsonl --model model --max_seq_length 16 --dev_share 0.3"
    do(f"{making} --label label tone --weight_column weight --output_dir columns-records")
    training = "--model model --records columns-records --num_train_steps 4"
    do(f"finetune {training} --output_dir columns-run")
    do("export --run columns-run --format onnx --target_precision 0.9 --output_dir columns-onnx")
    return dict.fromkeys(("columns-run", "columns-onnx"), "columns.jsonl")


def _write_other_kinds():
    """A run and an ONNX export of each task type, and of each feature that stores something."""
    expected = {}
    for kind, row in KINDS.items():
        table = f"{kind}.jsonl"
        toys.write_lines(Path(table), [row(*each) for each in toys.reviews(60)])
        making = f"make_records --data {table} --kind {kind} --model model --max_seq_length 16"
        do(making, "--dev_share=0.2", "--test_share=0.2", f"--output_dir={kind}-records")
        training = f"--model model --records {kind}-records --num_train_steps 4"
        do(f"finetune {training} --output_dir {kind}-run")
        do(f"export --run {kind}-run --format onnx --output_dir {kind}-onnx")
        expected |= dict.fromkeys((f"{kind}-run", f"{kind}-onnx"), table)
    student = "--teacher multilabel-run --model model --num_train_steps 4 --teacher_texts 64"
    do(f"distill {student} --output_dir student-run")
    do("export --run student-run --format onnx --quantize int8 --output_dir student-onnx")
    expected |= dict.fromkeys(("student-run", "student-onnx"), "multilabel.jsonl")
    toys.write_lines(Path("early.jsonl"), [{"text": t, "label": y} for t, y in toys.reviews(400)])
    making = "make_records --data early.jsonl --model model --max_seq_length 16 --dev_share 0.3"
    do(making, "--output_dir=early-records")
    do("finetune --model model --records early-records --num_train_steps 4 --output_dir early-run")
    do("export --run early-run --format onnx --early_exit --output_dir early-onnx")
    expected |= dict.fromkeys(("early-run", "early-onnx"), "early.jsonl")
    expected |= _write_pruned_student()
    expected |= _write_label_columns()
    stored = {folder: [table, answers_to(folder, table)] for folder, table in expected.items()}
    Path("other-answers.json").write_text(json.dumps(stored) + "\n")


def _write(tasks):
    config = replace(toys.CONFIG, num_hidden_layers=1)
    toys.save_huggingface(Path("model"), toys.huggingface_tensors(config, 0.5), config)
    records = f"make_records --dataset {tasks} --model model --max_seq_length 16"
    do(records, "--output_dir=records")
    do(records, "--pretraining", "--dupe_factor=1", "--output_dir=pretraining-records")
    pretrain = "pretrain --model model --records pretraining-records --num_train_steps 2"
    do(pretrain, "--output_dir=pretraining-run")
    finetune = (
        "finetune --model pretraining-run --records records --num_train_steps 6 --eval_steps 2"
    )
    do(finetune, "--output_dir=run")
    stopped = [*finetune.split(), "--output_dir=unfinished-run", "--precision=float32"]
    processes.finish(processes.start(*stopped, prelude="signal_at_step('SIGINT', 3)"), 130)
    for kind in ("huggingface", "kerashub"):
        do(f"export --run run --task tea --format {kind} --output_dir {kind}")
    _write_other_kinds()

    # People read these, and tfbert does not. The events also name the machine.
    for run in Path().glob("*run"):
        Path(run, "report.html").unlink(missing_ok=True)
        shutil.rmtree(Path(run, "tensorboard"))
    for receipt in Path().rglob(".*tfbert-receipt.json"):  # no later release reads one
        receipt.unlink()
    expected = {run: answers(run) for run in ("run", "pretraining-run")}
    Path("answers.json").write_text(json.dumps(expected) + "\n")
    Path("unfinished-command.txt").write_text(" ".join(stopped) + "\n")


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    with contextlib.chdir(sys.argv[1]), TemporaryDirectory() as scratch:
        _write(toys.write_tasks(Path(scratch)))
