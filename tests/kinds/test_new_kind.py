"""A kind that tfbert has never seen, whose label is two numbers, needs no other edit."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests import toys
from tests.outputs import features
from tfbert.kinds import KINDS, regression
from tfbert.kinds.base import Kind, LabelFeature
from tfbert.reports.task_types import VIEWS
from tfbert.reports.task_types.base import TaskView

pytestmark = pytest.mark.plots

POINTS = {"bad": "-1/1", "fair": "0/-1", "good": "1/0"}


class Point(Kind):
    metrics = {"pearson": "Pearson r of x"}  # noqa: RUF012
    objectives = ("pearson",)

    def parse_labels(self, task, cells):
        return np.array([cell.split("/") for cell in cells], float)

    def format_labels(self, task, labels):
        return np.array([f"{x:g}/{y:g}" for x, y in labels], object)

    def get_label_feature(self, task, max_seq_length):
        return LabelFeature("point", np.float32, (2,))

    def get_output_names(self, task):
        return "x", "y"

    def compute_training_loss(self, head, outputs, targets, ops):
        return ops.sum((outputs - targets) ** 2, axis=1)

    def decide(self, task, outputs):
        return outputs

    def decode_columns(self, task, outputs):
        return dict(zip("xy", outputs.T.tolist(), strict=True))

    def tally(self, task, labels, predictions):
        return regression.KIND.tally(task, labels[:, 0], predictions[:, 0])

    def compute_metrics(self, sums):
        return {"pearson": regression.KIND.compute_metrics(sums)["pearson"]}

    def compute_losses(self, task, labels, outputs):
        return np.mean((labels - outputs) ** 2, axis=1)


class PointView(TaskView):
    """Adds one column to the lists of mistakes. All else in the report is the default."""

    def build_mistake_columns(self, labels, outputs):
        return {"true y": labels[:, 1].tolist()}


def test_it_goes_from_a_table_to_a_report_and_answers(command, toy_model, monkeypatch):
    # It borrows a name, since the flags' choices are fixed on import.
    monkeypatch.setitem(KINDS, "regression", Point())
    monkeypatch.setitem(VIEWS, "regression", PointView)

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
        part
        for part in ("<td>Mean label", "<td>N-grams alone", "Furthest", "true y")
        if part not in page
    ] == []
    command("predict", "--run=run", "--data", table, "--output_file=out.csv")
    out = pd.read_csv("out.csv")
    errors = out[["x", "y"]].to_numpy() - Point().parse_labels(None, [label for _, label in rows])
    assert np.abs(errors).mean() < 0.2
