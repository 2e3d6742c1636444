"""SQuAD's JSON, 1.1 and 2.0, as a table with a row for each question."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from tfbert.errors import TfbertError
from tfbert.tables.cells import mended
from tfbert.tables.columns import find_header
from tfbert.tables.source import Source
from tfbert.tables.table import Table, warn_of_mended

_HEADER = ("id", "title", "question", "context", "answers")
_START = re.compile(r'\s*\{.*?"data"\s*:\s*\[\s*\{.*?"paragraphs"\s*:\s*\[', re.DOTALL)


def is_squad(source: Source, encoding: str) -> bool:
    if source.suffix != ".json":
        return False
    with source.text(encoding) as file:
        return bool(_START.match(file.read(4096).removeprefix("\ufeff")))


def read_squad(source: Source, encoding: str, implied: Sequence[str]) -> Table:
    """A task of two texts finds the question, the passage and the answers under its own names."""
    text = source.document(encoding)
    try:
        found = list(_questions(json.loads(text)))
    except ValueError as error:
        raise TfbertError(f"{source.path} is not valid JSON ({error}). Correct it.") from error
    except (KeyError, TypeError, AttributeError) as error:
        fault = f"lacks the key {error}" if isinstance(error, KeyError) else "has another layout"
        raise TfbertError(
            f"{source.path} starts as SQuAD's JSON does, but {fault}. Each of `data` needs "
            "`paragraphs`, each of those a `context` and `qas`, and each of those a `question`."
        ) from error
    has_own_names = len(implied) == 3 and find_header([_HEADER], implied) is None
    header = [*_HEADER[:2], *implied] if has_own_names else list(_HEADER)
    rows, ids = list(map(mended, found)), [str(row[0]) for row in found]
    table = Table(source.path, "question", header, lambda: enumerate(rows, 1), place_names=ids)
    warn_of_mended(table, [n + 1 for n, row in enumerate(rows) if row is not found[n]])
    return table


def _questions(document: Any) -> Iterator[Sequence[Any]]:
    number = 0
    for article in document["data"]:
        for paragraph in article["paragraphs"]:
            for each in paragraph["qas"]:
                number += 1
                answers = [] if each.get("is_impossible") else each.get("answers")
                # Without the word that there is none, an empty list is as an empty cell.
                answers = "" if answers == [] and not each.get("is_impossible") else answers
                texts = each["question"], paragraph["context"]
                yield each.get("id", number), article.get("title"), *texts, answers
