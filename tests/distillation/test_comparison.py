"""A student's comparison with its teacher, from the saved runs to the report."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tfbert.distillation.comparison import write_comparison
from tfbert.distillation.teacher import Teacher

TEST_ROWS = "outputs/label/test.parquet"


def spoil_rows(teacher_rows):
    """Returns a student's rows, and what it gains on each over the teacher, who gets all right.

    The first row is gone, as if it were leaked. On the next 8 the student alone is wrong, and on
    the last 16 the label is changed so that both are, which only a paired interval cancels.
    """
    rows = teacher_rows[1:].reset_index(drop=True)
    outputs = np.stack(rows["output"])
    assert (outputs.argmax(axis=1) == rows["label"]).all()
    outputs[:8] = np.roll(outputs[:8], 1, axis=1)
    labels = rows["label"].to_numpy(copy=True)
    labels[-16:] = (labels[-16:] + 1) % 3
    gains = np.repeat([-1.0, 0.0], [8, len(rows) - 8])
    return rows.assign(output=list(outputs), label=labels), gains


def test_a_student_with_a_speedup_is_compared_in_pairs_and_in_int8(command, toy_run, monkeypatch):
    rows, gains = spoil_rows(pd.read_parquet(toy_run / TEST_ROWS))

    def compare_spoiled(run, **arguments):
        rows.to_parquet(run.folder / TEST_ROWS, index=False)
        monkeypatch.delattr(Teacher, "predict")  # the teacher's run has these outputs
        write_comparison(run, **arguments)

    monkeypatch.setattr("tfbert.jobs.distill.write_comparison", compare_spoiled)
    flags = "--num_train_steps=1", "--teacher_texts=1", "--baselines=false", "--output_dir=run"
    command("distill", "--teacher", toy_run, "--speedup=6", *flags)

    stored = json.loads(Path("run/comparison.json").read_text())
    teacher, student, int8_student = stored["systems"]["label"]
    assert teacher["differences"] == {}
    difference = student["differences"]["accuracy"]
    assert difference["value"] == pytest.approx(gains.mean())
    resampled = stats.bootstrap([gains], np.mean, method="percentile", random_state=0)
    low, high = resampled.confidence_interval
    assert (difference["low"], difference["high"]) == pytest.approx((low, high), abs=0.04)

    int8_teacher = stored["int8_teachers"]["label"]
    assert int8_teacher["size"] < student["size"]  # the two have one shape
    ratio = int8_student["texts_a_second"] / int8_teacher["texts_a_second"]
    printed = " ".join(command("report", "--run=run").split())
    page = Path("run/report.html").read_text()
    for text in (printed, page):
        assert f"{ratio:.1f} times the teacher" in text
        assert "Teacher, int8" in text
        assert "clearly worse than its teacher, by 0.205 of accuracy" in text
        assert "--speedup=3" in text
    assert "The teacher, pruned for --speedup 6, taught by" in page
