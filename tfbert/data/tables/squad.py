"""Reads SQuAD's JSON as a table with a row for each question."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from tfbert.data.tables.header import has_columns
from tfbert.data.tables.json_files import parse_json_document
from tfbert.data.tables.source import BYTE_ORDER_MARK, Source
from tfbert.data.tables.table import Table, warn_of_repaired_surrogates
from tfbert.runtime.cells import repair_surrogates
from tfbert.runtime.errors import TfbertError

_HEADER = ("id", "title", "question", "context", "answers")
_START = re.compile(r'\s*\{.*?"data"\s*:\s*\[\s*\{.*?"paragraphs"\s*:\s*\[', re.DOTALL)
_MAX_START_CHARACTERS = 4096


def is_squad(source: Source, encoding: str) -> bool:
    """Tells whether a file starts as SQuAD's JSON does."""
    if source.suffix != ".json":
        return False
    with source.open_text(encoding) as file:
        start = file.read(_MAX_START_CHARACTERS).removeprefix(BYTE_ORDER_MARK)
    return _START.match(start) is not None


def read_squad(source: Source, encoding: str, implied: Sequence[str]) -> Table:
    """Returns a table of each question's id, title, question, context and answers.

    If `implied` has other names for two texts and a label, the last three columns get those.
    """
    document = parse_json_document(source.path, source.read_json_text(encoding))
    try:
        given_rows = _list_questions(document)
    except (KeyError, TypeError, AttributeError) as error:
        fault = f"lacks the key {error}" if isinstance(error, KeyError) else "has another layout"
        raise TfbertError(
            f"{source.path} starts as SQuAD's JSON does, but {fault}. Each of `data` needs "
            "`paragraphs`, each of those a `context` and `qas`, and each of those a `question`."
        ) from error

    rows = []
    repaired_places = []
    for place, given_row in enumerate(given_rows, 1):
        row = repair_surrogates(given_row)
        rows.append(row)
        if row is not given_row:
            repaired_places.append(place)

    has_other_names = len(implied) == 3 and not has_columns(_HEADER, implied)
    table = Table(
        source.path,
        unit="question",
        header=["id", "title", *implied] if has_other_names else list(_HEADER),
        all_rows=lambda: enumerate(rows, 1),
        place_names=[str(row[0]) for row in given_rows],
    )
    warn_of_repaired_surrogates(table, repaired_places)
    return table


def _list_questions(document: Any) -> list[tuple[Any, ...]]:
    """Returns a row for each question. One without an id gets its number."""
    rows: list[tuple[Any, ...]] = []
    for article in document["data"]:
        for paragraph in article["paragraphs"]:
            for entry in paragraph["qas"]:
                id_ = entry.get("id", len(rows) + 1)
                title = article.get("title")
                answers = _read_answers(entry)
                rows.append((id_, title, entry["question"], paragraph["context"], answers))
    return rows


def _read_answers(entry: Mapping[str, Any]) -> Any:
    if entry.get("is_impossible"):
        return []
    answers = entry.get("answers")
    # Unless the file says that there is no answer, an empty list is a missing label.
    return "" if answers == [] else answers
