"""A kind that tfbert has never seen, whose label is two numbers, needs no other edit."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from tests import toys
from tests.outputs import features
from tfbert.configs.model import HeadConfig
from tfbert.kinds import KINDS, regression
from tfbert.kinds.interface import LabelFeature
from tfbert.training.losses.tasks import LOSSES

pytestmark = pytest.mark.xla(False)

POINTS = {"bad": "-1/1", "fair": "0/-1", "good": "1/0"}


def by_first(function):
    """Scores and plots take the first of the two numbers."""

    def first(each):
        if isinstance(each, dict):
            return {key: first(value) for key, value in each.items()}
        return each[:, 0] if isinstance(each, np.ndarray) else each

    return lambda *arguments: function(*map(first, arguments))


POINT = vars(regression) | {
    "parse": lambda task, cells: np.array([cell.split("/") for cell in cells], float),
    "spell": lambda task, labels: np.array([f"{x:g}/{y:g}" for x, y in labels], object),
    "label_feature": lambda task, length: LabelFeature("point", np.float32, (2,)),
    "head": lambda task, labels: HeadConfig(task.name, 2),
    "LOSS": "distance",
    "decide": lambda task, outputs: outputs,
    "answers": lambda task, outputs: dict(zip("xy", outputs.T.tolist(), strict=True)),
    "losses": lambda task, labels, outputs: np.mean((labels - outputs) ** 2, axis=1),
    "constant_baseline": lambda labels, count: {"Origin": np.zeros((count, 2))},
    "mistakes": lambda task, labels, outputs: {"Far off": abs(labels - outputs).sum(axis=1)},
    "show": lambda task, labels, outputs: {"true y": labels[:, 1].tolist()},
    "draw_answers": lambda axes, task, labels, outputs: axes.scatter(*outputs.T),
    **{name: by_first(getattr(regression, name)) for name in ("strata", "tally", "draw_labels")},
}


def test_it_goes_from_a_table_to_a_report_and_answers(command, toy_model, monkeypatch):
    # It borrows a name, since the flags' choices are fixed on import.
    monkeypatch.setitem(KINDS, "regression", SimpleNamespace(**POINT))
    monkeypatch.setitem(LOSSES, "distance", lambda _, a, b: tf.reduce_sum((a - b) ** 2, axis=1))
    rows = [(text, POINTS[label]) for text, label in toys.reviews(300)]
    flags = ("--model", toy_model, "--max_seq_length=16")
    table = toys.write_table(Path("t.csv"), ["text", "label"], rows)
    command("make_records", *flags, "--data", table, "--kind=regression")
    assert features(*Path("records/t/label").glob("dev-*"))["point"].shape == (30, 2)

    schedule = ("--learning_rate=3e-3", "--num_train_steps=300", "--train_batch_size=16")
    assert "warning" not in command(
        "finetune", *flags, *schedule, "--pooling=mean", "--output_dir=run"
    )
    page = Path("run/report.html").read_text()
    assert [
        part for part in ("<td>Origin", "<td>TF-IDF", "Far off", "true y") if part not in page
    ] == []
    command("predict", "--run=run", "--data", table, "--output_file=out.csv")
    out = pd.read_csv("out.csv")
    errors = out[["x", "y"]].to_numpy() - POINT["parse"](None, [label for _, label in rows])
    assert np.abs(errors).mean() < 0.2
