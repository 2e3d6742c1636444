"""Plans for a budget of time, from costs that are given and not measured."""

from dataclasses import replace
from pathlib import Path

import pytest

import tfbert
from tests import toys
from tfbert.records.record_set import open_record_set
from tfbert.runs.start import load_start
from tfbert.training.budget import Costs, schedule
from tfbert.training.recipe import with_recipe
from tfbert.training.workload import workload

COSTS = Costs(replace(toys.CONFIG, num_hidden_layers=12), token=1e-3, compiling=0.5, flop=0)


@pytest.fixture
def plan(toy_model, toy_records):
    records = open_record_set(toy_records, toys.VOCABULARY)

    def within(seconds, **flags):
        given = tfbert.FinetuneSettings(model=toy_model, **flags)
        wanted = with_recipe(given, load_start(given), records)
        return schedule(given, wanted, records, workload(records), COSTS, 64, seconds)[0]

    return within


def test_more_time_trains_more_and_the_steps_fit_in_it(plan, toy_records):
    tokens = 32 * workload(open_record_set(toy_records, toys.VOCABULARY)).row_tokens["label"]
    little, some, much = map(plan, (15, 60, 10_000))
    assert little.num_train_steps == 0 < some.num_train_steps < much.num_train_steps
    assert (some.frozen_layers, much.frozen_layers) == (6, 0)
    assert 40 < some.num_train_steps * tokens * 1e-3 * (1 + 2.2 / 2) < 60


def test_flags_win_over_the_budget(plan):
    own = plan(15, num_train_steps=999, frozen_layers=1, head_fit_rows=7, learning_rate=0.5)
    assert (own.num_train_steps, own.frozen_layers, own.head_fit_rows, own.learning_rate) == (
        999,
        1,
        7,
        0.5,
    )


def test_a_head_that_cannot_be_fitted_gets_some_steps_in_any_time(toy_model):
    table = toys.write_lines(Path("t.jsonl"), [toys.with_answer(*e) for e in toys.reviews(99)])
    flags = {"data": table, "kind": "span", "model": toy_model}
    folder = tfbert.make_records(tfbert.MakeRecordsSettings(**flags))
    records, given = (
        open_record_set(folder, toys.VOCABULARY),
        tfbert.FinetuneSettings(model=toy_model),
    )
    wanted = with_recipe(given, load_start(given), records)
    assert schedule(given, wanted, records, workload(records), COSTS, 64, 1)[0].num_train_steps > 0
