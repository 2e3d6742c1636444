"""The learning rate's default, and its schedule."""

from dataclasses import replace

import pytest

from tests.toys import CONFIG, VOCABULARY
from tests.training.short_runs import make_toy_plan
from tfbert.data.records.opening import open_record_set
from tfbert.training.schedule import Schedule


def test_the_rate_warms_up_and_then_joins_a_fall_from_step_zero():
    rates = [Schedule(1.0, steps=10, warmup_steps=4).rate(step) for step in range(10)]
    assert rates == pytest.approx([0, 0.25, 0.5, 0.75, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1])


def test_a_larger_model_gets_a_lower_rate(toy_records):
    records = open_record_set(toy_records, VOCABULARY)
    shapes = [(2, 128), (4, 256), (4, 512), (12, 768)]
    configs = [replace(CONFIG, num_hidden_layers=n, hidden_size=width) for n, width in shapes]
    rates = [make_toy_plan(records, each).learning_rate for each in configs]
    assert rates == sorted(set(rates), reverse=True)
    assert rates[0] > 1e-4 > rates[-1]
