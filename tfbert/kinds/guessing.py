"""Which kind a task is, where its user has not said."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tfbert.errors import TfbertError
from tfbert.kinds import KINDS
from tfbert.kinds.tagging.schemes import OUTSIDE
from tfbert.settings.choices import KindName
from tfbert.settings.columns import columns
from tfbert.tables import conll, squad
from tfbert.tables.cells import CellError, as_text, structured
from tfbert.tables.reading import source_of
from tfbert.tables.table import Table
from tfbert.tasks import Task

_ROWS_TO_SEE, _FEW_TAGS = 200, 50
_SHARE_OF_SLIPS = 0.05  # of rows, in which a label may stand twice by mistake


def implied_kind(keys: Mapping[str, Any], data: object) -> KindName | None:
    """By a task's other keys, or by the format of its train file."""
    if "label_separator" in keys or len(columns(keys.get("label"))) > 1:
        return "multilabel"
    if not isinstance(data, Path) or not data.is_file():
        return None
    if (source := source_of(data)).suffix in conll.SUFFIXES:
        return "tagging"
    # Some of SQuAD's columns may serve another kind too.
    has_own = len(columns(keys.get("text"))) == 1 or keys.get("label") in ("title", "id")
    return "span" if not has_own and squad.is_squad(source, keys.get("encoding", "utf-8")) else None


def kind_of_lists(table: Table, task: Task) -> KindName | None:
    """By its labels, where some are lists of several."""
    text, label = table.index(task.text[0]), table.index(task.label)
    seen: list[tuple[Any, list[Any]]] = []
    has_several = False
    for number, (place, row) in enumerate(table.rows()):
        try:
            value = structured(row[label])
            words = structured(row[text]) if isinstance(value, list) else None
        except CellError as error:
            raise TfbertError(f"{table.place(place)} {error}. Flatten it.") from None
        if isinstance(value, list):
            is_several = len(value) > 1 or _has_spans(value)
            if value and (len(seen) < _ROWS_TO_SEE or is_several):
                seen.append((words, value))
            has_several |= is_several
        elif table.holds_only_text and as_text(value).strip():
            return None  # among other words, one such as [0, 5] is a class's name
        if has_several and number >= _ROWS_TO_SEE:
            break
    if not has_several:
        return None
    are_tags = any(_has_spans(tags) for _, tags in seen) or _are_tags(seen)
    return "tagging" if are_tags and len(task.text) == 1 else "multilabel"


def _are_tags(seen: Sequence[tuple[Any, list[Any]]]) -> bool:
    """Tags come one for each word, from a small set. Unlike a text's labels, they repeat."""
    rows = [list(map(str, tags)) for _, tags in seen]
    fits = [len(_words(text)) == len(tags) for text, tags in seen]
    every = [tag for tags in rows for tag in tags]
    if len(set(every)) > max(len(every) / 2, _FEW_TAGS):
        return False
    repeats = sum(len(set(tags)) < len(tags) for tags in rows)
    repeat = repeats > (0 if OUTSIDE in every else _SHARE_OF_SLIPS * len(rows))
    are_lists = all(isinstance(text, list) for text, _ in seen)
    return (repeat and 2 * sum(fits) > len(fits)) or (are_lists and all(fits))


def _has_spans(items: Sequence[Any]) -> bool:
    return any(isinstance(each, list | tuple | dict) for each in items)


def _words(text: Any) -> list[Any]:
    return text if isinstance(text, list) else as_text(text).split()


def kind_of_features(sizes: Mapping[str, int], label_type: str | None) -> KindName | None:
    """By a record's features. Google's scripts write no manifest, so they are all there is."""
    if "start_positions" in sizes or "tag_ids" in sizes:
        return "span" if "start_positions" in sizes else "tagging"
    if label_type == "int64_list":
        return "multilabel" if sizes["label_ids"] > 1 else "classification"
    return "regression" if label_type == "float_list" else None


def bare_task(kind: KindName, labels: int) -> Task:
    """A task for reading records that have so many values in their `label_ids`."""
    names = tuple(map(str, range(labels))) if labels > 1 else ()
    return Task("label", kind=kind, metric=KINDS[kind].OBJECTIVES[0], classes=names)
