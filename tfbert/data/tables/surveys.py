"""The exports of Qualtrics and SurveyMonkey, which have more than one row of headings."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice, takewhile
from typing import Any

from tfbert.data.tables.table import Rows, Table, matches, usual_columns
from tfbert.io.console import say
from tfbert.runtime.cells import as_text
from tfbert.runtime.errors import counted

_RESPONDENT = ("RespondentID", "Respondent ID")  # SurveyMonkey's first column
_OPEN_QUESTION = "Open-Ended Response"
_QUALTRICS_IDS = '{"ImportId":'
# Parquet and JSON need a name for each column. `make_unique` and pandas give these to empty ones.
_EMPTY_HEADING = re.compile(r"|\.\d+|Unnamed: \d+")


def is_of_a_survey(header: Sequence[object]) -> bool:
    """Tells whether a header may be that of an export which says where its text and label are."""
    return any(matches(header, name) for name in _RESPONDENT)


def adapt_survey(table: Table, label: str) -> Table:
    """Returns a survey's export without its further headers, and any other table as it is."""
    top = [(place, list(map(as_text, row))) for place, row in islice(table.rows(), 2)]
    places = [place for place, _ in top]
    for count, (_, cells) in enumerate(top, 1):
        if any(cell.startswith(_QUALTRICS_IDS) for cell in cells):
            return _skip_headers(table, places[:count], "Qualtrics")
    first = top[0][1]
    # Its workbooks, and its older exports, have only the row of questions.
    if any(first[n] == "Response ID" for n in matches(table.header, "ResponseId")):
        return _skip_headers(table, places[:1], "Qualtrics")
    respondents = [n for name in _RESPONDENT for n in matches(table.header, name)]
    has_no_respondent = any(not first[n].strip() for n in respondents)
    headings = zip(table.header, first, strict=True)
    has_choices = any(cell and _is_unnamed(name) for name, cell in headings)
    if has_no_respondent and (has_choices or _OPEN_QUESTION in first or "Response" in first):
        return _read_questions(_skip_headers(table, places[:1], "SurveyMonkey"), first, label)
    return table


def _is_unnamed(heading: str) -> bool:
    return _EMPTY_HEADING.fullmatch(heading) is not None


def _skip_headers(table: Table, places: Sequence[int], tool: str) -> Table:
    def rows() -> Rows:
        return ((place, row) for place, row in table.all_rows() if place > places[-1])

    count = counted(len(places), "more header row")
    say(f"{table.path}: skipped {count} of {tool} ({table.places(places)}).")
    return table.adapt(all_rows=rows, extra_headers=tuple(places))


def _read_questions(table: Table, second_header: Sequence[str], label: str) -> Table:
    """Finds SurveyMonkey's text and label. A question has a column for each of its choices."""
    questions = {
        name: heading
        for name, heading in zip(table.header, second_header, strict=True)
        if heading and not _is_unnamed(name)
    }
    texts = [name for name in questions if questions[name] == _OPEN_QUESTION]
    usual = usual_columns(texts, [name for name in questions if name not in texts])
    table = replace(table, usual=usual)
    question = label if table.has(label) else usual.get("label")
    if question is None:
        return table
    first = table.index(question)
    after = range(first + 1, len(table.header))
    further_choices = takewhile(lambda n: _is_unnamed(table.header[n]) and second_header[n], after)
    indices = [first, *further_choices]
    if len(indices) == 1:
        return table

    def read_choices(_: int, row: Sequence[Any]) -> list[str] | None:
        # Under "Other (please specify)" stand the respondent's own words, which are no class.
        return [second_header[n] for n in indices if as_text(row[n]).strip()] or None

    table = table.with_columns({table.header[first]: read_choices})
    return table.without_columns(indices[1:])
