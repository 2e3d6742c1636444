"""Label Studio's exports: its JSON, and its flat CSV and JSON-MIN."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tfbert.data.tables.table import Table, choose_default_columns
from tfbert.data.tables.tools.annotators import find_label_column, settle, settle_rows
from tfbert.runtime.cells import as_text, parse_structure
from tfbert.runtime.errors import TfbertError

_KEYS_OF_A_VALUE = ("choices", "rating", "number", "text")
_COLUMNS_OF_AN_ANNOTATION = {
    "id",
    "annotator",
    "annotation_id",
    "created_at",
    "updated_at",
    "lead_time",
    "agreement",
    "history",
}

_Values = dict[str, list[Any]]  # what one annotation holds, by the name of the control


@dataclass(frozen=True)
class _StudioExport:
    """The tasks and annotations of Label Studio's JSON."""

    fields: dict[str, dict[int, Any]]  # the tasks' `data`, by name and then by place
    annotations: dict[int, list[_Values]]  # those that count, by place
    labelled_fields: set[str]
    notes: dict[int, str]


def adapt_label_studio(table: Table, label: str, key: str) -> Table | None:
    """Makes a column of each field of the tasks' `data`, and of each control.

    `key` is the column with the annotations.
    """
    export = _read_export(table, key)
    if export is None:
        return None
    values_by_control: _Values = defaultdict(list)
    for annotations in export.annotations.values():
        for annotation in annotations:
            for control, values in annotation.items():
                values_by_control[control] += values

    texts = [
        name
        for name, cells in export.fields.items()
        if any(isinstance(cell, str) for cell in cells.values())
    ]
    labelled_texts = [name for name in texts if name in export.labelled_fields]
    if labelled_texts:
        texts = labelled_texts
    label_controls = _find_label_controls(values_by_control, table.options.has_words)
    default_columns = choose_default_columns(texts, label_controls)
    named_controls = [name for name in values_by_control if name.casefold() == label.casefold()]
    label_control = named_controls[0] if named_controls else default_columns.get("label")

    columns = dict(export.fields)
    notes = dict(export.notes)
    for control in values_by_control:
        columns[control], disagreements = _settle_control(export, control)
        if control == label_control:
            notes |= disagreements
    columns.pop("data", None)
    # `review` adds a column for the text and one for the label, in which a person corrects it.
    if label_control and table.has(label_control) and any(map(table.has, texts)):
        columns.pop(label_control, None)
        notes = {}
    return replace(table.with_cells(columns), default_columns=default_columns, notes=notes)


def _read_export(table: Table, key: str) -> _StudioExport | None:
    """Returns None if the table only has Label Studio's names."""
    export = _StudioExport(
        fields=defaultdict(dict), annotations={}, labelled_fields=set(), notes={}
    )
    data_index = table.index("data")
    annotations_index = table.index(key)
    for place, row in table.rows():
        data = parse_structure(row[data_index])
        annotations = parse_structure(row[annotations_index]) or []
        if not isinstance(data, dict) or not isinstance(annotations, list):
            return None
        for name, value in data.items():
            export.fields[name][place] = value
        try:
            counting = _choose_annotations(annotations)
            export.annotations[place] = [
                _group_by_control(annotation, export) for annotation in counting
            ]
        except (AttributeError, KeyError, TypeError):
            raise TfbertError(
                f"{table.place(place)}: each of Label Studio's `{key}` needs a `result`, and each "
                "of those a `value`. Export the project again."
            ) from None
        if annotations and not counting:
            export.notes[place] = "every annotation was cancelled, so the row was left out"
        elif any(map(_is_cancelled, annotations)):
            export.notes[place] = "a cancelled annotation was left out"
    return export


def _is_cancelled(annotation: Mapping[str, Any]) -> bool:
    return bool(annotation.get("was_cancelled") or annotation.get("skipped"))


