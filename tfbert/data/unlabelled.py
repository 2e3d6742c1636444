"""What a task has beside labels: its classes' names, unlabelled texts, and `review`'s marks."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from tfbert.data.examples import open_table
from tfbert.data.seen import row_keys
from tfbert.data.tables import frame_table
from tfbert.data.tables.reviewed import RANDOM, TYPICAL, UNCERTAIN
from tfbert.data.tables.source import Source
from tfbert.data.tables.table import MissingColumnsError, Table
from tfbert.kinds import kind_of
from tfbert.kinds.labels import class_indices, class_key, name_texts, tidy
from tfbert.runtime.cells import as_text, joined_texts, taken
from tfbert.runtime.config import Task, Texts, columns
from tfbert.runtime.errors import TfbertError, listing
from tfbert.settings import DataFrame, TableOptions

_MOST_TEXTS = 50_000


@dataclass(frozen=True)
class Pool:
    texts: Texts  # none is a copy of another, or of a labelled row
    descriptions: Mapping[str, str]  # by class
    has_labels: bool = True  # or else the train rows are the classes' names


def described_classes(given: str | Sequence[str] | None) -> dict[str, str]:
    """From --classes: each one's description, which may be empty."""
    parts = [each.partition("=") for each in _split_at_commas(columns(given))]
    names = tidy([name for name, _, _ in parts])
    if parts and ("" in names or not 1 < len(names) == len(set(map(class_key, names)))):
        raise TfbertError(
            f"--classes is {listing(map(repr, columns(given)))}. Give two or more different names, "
            "with spaces between them, and put one that has a space in quotes."
        )
    return {name: each[2].strip() for name, each in zip(names, parts, strict=True)}


def _split_at_commas(words: Sequence[str]) -> list[str]:
    """Reads `a, b, c` and `a,b,c` as three classes. A comma within one of several words stays."""
    if len(words) == 1 and "=" not in words[0]:
        words = words[0].strip(", ").split(",")
    return [word.strip().strip(",") for word in words if word.strip() != ","]


def by_class(task: Task, descriptions: Mapping[str, str]) -> dict[str, str]:
    """Under the task's own spellings."""
    names = kind_of(task).output_names(task)
    places = class_indices(names, descriptions)
    return {names[n]: descriptions[given] for given, n in places.items() if n is not None}


def names_table(task: Task, descriptions: Mapping[str, str]) -> Table:
    """Without labels, a row for each class stands in the train table's place."""
    task = kind_of(task).fitted(task, list(descriptions))
    names, texts = kind_of(task).output_names(task), name_texts(task, descriptions)
    if blank := [name for n, name in enumerate(names) if n not in texts]:
        raise TfbertError(
            "Without labels, the classes are known only by their names, and "
            f"{listing(map(repr, blank))} cannot tell what belongs there. Describe each, as in "
            f"--classes {shlex.quote(f'{blank[0]}=a lost card')}."
        )
    cells = dict.fromkeys(task.text, "") | {task.text[0]: list(texts.values()), task.label: names}
    return replace(frame_table(pd.DataFrame(cells)), path=Path("--classes"))


def pool_texts(task: Task, parts: Sequence[Texts], labelled: pd.Series) -> Texts:
    """`labelled` has the keys of the labelled rows, in every split."""
    texts = joined_texts([[] for _ in task.text], *parts)
    keys = pd.Series(row_keys(task, texts))
    is_filled = np.array([any(map(str.strip, row)) for row in zip(*texts, strict=True)], bool)
    rows = np.flatnonzero(is_filled & ~keys.isin(labelled) & ~keys.duplicated())
    # In a random order, so that a run which reads only the first has a fair sample.
    return taken(texts, np.random.default_rng(0).permutation(rows)[:_MOST_TEXTS])


def reasons(table: Table, among: Sequence[str] = (TYPICAL, UNCERTAIN, RANDOM)) -> dict[int, str]:
    """In a file that `review` wrote, why each row has been on top, by its place."""
    if table.review_columns is None:
        return {}
    cells = table.cells(table.review_columns.reason, "review")
    found = {n: re.search("|".join(among), as_text(cell)) for n, cell in cells.items()}
    return {place: match[0] for place, match in found.items() if match}


def unlabelled_texts(
    data: str | Path | DataFrame, tasks: Sequence[Task], options: TableOptions
) -> dict[str, list[list[str]]]:
    """Each such task's columns. Any other column, a label too, is not read."""
    found, errors = {}, []
    for task in tasks:
        try:
            chunks = open_table(data, task, options, False).chunks(task.text)
            found[task.name] = joined_texts(*(each.columns for each in chunks))
        except TfbertError as error:
            errors.append(error)
    if found and all(isinstance(error, MissingColumnsError) for error in errors):
        return found
    singles = [task.name for task in tasks if len(task.text) == 1]
    is_lines = isinstance(data, str | Path) and Source(Path(data)).suffix == ".txt"
    if found or not (singles and is_lines and Path(str(data)).is_file()) or options.is_delimited:
        raise next((e for e in errors if not isinstance(e, MissingColumnsError)), errors[0])
    lines = Source(Path(str(data))).lines(options.encoding)
    texts = [text for line in lines if (text := line.strip())]
    return {name: [texts] for name in singles}
