"""The types of the columns that `predict` adds, which never depend on what was predicted."""

from collections.abc import Collection, Iterable

import pyarrow as pa

from tfbert.data.tables.table import ColumnType
from tfbert.kinds import kind_of
from tfbert.runtime.class_decoder import (
    ClassDecoder,
    MultilabelDecoder,
    parse_class_values,
)
from tfbert.runtime.prediction_columns import PROBABILITY_PREFIX
from tfbert.runtime.span_decoder import SpanDecoder
from tfbert.runtime.tag_decoder import TagDecoder
from tfbert.runtime.task import Task

_ENTITY = pa.struct(
    {
        "text": pa.string(),
        "type": pa.string(),
        "start": pa.int64(),
        "end": pa.int64(),
        "confidence": pa.float64(),
    }
)
_TYPES_BY_NAME = {
    "probability": pa.float64(),
    "confidence": pa.float64(),
    "abstained": pa.bool_(),
    "unfamiliar": pa.bool_(),
    "evidence": pa.list_(pa.string()),
    "start": pa.int64(),
    "end": pa.int64(),
}


def choose_column_types(
    task: Task, names: Iterable[str], are_words: Collection[bool]
) -> dict[str, ColumnType]:
    """Returns the type of each of these columns.

    `are_words` holds True if any text is a list of words, and False if any is a plain string.
    """
    types = {}
    for name in names:
        if name == "prediction":
            types[name] = _choose_prediction_type(task, are_words)
        elif name.startswith(PROBABILITY_PREFIX) or name.endswith("_probability"):
            types[name] = pa.float64()
        elif name.startswith("top_"):
            types[name] = _choose_class_type(task)
        else:
            types[name] = _TYPES_BY_NAME.get(name)
    return types


def _choose_class_type(task: Task) -> pa.DataType:
    are_numbers = any(isinstance(value, int) for value in parse_class_values(task))
    return pa.int64() if are_numbers else pa.string()


def _choose_prediction_type(task: Task, are_words: Collection[bool]) -> ColumnType:
    decoder = kind_of(task)
    if isinstance(decoder, ClassDecoder | SpanDecoder):
        return _choose_class_type(task)
    if isinstance(decoder, MultilabelDecoder):
        return pa.list_(_choose_class_type(task))
    if isinstance(decoder, TagDecoder) and True not in are_words:
        return pa.list_(_ENTITY)
    if isinstance(decoder, TagDecoder) and False not in are_words:
        return pa.list_(_choose_class_type(task))
    # A regression's number is never missing, so its cells always give one type. Tags among
    # entities become text.
    return None
