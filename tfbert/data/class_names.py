"""The names and descriptions in --classes, from which zero-shot and few-shot learning start."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from tfbert.data.tables.dataframes import read_dataframe
from tfbert.data.tables.table import Table
from tfbert.kinds import kind_of
from tfbert.kinds.class_texts import build_class_texts
from tfbert.kinds.label_spelling import make_class_key, normalize_labels
from tfbert.kinds.labels import map_names_to_classes
from tfbert.runtime.errors import TfbertError, listing
from tfbert.runtime.task import Task
from tfbert.runtime.texts import as_column_names


def parse_class_descriptions(given: str | Sequence[str] | None) -> dict[str, str]:
    """Parses --classes, and returns each class's description, which may be empty, by its name."""
    raw_names = []
    descriptions = []
    for entry in _split_at_commas(as_column_names(given)):
        name, _, description = entry.partition("=")
        raw_names.append(name)
        descriptions.append(description.strip())
    if not raw_names:
        return {}

    names = normalize_labels(raw_names)
    has_repeats = len(set(map(make_class_key, names))) < len(names)
    if len(names) < 2 or "" in names or has_repeats:
        raise TfbertError(
            f"--classes is {listing(map(repr, as_column_names(given)))}. "
            "Give two or more different names, "
            "with spaces between them, and put one that has a space in quotes."
        )
    return dict(zip(names, descriptions, strict=True))


def _split_at_commas(words: Sequence[str]) -> list[str]:
    """Reads `a, b, c` and `a,b,c` as three classes. A comma within one of several words stays."""
    if len(words) == 1 and "=" not in words[0]:
        words = words[0].strip(", ").split(",")
    return [word.strip().strip(",") for word in words if word.strip() != ","]


def match_descriptions(task: Task, descriptions: Mapping[str, str]) -> dict[str, str]:
    """Returns the descriptions of the task's classes, under the task's spellings of their names."""
    names = kind_of(task).get_output_names(task)
    matched = {}
    for given_name, index in map_names_to_classes(names, descriptions).items():
        if index is not None:
            matched[names[index]] = descriptions[given_name]
    return matched


def build_zero_shot_table(task: Task, descriptions: Mapping[str, str]) -> Table:
    """Returns a table with a row for each class, to replace a train table that has no labels."""
    kind = kind_of(task)
    task = kind.fit_task(task, list(descriptions))
    names = kind.get_output_names(task)
    texts = build_class_texts(task, descriptions)
    meaningless = [name for index, name in enumerate(names) if index not in texts]
    if meaningless:
        example = shlex.quote(f"{meaningless[0]}=a lost card")
        raise TfbertError(
            "Without labels, the classes are known only by their names, and "
            f"{listing(map(repr, meaningless))} cannot tell what belongs there. Describe each, as "
            f"in --classes {example}."
        )
    cells: dict[str, Sequence[str]] = {column: [""] * len(names) for column in task.text}
    cells[task.text[0]] = list(texts.values())
    cells[task.label] = names
    return replace(read_dataframe(pd.DataFrame(cells)), path=Path("--classes"))
