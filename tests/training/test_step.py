"""Steps that are made together and taken in one call are those that were taken one by one."""

import pickle
import signal
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfbert
from tests import processes
from tests.outputs import curves, weights
from tfbert.models import keras_engine
from tfbert.training.plan import Plan
from tfbert.training.step import TrainStep

BENCHMARK = Path(__file__).parents[2] / "benchmarks/gpu.py"
SCHEDULE = "--num_train_steps=121", "--eval_steps=0", "--save_checkpoints_steps=0"


@pytest.mark.parametrize(
    "flags",
    [
        ["finetune", "--gradient_accumulation_steps=3", "--token_dropout=0.1", "--ngrams=false"],
        ["finetune", "--task_sampling=size", "--ngrams=false"],
        ["pretrain", "--dynamic_masking", "--train_batch_size=2", "--xla=false"],
    ],
)
def test_the_weights_and_curves_are_the_same(command, request, toy_model, monkeypatch, flags):
    name = "multitask_records" if flags[0] == "finetune" else "pretraining_records"
    flags = [*flags, "--model", toy_model, "--records", request.getfixturevalue(name)]
    flags += ["--num_train_steps=22", "--eval_steps=9", *["--baselines=false"] * (name[0] == "m")]
    sizes, real = [], TrainStep.__call__
    monkeypatch.setattr(TrainStep, "__call__", lambda *a: sizes.append(len(a[1])) or real(*a))
    monkeypatch.setattr("tfbert.training.loop._TRAIN_POINTS", 3)
    command(*flags, "--output_dir=together")
    assert sum(sizes) == 22 > len(sizes)
    monkeypatch.setattr(Plan, "count_steps_per_call", lambda *_: 1)
    monkeypatch.setattr(Plan, "steps_made_together", 1)
    command(*flags, "--output_dir=apart")
    np.testing.assert_equal(weights("together"), weights("apart"))
    for split in ("train", "dev"):
        found, expected = (curves(run, split) for run in ("together", "apart"))
        for tag in expected.keys() - {"examples_per_second"}:
            assert found[tag] == pytest.approx(expected[tag], rel=1e-5), tag


def test_a_signal_within_a_call_saves_at_its_end_and_the_run_resumes_exactly(
    command, toy_model, toy_records
):
    flags = "finetune", f"--model={toy_model}", f"--records={toy_records}", *SCHEDULE, "--xla=false"
    stopped = processes.start(*flags, "--output_dir=run", prelude="signal_at_step('SIGTERM', 4)")
    command(*flags, "--output_dir=unbroken")
    assert "Saved step 9" in processes.finish(stopped, 128 + signal.SIGTERM)
    command(*flags, "--output_dir=run")
    np.testing.assert_equal(weights("run"), weights("unbroken"))


def test_tf32_is_off_for_steps_and_scores_and_then_as_it_was(
    command, toy_model, toy_records, monkeypatch
):
    is_on, found = tf.config.experimental.tensor_float_32_execution_enabled, set()

    def spy(owner, name):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a: found.add((name, is_on())) or real(*a))

    monkeypatch.setattr("tfbert.models.engines._MAX_LIGHT_WIDTH", 0)  # as on a GPU
    spy(keras_engine._Replica, "_pack")
    spy(TrainStep, "_run_step")
    command("finetune", "--model", toy_model, "--records", toy_records, "--num_train_steps=1")
    assert found == {("_pack", False), ("_run_step", False)}
    assert is_on()


def test_on_jax_and_without_tensorflow_a_step_is_the_same(toy_model, toy_records, monkeypatch):
    taken, real = [], TrainStep.__call__

    def step(trainer, steps, rates):
        before, results = trainer.read_weights(), real(trainer, steps, rates)
        taken.extend([trainer.model.config, before, steps[0][0], rates[0], trainer.read_weights()])
        return results

    monkeypatch.setattr(TrainStep, "__call__", step)
    flags = {"recipe": "google", "num_train_steps": 1, "baselines": False, "learning_rate": 0.01}
    tfbert.finetune(tfbert.FinetuneSettings(model=toy_model, records=toy_records, **flags))
    Path("step").write_bytes(pickle.dumps(taken[:4]))
    program = f"""
        import pickle, runpy, jax, numpy as np
        trainer = runpy.run_path({str(BENCHMARK)!r})["trainer"]
        config, weights, batch, rate = pickle.load(open("step", "rb"))
        steps, state = trainer(config, weights, "float32", rate)
        np.savez("after.npz", **steps(state, jax.tree.map(lambda each: each[None], batch))[0])
    """
    processes.python(program, ["tensorflow"], KERAS_BACKEND="jax", JAX_PLATFORMS="cpu")
    after = np.load("after.npz")
    assert max(abs(after[name] - before).max() for name, before in taken[1].items()) > 0.01
    for name, expected in taken[4].items():
        np.testing.assert_allclose(after[name], expected, atol=2e-4, err_msg=name)
