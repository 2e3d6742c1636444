"""`OnnxOps` against NumPy, where a function takes more than one node."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfbert.models.onnx.builder import GraphBuilder
from tfbert.models.onnx.ops import OnnxOps
from tfbert.models.onnx.tensor import Tensor
from tfbert.runtime.onnx_session import open_session


def compile_rule(rule):
    """Turns a function of `ops` and a vector of integers into one that runs as a graph."""
    graph = GraphBuilder("test")
    ops = OnnxOps(graph)
    results = rule(ops, Tensor(ops, graph.add_input("x", ["n"]), np.int64, ndim=1))
    for index, result in enumerate(results):
        graph.add_output(f"y{index}", result.name, [f"size{index}"], result.dtype)
    session = open_session(graph.build_model().SerializeToString(), threads=1)
    return lambda x: session.run(None, {"x": np.int64(x)})


UNIQUE = compile_rule(lambda ops, x: ops.unique(x, return_inverse=True))
REPEAT = compile_rule(lambda ops, x: [ops.repeat(10 * ops.arange(ops.size(x)), x)])


@given(st.lists(st.integers(0, 5), max_size=40), st.sampled_from([1, 2**42, None]))
def test_unique_gives_each_value_once_also_where_all_share_a_slot(digits, step):
    slot_count = 8 * len(digits) + 3
    values = [digit * (step or slot_count) for digit in digits]
    distinct, inverse = UNIQUE(values)
    assert distinct.tolist() == list(dict.fromkeys(values))
    assert distinct[inverse].tolist() == values


@given(st.lists(st.integers(0, 3), max_size=12))
def test_repeat_takes_counts_of_zero(counts):
    [repeated] = REPEAT(counts)
    assert repeated.tolist() == np.repeat(10 * np.arange(len(counts)), np.int64(counts)).tolist()


def test_a_rule_cannot_branch_on_a_tensor():
    with pytest.raises(TypeError, match="has no value"):
        compile_rule(lambda ops, x: [x if ops.size(x) > 0 else x + 1])
