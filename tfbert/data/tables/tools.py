"""What labelling tools write, as plain tables. A tool is known by its keys, and has one function.

Each adds columns and notes, and keeps every row. One whose answer does not count has no label.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tfbert.data.tables.delimited import as_before_writing
from tfbert.data.tables.table import Table, find_header, usual_columns
from tfbert.runtime.cells import as_text, nested, structured
from tfbert.runtime.errors import TfbertError

REVIEW_COLUMNS = ("suggested_label", "reason")

_DISAGREED = "the annotators differ, and the commonest answer or else the latest was taken"
_REPEATED = "the answer is another one for a text above, and was settled with that"


def is_of_a_tool(header: Sequence[object]) -> bool:
    return any(find_header([header], keys) is not None for keys in _TOOLS)


def adapted(table: Table, label: str) -> Table:
    """`label` is the column that the task asks for."""
    if table.has(*REVIEW_COLUMNS):  # a plain table already, whose labels a person has changed since
        return as_before_writing(table) if table.holds_only_text else table
    for keys, adapt in _TOOLS.items():
        if table.has(*keys) and (found := adapt(table, label)):
            return found
    return table


def _asked(table: Table, label: str) -> str | None:
    """Unless the task names another column, the export's own label."""
    return table.usual.get("label", label) if label == "label" or not table.has(label) else label


def _looked_up(cells: Mapping[int, Any], place: int, row: Sequence[Any]) -> Any:
    return cells.get(place)


def _settled(answers: Iterable[Any]) -> tuple[Any, str]:
    """The commonest of some answers, or of those the last. It has a note if they differ."""

    def essence(answer: Any) -> str:
        if isinstance(answer, list):
            return str(sorted(map(essence, answer)))
        if isinstance(answer, dict):  # a span, whose other keys differ among annotators
            answer = {key: answer.get(key) for key in ("start", "end", "label", "labels")}
        return json.dumps(answer, default=str)

    given = {n: answer for n, answer in enumerate(answers) if answer is not None}
    keys = {n: essence(answer) for n, answer in given.items()}
    votes = Counter(keys.values())
    best = max(reversed(given), key=lambda n: votes[keys[n]], default=-1)
    return given.get(best), _DISAGREED if len(votes) > 1 else ""


def _one_answer_a_task(
    table: Table, key: str, label: str, answer: Callable[[Sequence[Any]], Any], time: str
) -> Table:
    """Where each annotator has a row, a task's first gets the settled answer, and the rest none."""
    tasks, index = defaultdict(list), table.index(key) if table.has(key) else None
    for place, row in table.rows():
        name = "" if index is None else as_text(row[index])
        when = as_text(row[table.index(time)]) if table.has(time) else ""
        if (given := answer(row)) is not None:
            tasks[name or place].append((when, place, given))
    cells, notes = {}, dict(table.notes)
    for rows in tasks.values():
        first, *others = sorted(place for _, place, _ in rows)
        cells[first], notes[first] = _settled(given for *_, given in sorted(rows))
        notes |= dict.fromkeys(others, _REPEATED)
    column = table.header[table.index(label)]
    return replace(table.with_columns({column: partial(_looked_up, cells)}), notes=notes)


# --- Label Studio


_OF_A_VALUE = ("choices", "rating", "number", "text")
_OF_AN_ANNOTATION = {
    *("id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time"),
    *("agreement", "history"),
}


