"""Parses a whole batch of `tf.train.Example` messages at once, without TensorFlow.

Reading each message's fields from Python would be slow. But protobuf merges messages that are
concatenated, so one call can gather a field of all records. For that, the schema here declares a
map's entry as a single message, whose keys and values repeat. `serialization.py` has the real one.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from tfbert.runtime.arrays import Arrays

_Field = descriptor_pb2.FieldDescriptorProto
# Each message's fields, in the order of their numbers. A scalar field repeats, and a message not.
_SCHEMA: dict[str, dict[str, Any]] = {
    "Example": {"features": "Features"},
    "Features": {"entries": "Entries"},
    "Entries": {"keys": _Field.TYPE_BYTES, "values": _Field.TYPE_BYTES},
    "Feature": {"bytes_list": "BytesList", "float_list": "FloatList", "int64_list": "Int64List"},
    "BytesList": {"value": _Field.TYPE_BYTES},
    "FloatList": {"value": _Field.TYPE_FLOAT},
    "Int64List": {"value": _Field.TYPE_INT64},
}
_END_KEY = b"\xff"  # follows each record's keys. It is not UTF-8, so no feature has this name
_END_VALUE = -(2**62)  # follows each record's values, and is exact in float32 too


class FeatureSpec(NamedTuple):
    """What each record must have under one name."""

    shape: tuple[int, ...]
    is_float: bool = False
    default: int | None = None  # for a record without the feature


class MismatchError(Exception):
    """Some record is no Example, or lacks a feature of the right type and size."""


def parse_examples(records: Sequence[bytes], specs: Mapping[str, FeatureSpec]) -> Arrays:
    """Returns an array for each feature, with a row for each record. Integers are int32."""
    keys, values = _gather_entries(records)
    record_indices = np.cumsum(keys == _END_KEY)
    arrays = {}
    for name, spec in specs.items():
        is_own = keys == name.encode()
        rows = record_indices[is_own]
        is_complete = np.array_equal(rows, np.arange(len(records)))
        if not is_complete and spec.default is None:
            raise MismatchError
        array = _parse_values(values[is_own].tolist(), spec)
        if not is_complete:
            given = array
            array = np.full((len(records), *spec.shape), spec.default, given.dtype)
            array[rows] = given
        arrays[name] = array
    return arrays


def describe_example(record: bytes) -> dict[str, FeatureSpec]:
    """Returns the size and the type of each of one record's numeric features."""
    keys, values = _gather_entries([record])
    specs = {}
    for key, value in zip(keys[:-1], values[:-1], strict=True):
        feature = _parse_message("Feature", value)
        is_float = feature.HasField("float_list")
        numbers = feature.float_list if is_float else feature.int64_list
        specs[key.decode(errors="replace")] = FeatureSpec((len(numbers.value),), is_float)
    return specs


def _gather_entries(records: Sequence[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """Returns all features' names and serialized values, with an end after each record."""
    end = _encode_message("Example", features={"entries": {"keys": [_END_KEY], "values": [b""]}})
    entries = _parse_message("Example", end.join([*records, b""])).features.entries
    keys = np.array(entries.keys[:], object)
    values = np.array(entries.values[:], object)
    if len(keys) != len(values) or np.count_nonzero(keys == _END_KEY) != len(records):
        raise MismatchError
    return keys, values


def _parse_values(features: Sequence[bytes], spec: FeatureSpec) -> np.ndarray:
    """Returns the values of one feature of several records, each of which must have as many."""
    list_name = "float_list" if spec.is_float else "int64_list"
    end = _encode_message("Feature", **{list_name: {"value": [_END_VALUE]}})
    merged = _parse_message("Feature", end.join([*features, b""]))
    numbers = np.asarray(getattr(merged, list_name).value)

    width = int(np.prod(spec.shape)) + 1
    if len(numbers) != len(features) * width or (numbers[width - 1 :: width] != _END_VALUE).any():
        raise MismatchError
    rows = numbers.reshape(len(features), width)[:, :-1]
    return rows.astype(np.float32 if spec.is_float else np.int32).reshape(-1, *spec.shape)


def _parse_message(name: str, data: bytes) -> Any:
    try:
        return _build_message_classes()[name].FromString(data)
    except DecodeError as error:
        raise MismatchError from error


def _encode_message(name: str, **fields: Any) -> bytes:
    return _build_message_classes()[name](**fields).SerializeToString()


@cache
def _build_message_classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="merged_example.proto", syntax="proto3")
    for message_name, fields in _SCHEMA.items():
        message = file.message_type.add(name=message_name)
        for number, (name, field_type) in enumerate(fields.items(), start=1):
            if isinstance(field_type, str):
                message.field.add(
                    name=name, number=number, type=_Field.TYPE_MESSAGE, type_name=f".{field_type}"
                )
            else:
                label = _Field.LABEL_REPEATED
                message.field.add(name=name, number=number, type=field_type, label=label)
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())
