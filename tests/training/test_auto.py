"""Plans for a budget of time, from costs that are given and not measured."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

import tfbert
from tests import toys
from tfbert.data.record_set import open_record_set
from tfbert.runtime.config import ModelConfig
from tfbert.training.auto import Costs, fit_into
from tfbert.training.plan import workload
from tfbert.training.recipe import finetuning_plan

COSTS = Costs(replace(toys.CONFIG, num_hidden_layers=12), token=1e-3, compiling=0.5, flop=0)


def planned(model, folder, seconds, **flags):
    settings, start = tfbert.FinetuneSettings(model=model, **flags), toys.loaded(model)
    start = replace(start, run=replace(start.run, model=ModelConfig(COSTS.config, ())))
    records = open_record_set(folder, toys.VOCABULARY)
    chosen, _ = fit_into(seconds, finetuning_plan(settings, start, records), records, COSTS, 64)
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