def _label_studio(table: Table, label: str, key: str) -> Table | None:
    """Its JSON. Each field of a task's `data` becomes a column, and so does each control."""
    fields, controls = defaultdict[str, dict[int, Any]](dict), dict[str, None]()
    tasks, notes, shown = {}, {}, set[str]()
    for place, row in table.rows():
        data, annotations = (structured(row[table.index(name)]) for name in ("data", key))
        if not isinstance(data, dict) or not isinstance(annotations or [], list):
            return None
        for name, value in data.items():
            fields[name][place] = value
        try:
            tasks[place] = [_by_control(each, shown) for each in _counting(annotations or [])]
        except (AttributeError, KeyError, TypeError):
            raise TfbertError(
                f"{table.place(place)}: each of Label Studio's `{key}` needs a `result`, and each "
                "of those a `value`. Export the project again."
            ) from None
        controls |= dict.fromkeys(name for answers in tasks[place] for name in answers)
        if annotations and not tasks[place]:
            notes[place] = "every annotation was cancelled, so the row was left out"
        elif any(map(_is_cancelled, annotations or ())):
            notes[place] = "a cancelled annotation was left out"

    texts = [name for name in fields if any(isinstance(c, str) for c in fields[name].values())]
    usual = usual_columns([name for name in texts if name in shown] or texts, list(controls))
    asked = next((name for name in controls if name.casefold() == label.casefold()), None)
    for name in controls:
        given = [_answers([each.get(name) for each in answers]) for answers in tasks.values()]
        has_lists = any(isinstance(each, list) for answers in given for each in answers)
        none: Any = [] if has_lists else None
        fields[name] = {}
        for place, answers in zip(tasks, given, strict=True):
            fields[name][place], note = _settled(none if each is None else each for each in answers)
            if note and name == (asked or usual.get("label")):
                notes[place] = note
    columns = {name: partial(_looked_up, cells) for name, cells in fields.items() if name != "data"}
    return replace(table.with_columns(columns), usual=usual, notes=notes)


def _is_cancelled(annotation: Mapping[str, Any]) -> bool:
    return bool(annotation.get("was_cancelled") or annotation.get("skipped"))


