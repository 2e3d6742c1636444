"""Adapts the exports of Qualtrics and SurveyMonkey, which have more than one row of headings."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from tfbert.data.tables.header import find_columns
from tfbert.data.tables.table import Rows, Table, choose_default_columns
from tfbert.io.console import say
from tfbert.runtime.cells import as_text
from tfbert.runtime.errors import counted

_RESPONDENT = ("RespondentID", "Respondent ID")  # SurveyMonkey's first column
_OPEN_QUESTION = "Open-Ended Response"
_QUALTRICS_IDS = '{"ImportId":'
# Parquet and JSON need a name for each column. `make_unique` and pandas give these to empty ones.
_EMPTY_HEADING = re.compile(r"|\.\d+|Unnamed: \d+")


def is_survey_export(header: Sequence[object]) -> bool:
    """Tells whether a header may be that of an export which says where its text and label are."""
    return any(find_columns(header, name) for name in _RESPONDENT)


def adapt_survey(table: Table, label: str) -> Table:
    """Returns a survey's export without its further headers, and any other table as it is."""
    top = [(place, list(map(as_text, row))) for place, row in islice(table.rows(), 2)]
    places = [place for place, _ in top]
    for count, (_, cells) in enumerate(top, 1):
        if any(cell.startswith(_QUALTRICS_IDS) for cell in cells):
            return _skip_headers(table, places[:count], "Qualtrics")
    _, first_row = top[0]
    # Its workbooks, and its older exports, have only the row of questions.
    response_ids = find_columns(table.header, "ResponseId")
    if any(first_row[index] == "Response ID" for index in response_ids):
        return _skip_headers(table, places[:1], "Qualtrics")
    if _is_surveymonkey_subheader(first_row, table.header):
        table = _skip_headers(table, places[:1], "SurveyMonkey")
        return _read_questions(table, first_row, label)
    return table


def _is_surveymonkey_subheader(row: Sequence[str], header: Sequence[str]) -> bool:
    """Tells whether a row has no respondent, and names the questions' choices or types."""
    respondents = [index for name in _RESPONDENT for index in find_columns(header, name)]
    has_no_respondent = any(not row[index].strip() for index in respondents)
    has_choices = any(cell and _is_unnamed(name) for name, cell in zip(header, row, strict=True))
    has_question_types = _OPEN_QUESTION in row or "Response" in row
    return has_no_respondent and (has_choices or has_question_types)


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
    labels = [name for name in questions if name not in texts]
    default_columns = choose_default_columns(texts, labels)
    table = replace(table, default_columns=default_columns)
    question = label if table.has(label) else default_columns.get("label")
    if question is None:
        return table
    first = table.index(question)
    indices = [first]
    for index in range(first + 1, len(table.header)):
        is_further_choice = _is_unnamed(table.header[index]) and second_header[index]
        if not is_further_choice:
            break
        indices.append(index)
    if len(indices) == 1:
        return table

    def read_choices(_: int, row: Sequence[Any]) -> list[str] | None:
        # Under "Other (please specify)" stand the respondent's own words, which are no class.
        choices = [second_header[index] for index in indices if as_text(row[index]).strip()]
        return choices if choices else None

    table = table.with_columns({table.header[first]: read_choices})
    return table.without_columns(indices[1:])
