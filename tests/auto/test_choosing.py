"""Whole runs of `--model auto`, with a toy encoder on a machine whose speed is given."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfbert
from tests import toys
from tests.outputs import weights
from tfbert.auto import candidates, choosing, lengths, sharing, shortlist, trials
from tfbert.auto.candidates import Candidate
from tfbert.auto.lengths import LengthOptions
from tfbert.auto.time_plan import fit_into_time
from tfbert.models.load import ModelHandle
from tfbert.models.tensorflow_backend import OutOfMemoryError


@pytest.fixture
def choose(command, toy_model, monkeypatch):
    """Runs auto with a toy, on a machine of some speed, and returns its output and settings."""
    monkeypatch.setattr(candidates, "ENGLISH", (Candidate(str(toy_model), 1, 16),))
    monkeypatch.setattr(lengths, "_LENGTHS", (8, 12, 16, 24))

    monkeypatch.setattr(ModelHandle, "vocabulary", toys.VOCABULARY)

    def run(flops, *flags):
        monkeypatch.setattr(choosing, "measure_flops_per_second", lambda xla: flops)
        printed = command("finetune", "--model=auto", *flags, "--output_dir=run", "--overwrite")
        return printed, json.loads(Path("run/run.json").read_text())["settings"]

    return run


def averaged_scores(run):
    history = json.loads(Path(run, "history.json").read_text())["history"]
    return [point["values"] for point in history if point["split"] == "dev_averaged"]


def test_a_run_that_was_fitted_to_its_pace_is_the_one_that_its_settings_give(
    choose, command, toy_records, monkeypatch
):
    flags = {"pooling": "mean", "head_fit_rows": 64, "num_train_steps": 30, "eval_steps": 10}
    monkeypatch.setattr("tfbert.models.engines._MAX_LIGHT_WIDTH", 0)  # as auto's encoders are not

    def fit_to_flags(*arguments, **keywords):
        time_plan = fit_into_time(*arguments, **keywords)
        return replace(time_plan, preset=flags | {"patience": 0}, closing_seconds=0)

    monkeypatch.setattr(choosing, "fit_into_time", fit_to_flags)
    # Otherwise auto's probe packs its rows for XLA, and some processors then round differently.
    given = "--minutes=60", "--records", toy_records, "--xla=false", "--average_weights"
    printed, settings = choose(1e11, *given)
    assert f"the time allows {settings['num_train_steps']} steps" in printed
    assert settings["num_train_steps"] > 30
    names = "model", "records", "num_warmup_steps", "patience", "xla", "average_weights", *flags
    command("finetune", *(f"--{name}={settings[name]}" for name in names), "--output_dir=again")
    np.testing.assert_equal(weights("again"), weights("run"))
    assert averaged_scores("again") == averaged_scores("run") != []


def test_a_table_s_records_are_made_again_at_the_chosen_length(
    choose, command, toy_table, monkeypatch
):
    monkeypatch.setattr(LengthOptions, "choose", lambda *_: 8)
    _, settings = choose(1e11, "--data", toy_table, "--num_train_steps=0")
    assert tfbert.load_tokenizer("run")(["tea"])["input_ids"].shape == (1, 8)
    first, again = (Path(f, "label/test.parquet") for f in ("records/reviews", settings["records"]))
    assert first != again
    assert first.read_bytes() == again.read_bytes()

    Path("run/checkpoint.safetensors").touch()  # as after a kill during the report
    monkeypatch.setattr(sharing, "choose", pytest.fail)
    flags = "--model=auto", "--data", toy_table, "--num_train_steps=0", "--output_dir=run"
    assert "Resuming after the last step" in command("finetune", *flags)


def test_the_large_model_is_taken_only_with_the_time_the_memory_and_the_rows(
    choose, toy_records, monkeypatch
):
    toys.save_huggingface(Path("large"))
    monkeypatch.setattr(candidates, "LARGE", replace(candidates.LARGE, name="large"))
    flags = "--records", toy_records, "--num_train_steps=0"
    assert "large, which needs thousands of rows" in choose(1e15, *flags)[0]
    monkeypatch.setattr(shortlist, "_LARGE_MIN_ROWS", 100)
    assert "large, which would need about" in choose(1e9, *flags)[0]
    monkeypatch.setattr(shortlist, "read_memory_bytes", lambda: 8e9)
    assert "large, which needs more memory" in choose(1e15, *flags)[0]
    monkeypatch.setattr(shortlist, "read_memory_bytes", lambda: 32e9)
    assert choose(1e15, *flags)[1]["model"] == "large"


@pytest.fixture
def large_flags(toy_records, monkeypatch):
    """Offers toys as the large encoder and the fallback, and returns flags that suit both."""
    for name in ("LARGE", "FALLBACK"):
        folder = toys.save_huggingface(Path(name.lower()))
        monkeypatch.setattr(candidates, name, replace(getattr(candidates, name), name=str(folder)))
    monkeypatch.setattr(shortlist, "_LARGE_MIN_ROWS", 100)
    return "--records", toy_records, "--num_train_steps=0", "--baselines=false"


@pytest.mark.parametrize(
    ("gpus", "host", "chosen"),
    [
        ([7e9], 64e9, "toy"),
        ([15e9], 12e9, "large"),
        ([7e9] * 8, 64e9, "large"),
        ([1e7], 64e9, "fallback"),
    ],
)
def test_the_gpu_s_memory_decides_and_not_the_host_s(
    choose, large_flags, monkeypatch, gpus, host, chosen
):
    monkeypatch.setattr(choosing, "has_gpu", lambda: True)
    monkeypatch.setattr(choosing, "list_memory_limits", lambda device_type: gpus)
    monkeypatch.setattr(shortlist, "read_memory_bytes", lambda: host)
    printed, settings = choose(1e15, *large_flags, "--train_batch_size=256")
    assert Path(settings["model"]).name == chosen
    assert ("GB of GPU memory" in printed) == (chosen != "large")


def test_an_encoder_that_runs_out_of_memory_gives_way_to_a_smaller_one(
    choose, refused, large_flags, monkeypatch
):
    too_large, real = {"large", "toy"}, trials._run_trial

    def run_trial(situation, start, **keywords):
        if Path(start.name).name in too_large:
            raise OutOfMemoryError("Predicting ran out of memory.")
        return real(situation, start, **keywords)

    monkeypatch.setattr(trials, "_run_trial", run_trial)
    monkeypatch.setattr(shortlist, "read_memory_bytes", lambda: 64e9)
    printed, settings = choose(1e15, *large_flags)
    assert printed.count("which ran out of memory in its trial") == 2
    assert settings["model"] == "fallback"
    too_large.add("fallback")
    assert "Predicting ran out of memory" in refused("finetune", "--model=auto", *large_flags)


def test_without_xla_nothing_is_compiled(choose, command, toy_model, toy_records, monkeypatch):
    asked, real = set(), tf.function

    def function(*arguments, jit_compile=None, **options):
        asked.add(bool(jit_compile))
        return real(*arguments, **options)

    monkeypatch.setattr(tf, "function", function)
    monkeypatch.setattr("tfbert.models.tensorflow_backend.has_gpu", lambda: True)
    flags = "--xla=false", "--num_train_steps=2"
    choose(1e11, "--records", toy_records, *flags)
    flags = "--xla=false", "--minutes=0.01", "--teacher_texts=64", "--baselines=false"
    command("distill", "--teacher=run", "--model", toy_model, *flags)
    assert asked == {False}