def _counting(annotations: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """The oldest first. Any that is marked as ground truth decides."""
    kept = [each for each in annotations if not _is_cancelled(each)]
    kept = [each for each in kept if each.get("ground_truth")] or kept
    return sorted(kept, key=lambda each: str(each.get("updated_at") or each.get("created_at")))


def _by_control(annotation: Mapping[str, Any], shown: set[str]) -> dict[str, list[Any]]:
    """`shown` gathers the names of what was labelled. A relation has no control."""
    values = defaultdict(list)
    for result in annotation["result"] or ():
        if name := result.get("from_name"):
            values[name].append(dict(result["value"]))
            shown.add(result.get("to_name"))
    return values


def _answers(cells: Sequence[Any]) -> list[Any]:
    """Each as spans, as several names, or as one name or number."""

    def parts(value: Any) -> list[Any]:
        if not isinstance(value, dict) or "start" in value:
            return [value]
        if "taxonomy" in value:
            return ["/".join(map(str, path)) for path in value["taxonomy"]]
        inner = next((value[key] for key in _OF_A_VALUE if key in value), value)
        return inner if isinstance(inner, list) else [inner]

    found = []
    for cell in cells:
        items = [p for each in (cell if isinstance(cell, list) else [cell]) for p in parts(each)]
        found.append(items[0] if len(items) == 1 and not isinstance(items[0], dict) else items)
    return found


def _flat_label_studio(table: Table, label: str) -> Table:
    """Its CSV and JSON-MIN, with a row for each annotation. A field is longer than a label."""
    own = [name for name in table.header if name not in _OF_AN_ANNOTATION]

    def length(name: str) -> float:
        sizes = [len(c) for c in map(structured, table.first_cells(name)) if isinstance(c, str)]
        return sum(sizes) / max(len(sizes), 1)

    texts = [max(own, key=length)] if len(own) == 2 and "text" not in own else own
    text = usual_columns(texts, ()).get("text")
    table = replace(table, usual=usual_columns(texts, [name for name in own if name != text]))
    if not (asked := _asked(table, label)) or not table.has(asked):
        return table
    index, number = table.index(asked), table.index("annotation_id")
    given = _answers([structured(row[index]) for _, row in table.rows()])
    has_lists = any(isinstance(each, list) for each in given)

    def answer(row: Sequence[Any]) -> Any:
        if as_text(row[index]).strip():
            return _answers([structured(row[index])])[0]
        return [] if has_lists and as_text(row[number]).strip() else None

    return _one_answer_a_task(table, "id", asked, answer, "updated_at")


# --- Prodigy


def _prodigy(table: Table, label: str) -> Table | None:
    """Only an accepted answer is true. Of a single label, though, a rejection says no."""
    verdicts = {as_text(cell).strip() for cell in table.first_cells("answer")}
    if not verdicts or not verdicts <= {"accept", "reject", "ignore"}:
        return None
    own = ("spans",) if table.options.has_words else ("accept", "label", "spans")
    table = replace(table, usual=usual_columns((), [name for name in own if table.has(name)][:1]))
    if not (asked := _asked(table, label)) or not table.has(asked):
        return table
    index, at = table.index(asked), table.index("answer")
    rows = [(place, row[at], as_text(row[index])) for place, row in table.rows()]
    denials = list({f"not {name}" for *_, name in rows if name})
    is_binary = asked == "label" and len(denials) == 1 and table.options.takes_names(denials)
    counting = {"accept", "reject"} if is_binary or index == at else {"accept"}

    def answer(row: Sequence[Any]) -> Any:
        if row[at] not in counting:
            return None
        if not as_text(row[index]).strip():
            return [] if asked in ("spans", "accept") else None
        return f"not {row[index]}" if is_binary and row[at] == "reject" else row[index]

    notes = {
        place: f"the answer is {verdict!r}, so the row was left out"
        for place, verdict, _ in rows
        if verdict and verdict not in counting
    }
    table = replace(table, notes=notes)
    return _one_answer_a_task(table, "_task_hash", asked, answer, "_timestamp")


# --- doccano, and chats


def _doccano(table: Table, label: str) -> Table | None:
    """Its CSV has # between labels. Its other formats differ from ours only in their names."""
    if "Comments" not in table.header:
        return None
    names = [name for name in ("label", "entities", "cats") if table.has(name)]
    table = replace(table, usual=usual_columns((), names))
    if not (table.holds_only_text and table.has("label")):
        return table
    index = table.index("label")
    cells = [str(row[index]) for _, row in table.rows()]
    if not any("#" in cell.strip("#") for cell in cells):  # C# is one name
        return table
    return table.with_columns({"label": lambda _, row: row[index] and row[index].split("#")})


def _chat(table: Table, label: str, key: str) -> Table | None:
    """The assistant's last turn is the label, and the user's before that the text."""
    index, texts, labels, notes = table.index(key), {}, dict[int, Any](), dict[int, str]()
    for place, row in table.rows() if not table.has("text") else ():
        turns = structured(row[index]) or []
        if not isinstance(turns, list) or not all(isinstance(each, dict) for each in turns):
            return None
        for turn in turns:
            role = turn.get("role", turn.get("from"))
            content = turn.get("content", turn.get("value"))
            if isinstance(content, list):
                content = " ".join(as_text(nested(part, ["text"])) for part in content).strip()
            if role in ("user", "human"):
                notes |= {place: "only the user's last turn is read"} if place in texts else {}
                texts[place], labels[place] = content, None
            elif role in ("assistant", "gpt", "model"):
                labels[place] = content
    columns = {"text": texts} | ({} if table.has("label") else {"label": labels})
    table = table.with_columns({name: partial(_looked_up, each) for name, each in columns.items()})
    return replace(table, notes=notes) if texts else None


_TOOLS: dict[tuple[str, ...], Callable[[Table, str], Table | None]] = {
    **{("data", key): partial(_label_studio, key=key) for key in ("annotations", "completions")},
    ("id", "annotation_id", "annotator"): _flat_label_studio,
    ("text", "answer"): _prodigy,
    ("id", "text", "Comments"): _doccano,
    **{(key,): partial(_chat, key=key) for key in ("messages", "conversations")},
}
