"""What makes a run faster must leave it the same, or nearly so in half precision."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf

import tfbert
from tests import toys
from tests.outputs import curves, metrics, weights
from tfbert.pretrained.names import WORD_EMBEDDINGS
from tfbert.training import distribute
from tfbert.training.distribute import Cluster
from tfbert.training.plan import repays_steps, row_rounding
from tfbert.training.step import TrainStep, rounded_product

TINY = replace(toys.CONFIG, hidden_size=128)


@pytest.fixture
def trained(command, toy_model, toy_records):
    def run(folder, *flags):
        given = ["--model", toy_model, "--records", toy_records, "--output_dir", folder]
        return command("finetune", *given, "--baselines=false", "--head_fit_rows=0", *flags)

    return run


def assert_same_weights(run, expected, tolerance):
    for name, value in weights(expected).items():
        np.testing.assert_allclose(weights(run)[name], value, atol=tolerance, err_msg=name)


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


@pytest.mark.parametrize("flags", [["--average_weights=false"], ["--layer_decay=0.5"]])
def test_a_pruned_vocabulary_trains_as_the_whole_table_does(trained, monkeypatch, toy_model, flags):
    flags = [*flags, "--num_train_steps=8", "--eval_steps=0", "--weight_decay=5"]
    scores = iter([0.1, 0.9] * 2)  # so a mean is kept, where there is one
    monkeypatch.setattr(
        "tfbert.training.task_evaluator.compute_overall_score", lambda *_: next(scores)
    )
    trained("whole", *flags)
    monkeypatch.setattr("tfbert.models.vocabulary_pruning.MIN_UNUSED_ROWS", 1)
    sizes, real = set(), TrainStep.__call__
    monkeypatch.setattr(
        TrainStep,
        "__call__",
        lambda *a: sizes.add(a[0].trained[WORD_EMBEDDINGS].shape[0]) or real(*a),
    )
    trained("used", *flags)
    assert max(sizes) < len(toys.TOKENS) / 2
    assert_same_weights("used", "whole", 1e-6)
    unused = toys.TOKENS.index("##q")
    before = next(v for k, v in weights(toy_model).items() if "word_embeddings" in k)[unused]
    assert (weights("used")[WORD_EMBEDDINGS][unused] / before).max() < 0.999


@pytest.mark.parametrize(
    ("inputs", "outputs"), [(128, 256), (256, 128), (16, 16), (128, 77), (128, 2)]
)
@pytest.mark.xla
def test_a_rounded_product_and_its_gradients_are_those_of_rounded_operands(inputs, outputs):
    rng = np.random.default_rng(0)
    shapes = (300, inputs), (inputs, outputs), (300, outputs)
    x, kernel, upstream = (rng.normal(size=shape).astype(np.float32) for shape in shapes)

    @tf.function(jit_compile=True)
    def found(x, kernel):
        with tf.GradientTape() as tape:
            tape.watch([x, kernel])
            y = rounded_product(x, kernel)
        return y, *tape.gradient(y, [x, kernel], tf.constant(upstream))

    operands = np.float32 if outputs in (2, 77) else ml_dtypes.bfloat16  # a head is left exact
    a, b, c = (each.astype(operands).astype(float) for each in (x, kernel, upstream))
    for own, expected in zip(found(x, kernel), (a @ b, c @ b.T, a.T @ c), strict=True):
        np.testing.assert_allclose(own, expected, rtol=2**-7, atol=1e-3)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
@pytest.mark.xla
def test_half_precision_learns_as_float32_does(trained, precision):
    flags = "--num_train_steps=60", "--learning_rate=3e-3", "--pooling=mean", "--eval_steps=0"
    trained("exact", *flags)
    assert f"mixed {precision}" in trained("half", *flags, f"--precision={precision}", "--xla")
    exact, half = (list(curves(run, "train")["loss"].values()) for run in ("exact", "half"))
    assert half != exact
    assert half[:10] == pytest.approx(exact[:10], abs=0.02)
    assert metrics("half")["dev"]["label"]["accuracy"] > 0.9


@pytest.mark.parametrize(
    ("has_instructions", "config", "xla", "expected"),
    [
        (True, TINY, True, "bfloat16"),
        (False, TINY, True, "float32"),
        (True, TINY, False, "float32"),
        (True, toys.CONFIG, True, "float32"),
    ],
)
def test_a_cpu_gets_bfloat16_only_where_it_gains(
    monkeypatch, has_instructions, config, xla, expected
):
    monkeypatch.setattr(distribute, "has_bfloat16_instructions", lambda: has_instructions)
    plan = SimpleNamespace(
        settings=tfbert.FinetuneSettings(model="tiny"), compiles=xla, encoder=config
    )
    assert distribute.choose_devices(plan, Cluster()).dtype == expected


def test_only_a_long_run_is_compiled_and_only_a_very_long_one_for_several_shapes():
    assert not repays_steps(TINY, 300, 450)
    assert repays_steps(TINY, 3000, 450)
    assert repays_steps(TINY, 300, 6000)
    sample = [44, 47, 50, 53]
    short, long = (row_rounding(TINY, steps, 128, sample) for steps in (300, 100_000))
    assert len(set(map(short, sample))) == 1
    assert len(set(map(long, sample))) > 1
    assert all(short(rows) >= rows <= long(rows) for rows in range(1, 200))


def test_a_driver_without_libraries_gets_the_line_that_installs_them(trained, monkeypatch):
    (program := Path("nvidia-smi")).touch(0o755)
    monkeypatch.setenv("PATH", str(program.resolve().parent))
    assert "and-cuda" not in trained("hidden", "--num_train_steps=0")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert 'pip install "tensorflow[and-cuda]' in trained("idle", "--num_train_steps=0")


def test_workers_exchange_a_stop_every_few_seconds_and_not_at_every_step(monkeypatch):
    step, exchanges = 0, []
    monkeypatch.setattr(distribute, "time", SimpleNamespace(monotonic=lambda: step / 8))
    cluster = SimpleNamespace(size=2, is_chief=True, sums=lambda *a: exchanges.append(step) or a)
    must_stop = distribute.StopCheck(cluster)
    for step in range(1, 100):
        if must_stop(step >= 20):
            break
    assert exchanges == [1, 17, 33]
