import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tfbert.data.records.serialization import serialize

SHAPES = st.tuples(st.just(3), st.integers(1, 200))
EDGES = st.sampled_from([0, 1, 127, 128, 16_383, 16_384, 2**21, 2**31 - 1])


@given(
    arrays(np.int32, SHAPES, elements=EDGES | st.integers(0, 40_000)),
    arrays(np.float32, SHAPES, elements=st.floats(width=32, allow_nan=False)),
)
def test_the_bytes_are_protobuf_s_own(ids, weights):
    def example(n):
        result = tf.train.Example()
        result.features.feature["weights"].float_list.value.extend(weights[n])
        result.features.feature["ids"].int64_list.value.extend(ids[n])
        result.features.feature["label"].int64_list.value.append(n)
        return result.SerializeToString(deterministic=True)

    got = serialize({"weights": weights, "ids": ids, "label": np.arange(3)})
    assert got == list(map(example, range(3)))
