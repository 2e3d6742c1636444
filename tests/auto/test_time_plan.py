"""Plans for a budget of time, from costs that are given and not measured."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

import tfbert
from tests import toys
from tfbert.auto.time_plan import fit_into_time
from tfbert.data.records.opening import open_record_set
from tfbert.heads.linear_probe.train_vectors import Timing
from tfbert.runtime.model_config import ModelConfig
from tfbert.training.budget import Budget
from tfbert.training.recipe.finetuning import plan_finetuning
from tfbert.training.time_estimates.measured import EncoderCosts
from tfbert.training.workload import measure_workload

COSTS = EncoderCosts(
    replace(toys.CONFIG, num_hidden_layers=12),
    token_seconds=1e-3,
    compile_seconds=0.5,
    flop_seconds=0,
)


def planned(model, folder, seconds, **flags):
    settings, start = tfbert.FinetuneSettings(model=model, **flags), toys.loaded(model)
    start = replace(start, config=ModelConfig(COSTS.config, ()))
    records = open_record_set(folder, toys.VOCABULARY)
    recipe = plan_finetuning(settings, start, records)
    time_plan = fit_into_time(seconds, recipe, records, COSTS, rows_read=64)
    return plan_finetuning(settings, start, records, time_plan.preset)


@pytest.fixture
def plan(toy_model, toy_records):
    return partial(planned, toy_model, toy_records)


def test_more_time_trains_more_and_the_steps_fit_in_it(plan, toy_records):
    tokens = (
        32 * measure_workload(open_record_set(toy_records, toys.VOCABULARY)).row_tokens["label"]
    )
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
    first = plan(60, num_train_steps=100).with_budget(Budget(50, 5, max_steps=300, dev_seconds=1))
    first = replace(first, eval_steps=50)
    timed = [9.0, *[0.2] * 5, 7.0, *[0.2] * 3]  # two of the steps compiled a shape
    later = first.fill_budget(timed, now=20)
    assert (later.num_train_steps, later.eval_steps) == (pytest.approx(10 + 28 / 0.2, abs=1), 75)
    assert [later.schedule.rate(n) for n in range(10)] == [
        first.schedule.rate(n) for n in range(10)
    ]
    assert first.fill_budget(timed, now=-900).num_train_steps == 300
    assert first.fill_budget(timed, now=900).num_train_steps == 20


def test_a_gpu_s_slow_first_batch_is_not_taken_for_the_cost_of_each_compiling(
    toy_model, toy_records
):
    costs = EncoderCosts.from_timings(
        [Timing(1000, 15), *[Timing(1000, 0.003)] * 9], COSTS.config, 1e13
    )
    records = open_record_set(toy_records, toys.VOCABULARY)
    wanted = plan_finetuning(tfbert.FinetuneSettings(model="m"), toys.loaded(toy_model), records)
    flags = fit_into_time(180 - 15 - 20, wanted, records, costs, rows_read=64).preset
    assert flags["frozen_layers"] == 0
    assert flags["num_train_steps"] >= wanted.num_train_steps