def _choose_annotations(annotations: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """Returns those that count, the oldest first. Any that is marked as ground truth decides."""
    kept = [annotation for annotation in annotations if not _is_cancelled(annotation)]
    ground_truth = [annotation for annotation in kept if annotation.get("ground_truth")]
    return sorted(ground_truth if ground_truth else kept, key=_get_time)


def _get_time(annotation: Mapping[str, Any]) -> str:
    return str(annotation.get("updated_at") or annotation.get("created_at"))


def _group_by_control(annotation: Mapping[str, Any], export: _StudioExport) -> _Values:
    """Returns an annotation's values, and notes in `export` which fields they are about."""
    values = defaultdict(list)
    for result in annotation["result"] or ():
        control = result.get("from_name")
        if control:  # a relation has none
            values[control].append(dict(result["value"]))
            export.labelled_fields.add(result.get("to_name"))
    return values


def _find_label_controls(values: Mapping[str, Sequence[Any]], is_tagging: bool) -> list[str]:
    """Returns the controls that may hold the task's labels: for tagging, those with spans.

    A comment box counts only where there is nothing else.
    """
    with_spans = [name for name in values if any(map(_is_span, values[name]))]
    if is_tagging and with_spans:
        return with_spans
    others = [name for name in values if not all(map(_is_comment, values[name]))]
    return others if others else list(values)


def _is_span(value: Any) -> bool:
    return isinstance(value, dict) and "start" in value and not _is_comment(value)


def _is_comment(value: Any) -> bool:
    """Tells a comment box's value, which is a list of texts, from a span, which quotes one."""
    return isinstance(value, dict) and isinstance(value.get("text"), list)


def _settle_control(export: _StudioExport, control: str) -> tuple[dict[int, Any], dict[int, str]]:
    """Returns a control's label for each task, and a note where the annotators differ."""
    answers = {
        place: [_read_answer(annotation.get(control)) for annotation in annotations]
        for place, annotations in export.annotations.items()
    }
    has_lists = any(isinstance(answer, list) for given in answers.values() for answer in given)
    labels = {}
    notes = {}
    for place, given in answers.items():
        if has_lists:  # then to choose nothing is an answer too
            given = [[] if answer is None else answer for answer in given]
        labels[place], note = settle(given)
        if note:
            notes[place] = note
    return labels, notes


def _read_answer(cell: Any) -> Any:
    """Returns a control's values as spans, as several names, or as one name or number."""
    values = cell if isinstance(cell, list) else [cell]
    items = [item for value in values for item in _unwrap(value)]
    is_single = len(items) == 1 and not isinstance(items[0], dict)
    return items[0] if is_single else items


def _unwrap(value: Any) -> list[Any]:
    """Returns the names, numbers or spans in one value of a control."""
    if not isinstance(value, dict) or "start" in value:
        return [value]
    if "taxonomy" in value:
        return ["/".join(map(str, path)) for path in value["taxonomy"]]
    for key in _KEYS_OF_A_VALUE:
        if key in value:
            return value[key] if isinstance(value[key], list) else [value[key]]
    return [value]


def adapt_flat_label_studio(table: Table, label: str) -> Table:
    """Settles an export that has a row for each annotation."""
    table = replace(table, default_columns=_find_flat_columns(table))
    column = find_label_column(table, label)
    if column is None:
        return table
    label_index = table.index(column)
    id_index = table.index("annotation_id")
    answers = (_read_answer(parse_structure(row[label_index])) for _, row in table.rows())
    has_lists = any(isinstance(answer, list) for answer in answers)

    def read_answer(row: Sequence[Any]) -> Any:
        if as_text(row[label_index]).strip():
            return _read_answer(parse_structure(row[label_index]))
        is_annotated = bool(as_text(row[id_index]).strip())
        return [] if has_lists and is_annotated else None

    return settle_rows(table, column, read_answer, task_column="id", time_column="updated_at")


def _find_flat_columns(table: Table) -> dict[str, str]:
    """Finds the text and the label, where a flat export does not say which column is which."""
    project_columns = [name for name in table.header if name not in _COLUMNS_OF_AN_ANNOTATION]
    cells = {name: list(map(parse_structure, table.first_cells(name))) for name in project_columns}

    def measure_mean_length(name: str) -> float:
        lengths = [len(cell) for cell in cells[name] if isinstance(cell, str)]
        return sum(lengths) / max(len(lengths), 1)

    def has_spans(name: str) -> bool:
        return any(isinstance(cell, list) and any(map(_is_span, cell)) for cell in cells[name])

    with_spans = list(filter(has_spans, project_columns))
    texts = project_columns
    if "text" not in project_columns and len(project_columns) == 2:
        texts = [max(project_columns, key=measure_mean_length)]  # a field is longer than a label
    elif "text" not in project_columns and with_spans:
        texts = _find_quoted_columns(table, project_columns, with_spans[0])
    text = choose_default_columns(texts, ()).get("text")
    if table.options.has_words and with_spans:
        return choose_default_columns(texts, with_spans)
    return choose_default_columns(texts, [name for name in project_columns if name != text])


def _find_quoted_columns(table: Table, names: list[str], spans_column: str) -> list[str]:
    """Returns the columns in which the first span's words stand at its offsets."""
    index = table.index(spans_column)
    for _, row in table.rows():
        cell = parse_structure(row[index])
        for span in filter(_is_span, cell if isinstance(cell, list) else ()):
            words = slice(span["start"], span.get("end"))
            texts = {name: as_text(row[table.index(name)]) for name in names}
            quoted = [name for name in names if texts[name][words] == span.get("text")]
            if quoted:
                return quoted
    return names
