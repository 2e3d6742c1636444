"""Infers a task's type where the user has not given --kind."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tfbert.data.tables.conll import CONLL_SUFFIXES
from tfbert.data.tables.file_names import find_table_source
from tfbert.data.tables.label_shapes import count_words
from tfbert.data.tables.squad import is_squad
from tfbert.data.tables.table import SAMPLE_ROWS, Table
from tfbert.runtime.cells import CellError, as_text, parse_label_list, parse_structure
from tfbert.runtime.choices import KindName
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.limits import TOO_DEEP
from tfbert.runtime.tags import OUTSIDE
from tfbert.runtime.task import Task
from tfbert.runtime.texts import as_column_names

_MAX_SMALL_TAG_SET = 50
_MAX_ACCIDENTAL_REPEAT_SHARE = 0.05  # of rows, in which a label may stand twice by mistake


class _ListRow(NamedTuple):
    """A row whose label is a list."""

    text: Any  # a list of words, or else the cell as it is
    labels: list[Any]


def infer_kind_from_keys(keys: Mapping[str, Any], data: object) -> KindName | None:
    """Returns the task type that a task's other keys imply, or the format of its train file."""
    if "label_separator" in keys or len(as_column_names(keys.get("label"))) > 1:
        return "multilabel"
    if not isinstance(data, Path) or not data.is_file():
        return None
    source = find_table_source(data)
    if source.suffix in CONLL_SUFFIXES:
        return "tagging"
    # Some of SQuAD's columns may serve another task type too.
    if len(as_column_names(keys.get("text"))) == 1 or keys.get("label") in ("title", "id"):
        return None
    return "span" if is_squad(source, keys.get("encoding", "utf-8")) else None


def infer_kind_from_labels(table: Table, task: Task) -> KindName | None:
    """Returns tagging or multi-label if the table's labels are lists, and otherwise None."""
    if table.is_multilabel:
        return "multilabel"
    rows = _sample_list_rows(table, task)
    if not rows:
        return None
    are_tags = any(_has_spans(row.labels) for row in rows) or _look_like_tags(rows)
    return "tagging" if are_tags and len(task.text) == 1 else "multilabel"


def _sample_list_rows(table: Table, task: Task) -> list[_ListRow]:
    """Returns the first rows whose labels are lists, or none if the column does not hold lists.

    It reads on until a row has several labels or a plain one, as only such a row settles that.
    """
    text_column = table.index(task.text[0])
    label_column = table.index(task.label)
    sample: list[_ListRow] = []
    has_several_labels = False
    has_plain_label = False
    has_list_in_object = False
    for number, (place, row) in enumerate(table.rows()):
        try:
            labels = parse_label_list(row[label_column])
            text = parse_structure(row[text_column]) if isinstance(labels, list) else None
        except CellError as error:
            advice = " Flatten it." if str(error) == TOO_DEEP else ""
            raise TfbertError(f"{table.place(place)} {error}.{advice}") from None

        if not isinstance(labels, list):
            if table.holds_only_text and as_text(labels).strip():
                has_plain_label = True
        elif len(labels) > 1 or _has_spans(labels):
            sample.append(_ListRow(text, labels))
            has_several_labels = True
            if as_text(row[label_column]).lstrip().startswith("{"):
                has_list_in_object = True
        elif labels and len(sample) < SAMPLE_ROWS:
            sample.append(_ListRow(text, labels))
        if (has_several_labels or has_plain_label) and number >= SAMPLE_ROWS:
            break

    # Among plain labels, one such as [0, 5] is a class's name.
    lists_are_class_names = has_plain_label and not has_list_in_object
    if not has_several_labels or lists_are_class_names:
        return []
    return sample


def _look_like_tags(rows: Sequence[_ListRow]) -> bool:
    """Tells tags from labels: tags come one for each word, from a small set, and repeat."""
    tag_lists = [list(map(str, row.labels)) for row in rows]
    all_tags = [tag for tags in tag_lists for tag in tags]
    if len(set(all_tags)) > max(len(all_tags) / 2, _MAX_SMALL_TAG_SET):
        return False

    aligned_rows = [row for row in rows if count_words(row.text) == len(row.labels)]
    are_word_lists = all(isinstance(row.text, list) for row in rows)
    if are_word_lists and len(aligned_rows) == len(rows):
        return True

    repeating_rows = [tags for tags in tag_lists if len(set(tags)) < len(tags)]
    accidental_repeats = 0 if OUTSIDE in all_tags else _MAX_ACCIDENTAL_REPEAT_SHARE * len(rows)
    return len(repeating_rows) > accidental_repeats and len(aligned_rows) > len(rows) / 2


def _has_spans(labels: Sequence[Any]) -> bool:
    return any(isinstance(label, list | tuple | dict) for label in labels)
