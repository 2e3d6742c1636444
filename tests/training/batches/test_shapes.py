"""The shapes that batches are given for speed must leave a run the same."""

from dataclasses import replace

import pytest

from tests import toys
from tests.outputs import metrics
from tests.training.short_runs import assert_same_weights
from tfbert.training.step import TrainStep
from tfbert.training.time_estimates.xla import choose_row_rounding, should_compile_training

TINY = replace(toys.CONFIG, hidden_size=128)


@pytest.mark.xla
def test_xla_and_its_one_shape_train_the_same_weights(trained, monkeypatch):
    rows, real = [], TrainStep.__call__

    def step(trainer, steps, rates):
        rows.extend(len(batches[0].packed.input_ids) for batches in steps)
        return real(trainer, steps, rates)

    monkeypatch.setattr(TrainStep, "__call__", step)
    for xla in ("false", "true"):
        trained(xla, f"--xla={xla}", "--num_train_steps=10", "--eval_steps=0", "--dropout=0.1")
    assert len(set(rows[:10])) > 1
    assert len(set(rows[10:])) == 1
    assert_same_weights("true", "false", 2e-5)


def test_tight_rows_train_and_score_as_whole_ones_do(trained, monkeypatch):
    widths, real = [], TrainStep.__call__
    monkeypatch.setattr(
        TrainStep,
        "__call__",
        lambda *a: widths.append(a[1][0][0].packed.input_ids.shape[1]) or real(*a),
    )
    for name, step in (("whole", 1000), ("tight", 1)):
        monkeypatch.setattr("tfbert.models.packing._ROW_LENGTH_STEP", step)
        trained(name, "--xla=false", "--num_train_steps=10", "--eval_steps=0", "--smart=random")
    assert min(widths[10:]) < min(widths[:10])
    assert_same_weights("tight", "whole", 2e-5)
    assert metrics("tight")["test"]["label"] == pytest.approx(
        metrics("whole")["test"]["label"], abs=1e-4
    )


def test_only_a_long_run_is_compiled_and_only_a_very_long_one_for_several_shapes():
    assert not should_compile_training(TINY, 300, 450)
    assert should_compile_training(TINY, 3000, 450)
    assert should_compile_training(TINY, 300, 6000)
    sample = [44, 47, 50, 53]
    short, long = (choose_row_rounding(TINY, steps, 128, sample) for steps in (300, 100_000))
    assert len(set(map(short, sample))) == 1
    assert len(set(map(long, sample))) > 1
    assert all(short(rows) >= rows <= long(rows) for rows in range(1, 200))
