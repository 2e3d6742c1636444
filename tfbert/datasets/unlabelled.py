"""Texts without labels, for the tasks whose columns a table has."""

from collections.abc import Sequence
from pathlib import Path

from tfbert.datasets.examples import open_table
from tfbert.errors import TfbertError
from tfbert.settings.checks import DataFrame
from tfbert.tables.columns import MissingColumnsError
from tfbert.tables.options import TableOptions
from tfbert.tables.source import Source
from tfbert.tasks import Task


def unlabelled_texts(
    data: str | Path | DataFrame, tasks: Sequence[Task], options: TableOptions
) -> dict[str, list[list[str]]]:
    """Each such task's one or two columns. Any other column, a label too, is not read."""
    found, errors = {}, []
    for task in tasks:
        try:
            chunks = [
                each.columns for each in open_table(data, task, options, False).chunks(task.text)
            ]
            found[task.name] = [
                [t for own in parts for t in own] for parts in zip(*chunks, strict=True)
            ]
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
