"""Our reading and writing of TFRecords, beside TensorFlow's."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from tfbert.data.records.framing import frame_records, iter_records
from tfbert.data.records.parsing import FeatureSpec, MismatchError, parse_examples
from tfbert.runtime.errors import TfbertError

RECORDS = [b"", b"tea", bytes(range(256)) * 9]
SPECS = {
    "ids": FeatureSpec((3,)),
    "weights": FeatureSpec((2,), is_float=True),
    "is_real": FeatureSpec((), default=1),
}


def serialize(**features):
    example = tf.train.Example()
    for name, values in features.items():
        feature = example.features.feature[name]
        by_type = {int: feature.int64_list, float: feature.float_list, bytes: feature.bytes_list}
        by_type[type(values[0])].value.extend(values)
    return example.SerializeToString()


def test_a_file_has_the_bytes_that_tensorflow_writes():
    with tf.io.TFRecordWriter("file") as writer:
        for record in RECORDS:
            writer.write(record)
    contents = Path("file").read_bytes()
    assert frame_records(RECORDS) == contents
    stored = list(iter_records(Path("file")))
    assert [data for _, data in stored] == RECORDS
    assert [contents[offset : offset + len(data)] for offset, data in stored] == RECORDS


def test_every_cut_and_every_changed_byte_is_noticed():
    whole = frame_records([b"tea"])
    cut = [whole[:end] for end in range(1, len(whole))]
    changed = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(len(whole))]
    for damaged in cut + changed:
        Path("file").write_bytes(whole + damaged)
        with pytest.raises(TfbertError, match="cut short, altered"):
            list(iter_records(Path("file")))


@pytest.mark.parametrize("count", [0, 1, 50])
def test_a_batch_is_parsed_as_tensorflow_parses_it(count):
    rng = np.random.default_rng(0)
    records = []
    for index in range(count):
        features = {"ids": rng.integers(-5, 2**31, 3).tolist(), "weights": rng.random(2).tolist()}
        features |= {"is_real": [0], "text": [b"\xff"]} if index % 3 else {}
        records.append(serialize(**features))
    tf_specs = {
        name: tf.io.FixedLenFeature(shape, tf.float32 if is_float else tf.int64, default)
        for name, (shape, is_float, default) in SPECS.items()
    }
    expected = tf.io.parse_example(tf.constant(records, tf.string), tf_specs)
    for name, array in parse_examples(records, SPECS).items():
        assert array.shape == expected[name].shape
        np.testing.assert_array_equal(array, expected[name])


@pytest.mark.parametrize(
    "records",
    [
        [serialize(ids=[1, 2]), serialize(ids=[1, 2, 3, 4])],  # the total is right
        [serialize(ids=[1, 2, 3]), serialize(other=[1, 2, 3])],
        [serialize(ids=[1.0, 2.0, 3.0])],
        [serialize(ids=[1, 2, 3])[:-1], serialize(ids=[1, 2, 3])],
        [b"not an example"],
    ],
    ids=["sizes", "missing", "type", "cut", "other"],
)
def test_a_record_of_another_form_is_refused(records):
    with pytest.raises(MismatchError):
        parse_examples(records, {"ids": SPECS["ids"]})
