"""Checks that parts have the same columns, and lines up those that stand in another order."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from tfbert.data.tables.parts.opening import JSON_LINES, Part
from tfbert.io.console import warn
from tfbert.runtime.errors import TfbertError, counted, list_quoted

_ADVICE = "Move it away, or give --data a pattern that matches only the parts of one table."


def check_same_layout(part: Part, first: Part) -> None:
    """Refuses a part whose format, partition columns or columns are not those of the first."""
    path = part.table.path
    if part.format != first.format:
        raise TfbertError(
            f"{path} is {part.format}, and {first.table.path} is {first.format}. {_ADVICE}"
        )
    if part.format != JSON_LINES and Counter(part.table.header) != Counter(first.table.header):
        raise build_other_columns_error(path, part.table.header, first)
    if part.partition.keys() != first.partition.keys():
        own_names = list_quoted(part.partition) or "nothing"
        first_names = list_quoted(first.partition) or "nothing"
        raise TfbertError(
            f"{path} is partitioned by {own_names}, and {first.table.path} by {first_names}. "
            f"{_ADVICE}"
        )


def build_other_columns_error(path: Path, header: Sequence[str], first: Part) -> TfbertError:
    """Returns the error for a file whose header is not that of the first part."""
    lacking = Counter(first.table.header) - Counter(header)
    extra = Counter(header) - Counter(first.table.header)
    differences = []
    if lacking:
        differences.append(f"lacks {list_quoted(lacking)}")
    if extra:
        differences.append(f"has {list_quoted(name[:40] for name in extra)}")
    return TfbertError(
        f"{path} has other columns than {first.table.path}: it {', and '.join(differences)}. "
        f"{_ADVICE}"
    )


def join_json_keys(parts: Sequence[Part], text: str) -> list[str]:
    """Returns the keys that any part has, and warns of parts that lack some.

    Spark and BigQuery write no key for a null, so a sparse column may be absent from a whole part.
    A part without the column `text` is taken for another table, and refused.
    """
    keys = list(dict.fromkeys(key for part in parts for key in part.table.header))
    incomplete = [part for part in parts if len(part.table.header) < len(keys)]
    if not incomplete:
        return keys
    with_text = next((part for part in parts if part.table.has(text)), None)
    for part in incomplete:
        if with_text and not part.table.has(text):
            raise build_other_columns_error(part.table.path, part.table.header, with_text)

    table = incomplete[0].table
    lacking = [key for key in keys if key not in table.header]
    message = f"{table.path} lacks {list_quoted(lacking)}, which other parts have."
    if len(incomplete) > 1:
        message += f" Keys are also missing from {counted(len(incomplete) - 1, 'other part')}."
    warn(f"{message} Those cells are read as empty.")
    return keys


def line_up(names: Sequence[str], wanted: Sequence[str]) -> list[int | None]:
    """Returns where each wanted column is among `names`, or None. Namesakes keep their order."""
    indices_by_name: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        indices_by_name.setdefault(name, []).append(index)
    indices: list[int | None] = []
    for name in wanted:
        unused = indices_by_name.get(name)
        indices.append(unused.pop(0) if unused else None)
    return indices
