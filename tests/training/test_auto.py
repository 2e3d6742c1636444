"""Plans for a budget of time, from costs that are given and not measured."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfbert
from tests import toys
from tests.outputs import weights
from tfbert.auto import choice as auto
from tfbert.auto.choice import Costs, fit_into
from tfbert.data.records.opening import open_record_set
from tfbert.heads.linear_probe.train_vectors import Timing
from tfbert.models.load import ModelHandle
from tfbert.runtime.model_config import ModelConfig
from tfbert.training.plan import Budget, workload
from tfbert.training.recipe import finetuning_plan

COSTS = Costs(replace(toys.CONFIG, num_hidden_layers=12), token=1e-3, compiling=0.5, flop=0)


def planned(model, folder, seconds, **flags):
    settings, start = tfbert.FinetuneSettings(model=model, **flags), toys.loaded(model)
    start = replace(start, run=replace(start.run, model=ModelConfig(COSTS.config, ())))
    records = open_record_set(folder, toys.VOCABULARY)
    chosen, *_ = fit_into(seconds, finetuning_plan(settings, start, records), records, COSTS, 64)
    return finetuning_plan(settings, start, records, chosen)


@pytest.fixture
def plan(toy_model, toy_records):
    return partial(planned, toy_model, toy_records)


def test_more_time_trains_more_and_the_steps_fit_in_it(plan, toy_records):
    tokens = 32 * workload(open_record_set(toy_records, toys.VOCABULARY)).row_tokens["label"]
    little, some, much = map(plan, (15, 60, 10_000))
    assert little.num_train_steps == 0 < some.num_train_steps < much.num_train_steps
    assert (some.frozen_layers, much.frozen_layers) == (6, 0)
    assert 40 < some.num_train_steps * tokens * 1e-3 * (1 + 2.2 / 2) < 60


def test_flags_win_over_the_budget(plan):
    given = plan(15, num_train_steps=999, frozen_layers=1, head_fit_rows=7, learning_rate=0.5)
    assert (
        given.num_train_steps,
        given.frozen_layers,
        given.head_fit_rows,
        given.learning_rate,
    ) == (
        999,
        1,
        7,
        0.5,
    )


def test_a_head_that_cannot_be_fitted_gets_some_steps_in_any_time(toy_model):
    table = toys.write_lines(Path("t.jsonl"), [toys.with_answer(*e) for e in toys.reviews(99)])
    flags = {"data": table, "kind": "span", "model": toy_model}
    folder = tfbert.make_records(tfbert.MakeRecordsSettings(**flags))
    assert planned(toy_model, folder, 1).num_train_steps > 0


def test_the_warm_up_s_pace_decides_the_length_and_no_rate_before_it(plan):
    first = plan(60, num_train_steps=100).within(Budget(50, 5, most_steps=300, dev_seconds=1))
    first = replace(first, eval_steps=50)
    timed = [9.0, *[0.2] * 5, 7.0, *[0.2] * 3]  # two of the steps compiled a shape
    later = first.at_pace(timed, now=20)
    assert (later.num_train_steps, later.eval_steps) == (pytest.approx(10 + 28 / 0.2, abs=1), 75)
    assert [later.schedule.rate(n) for n in range(10)] == [
        first.schedule.rate(n) for n in range(10)
    ]
    assert first.at_pace(timed, now=-900).num_train_steps == 300
    assert first.at_pace(timed, now=900).num_train_steps == 20


@pytest.fixture
def choose(command, toy_model, monkeypatch):
    """Runs auto with a toy, on a machine of some speed, and returns its output and settings."""
    monkeypatch.setattr(auto, "OPTIONS", (auto.Option(str(toy_model), 1, 16),))
    monkeypatch.setattr(auto, "_LENGTHS", (8, 12, 16, 24))

    monkeypatch.setattr(ModelHandle, "vocabulary", toys.VOCABULARY)

    def run(flops, *flags):
        monkeypatch.setattr(auto, "matrix_flops", lambda _: flops)
        printed = command("finetune", "--model=auto", *flags, "--output_dir=run", "--overwrite")
        return printed, json.loads(Path("run/run.json").read_text())["settings"]

    return run


def test_a_run_that_was_fitted_to_its_pace_is_the_one_that_its_settings_give(
    choose, command, toy_records, monkeypatch
):
    flags = {"pooling": "mean", "head_fit_rows": 64, "num_train_steps": 30, "eval_steps": 10}
    monkeypatch.setattr("tfbert.models.engines._MAX_LIGHT_WIDTH", 0)  # as auto's encoders are not
    monkeypatch.setattr(auto, "fit_into", lambda *_: (flags | {"patience": 0}, 0, ""))
    # Otherwise auto's probe packs its rows for XLA, and some processors then round differently.
    printed, settings = choose(1e11, "--minutes=60", "--records", toy_records, "--xla=false")
    assert f"the time allows {settings['num_train_steps']} steps" in printed
    assert settings["num_train_steps"] > 30
    names = "model", "records", "num_warmup_steps", "patience", "xla", *flags
    command("finetune", *(f"--{name}={settings[name]}" for name in names), "--output_dir=again")
    np.testing.assert_equal(weights("again"), weights("run"))


def test_the_length_is_the_longest_that_the_time_affords_and_that_texts_need(toy_model):
    def lengths(words, is_open=True):
        rows = [(f"{text} {'tea ' * words}", label) for text, label in toys.reviews(100)]
        table = toys.write_table(Path("t.csv"), ["text", "label"], rows)
        tensors = toys.huggingface_tensors(
            config := replace(toys.CONFIG, max_position_embeddings=256)
        )
        model = toys.save_huggingface(Path(f"long-{words}-{is_open}"), tensors, config)
        folder = tfbert.make_records(tfbert.MakeRecordsSettings(data=table, model=model))
        reading = auto._Reading(open_record_set(folder, toys.VOCABULARY), is_open)
        # Train's 80 rows and dev's 10 are read three times, and test's 10 once.
        return [reading.length_for(auto.FALLBACK, 280 * each) for each in (1, 70, 130, 10_000)]

    assert lengths(400) == [48, 64, 128, 256]
    assert lengths(0) == lengths(400, is_open=False) == [128] * 4


def test_a_table_s_records_are_made_again_at_the_chosen_length(
    choose, command, toy_table, monkeypatch
):
    monkeypatch.setattr(auto._Reading, "length_for", lambda *_: 8)
    _, settings = choose(1e11, "--data", toy_table, "--num_train_steps=0")
    assert tfbert.load_tokenizer("run")(["tea"])["input_ids"].shape == (1, 8)
    first, again = (Path(f, "label/test.parquet") for f in ("records/reviews", settings["records"]))
    assert first != again
    assert first.read_bytes() == again.read_bytes()

    Path("run/checkpoint.safetensors").touch()  # as after a kill during the report
    monkeypatch.setattr(auto, "choose", pytest.fail)
    flags = "--model=auto", "--data", toy_table, "--num_train_steps=0", "--output_dir=run"
    assert "Resuming after the last step" in command("finetune", *flags)


def test_the_large_model_is_taken_only_with_the_time_the_memory_and_the_rows(
    choose, toy_records, monkeypatch
):
    toys.save_huggingface(Path("large"))
    monkeypatch.setattr(auto, "LARGE", auto.LARGE._replace(name="large"))
    flags = "--records", toy_records, "--num_train_steps=0"
    assert "large, which needs thousands of rows" in choose(1e15, *flags)[0]
    monkeypatch.setattr(auto, "_LARGE_ROWS", 100)
    assert "large, which would need about" in choose(1e9, *flags)[0]
    monkeypatch.setattr(auto, "read_memory_bytes", lambda: 8e9)
    assert "large, which needs more memory" in choose(1e15, *flags)[0]
    monkeypatch.setattr(auto, "read_memory_bytes", lambda: 32e9)
    assert choose(1e15, *flags)[1]["model"] == "large"


def test_a_gpu_s_slow_first_batch_is_not_taken_for_the_cost_of_each_compiling(
    toy_model, toy_records
):
    costs = Costs.measured([Timing(1000, 15), *[Timing(1000, 0.003)] * 9], COSTS.config, 1e13)
    records = open_record_set(toy_records, toys.VOCABULARY)
    wanted = finetuning_plan(tfbert.FinetuneSettings(model="m"), toys.loaded(toy_model), records)
    flags, *_ = fit_into(180 - 15 - 20, wanted, records, costs, 64)
    assert flags["frozen_layers"] == 0
    assert flags["num_train_steps"] >= wanted.num_train_steps


def test_without_xla_nothing_is_compiled(choose, command, toy_model, toy_records, monkeypatch):
    asked, real = set(), tf.function

    def function(*arguments, jit_compile=None, **options):
        asked.add(bool(jit_compile))
        return real(*arguments, **options)

    monkeypatch.setattr(tf, "function", function)
    monkeypatch.setattr("tfbert.models.devices.has_gpu", lambda: True)
    flags = "--xla=false", "--num_train_steps=2"
    choose(1e11, "--records", toy_records, *flags)
    flags = "--xla=false", "--minutes=0.01", "--teacher_texts=64", "--baselines=false"
    command("distill", "--teacher=run", "--model", toy_model, *flags)
    assert asked == {False}
