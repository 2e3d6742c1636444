"""The types of a prediction's columns, which never depend on what was predicted."""

from collections.abc import Collection
from typing import Any, TypeAlias

import numpy as np

from .class_decoder import parse_class_values
from .prediction_columns import PROBABILITY_PREFIX
from .task import Task

# A scalar type, `[the items' type]` for a list, or `{name: type}` for a struct.
CellType: TypeAlias = "type | list[CellType] | dict[str, CellType]"

_ENTITY: CellType = {"text": str, "type": str, "start": int, "end": int, "confidence": float}
_TYPES_BY_NAME: dict[str, CellType] = {
    "probability": float,
    "confidence": float,
    "abstained": bool,
    "unfamiliar": bool,
    "evidence": [str],
    "start": int,
    "end": int,
}
_ARROW_NAMES = {str: "string", int: "int64", float: "double", np.float32: "float", bool: "bool"}
_SPARK_NAMES = {str: "string", int: "long", float: "double", np.float32: "float", bool: "boolean"}


def choose_cell_type(task: Task, name: str, are_words: Collection[bool]) -> "CellType | None":
    """Returns the type of one of a task's columns, or None if only its cells can tell.

    `are_words` holds True if any text is a list of words, and False if any is a plain string.
    """
    if name == "prediction":
        return _choose_prediction_type(task, are_words)
    if name.startswith(PROBABILITY_PREFIX) or name.endswith("_probability"):
        return float
    if name.startswith("top_"):
        return _choose_class_type(task)
    return _TYPES_BY_NAME.get(name)


def to_arrow_type(cell_type: CellType) -> Any:
    """Returns the type as pyarrow's `DataType`."""
    import pyarrow as pa  # an export does not require it

    if isinstance(cell_type, list):
        return pa.list_(to_arrow_type(cell_type[0]))
    if isinstance(cell_type, dict):
        return pa.struct({name: to_arrow_type(field) for name, field in cell_type.items()})
    return pa.type_for_alias(_ARROW_NAMES[cell_type])


def to_spark_field(name: str, cell_type: CellType) -> dict[str, Any]:
    """Returns a column's description in the JSON form of Spark's schemas."""
    return {"name": name, "type": _to_spark_type(cell_type), "nullable": True, "metadata": {}}


def _to_spark_type(cell_type: CellType) -> Any:
    if isinstance(cell_type, list):
        return {"type": "array", "elementType": _to_spark_type(cell_type[0]), "containsNull": True}
    if isinstance(cell_type, dict):
        fields = [to_spark_field(name, field) for name, field in cell_type.items()]
        return {"type": "struct", "fields": fields}
    return _SPARK_NAMES[cell_type]


def _choose_class_type(task: Task) -> CellType:
    are_numbers = any(isinstance(value, int) for value in parse_class_values(task))
    return int if are_numbers else str


def _choose_prediction_type(task: Task, are_words: Collection[bool]) -> "CellType | None":
    if task.kind in ("classification", "span"):
        return _choose_class_type(task)
    if task.kind == "regression":
        return float
    if task.kind == "multilabel":
        return [_choose_class_type(task)]
    if task.kind == "tagging" and True not in are_words:
        return [_ENTITY]
    if task.kind == "tagging" and False not in are_words:
        return [_choose_class_type(task)]
    return None  # tags among entities, or a task type that is not listed here
