from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import toys
from tfbert.distillation.pruning.cost_model import Timings, choose_allowance, fit_cost_model
from tfbert.runtime.model_config import BertConfig, LayerSize

E5 = BertConfig(30522, 384, num_hidden_layers=12, num_attention_heads=12, intermediate_size=1536)


def time_exactly(base, layer, unit=0.01):
    """A head of 32 values has the weights of 64 units."""

    def seconds(depth, heads, units):
        return base + depth * (layer + (64 * heads + units) * unit)

    return Timings(
        seconds(12, 12, 1536), seconds(12, 3, 384), seconds(12, 1, 16), seconds(1, 1, 16)
    )


def test_the_fit_recovers_the_costs_that_made_the_timings():
    costs = fit_cost_model(E5, time_exactly(base=5, layer=2))
    assert costs.base_seconds == pytest.approx(5)
    assert costs.layer_seconds == pytest.approx(2)
    assert (costs.head_seconds, costs.unit_seconds) == pytest.approx((0.64, 0.01))
    assert costs.estimate_speedup(E5.layer_sizes) == pytest.approx(1)
    assert costs.estimate_speedup([LayerSize(2, 100)]) == pytest.approx(305.48 / 9.28)


@pytest.mark.parametrize(
    ("layer", "speedup", "depth"), [(1.3, 1.2, 11), (1.3, 6, 8), (1.3, 12, 6), (4, 12, 3)]
)
def test_the_allowance_adds_up_to_the_speedup_and_dear_layers_make_it_shallow(
    layer, speedup, depth
):
    timings = time_exactly(base=5, layer=layer)
    allowance = choose_allowance(E5, fit_cost_model(E5, timings), speedup)
    assert allowance.depth == depth
    seconds = 5 + depth * layer + allowance.feature_seconds
    assert timings.teacher / seconds == pytest.approx(speedup, rel=0.01)


def test_layers_are_not_pruned_to_nothing_where_reading_the_text_takes_the_time():
    timings = time_exactly(base=100, layer=1)
    allowance = choose_allowance(E5, fit_cost_model(E5, timings), speedup=6)
    seconds = allowance.depth + allowance.feature_seconds
    assert (timings.teacher - 100) / seconds == pytest.approx(12)


@given(
    st.sampled_from([E5, toys.CONFIG, toys.PRUNED_CONFIG, replace(E5, num_hidden_layers=1)]),
    st.tuples(*[st.floats(1e-5, 1)] * 4),
    st.floats(1.01, 1000),
)
def test_any_timings_give_an_allowance_that_can_be_pruned_to(config, seconds, speedup):
    costs = fit_cost_model(config, Timings(*seconds))
    assert min(costs.layer_seconds, costs.head_seconds, costs.unit_seconds) > 0
    allowance = choose_allowance(config, costs, speedup)
    assert 1 <= allowance.depth <= config.num_hidden_layers
    smallest = costs.estimate_feature_seconds([LayerSize(1, 16)] * allowance.depth)
    whole = costs.estimate_feature_seconds(config.layer_sizes)
    assert smallest <= allowance.feature_seconds <= max(whole / speedup, smallest)
