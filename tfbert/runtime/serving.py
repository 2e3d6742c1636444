"""The model that an ONNX export's predict.py loads. It takes rows, and returns a dict for each."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from .cells import CellError, get_nested, read_text_cell, repair_surrogates, to_python_value
from .column_plan import ColumnOptions, plan_columns
from .engine import EmbeddingSpec
from .errors import TfbertError, listing
from .opened_export import OpenedExport
from .pipeline import group_by_input, make_no_extra_columns_error
from .task import Task
from .texts import Texts

_CHUNK_ROWS = 1024  # that are tokenized, and sorted by length, together


class _MissingKeyError(TfbertError):
    """A row is a dict that lacks one of a task's columns."""


class ServedModel:
    """What the `load` of an export's predict.py returns. Threads can share it."""

    def __init__(self, folder: Path, threads: int | None = None) -> None:
        self._export = OpenedExport(folder, threads)
        self._tasks = self._export.tasks

    @property
    def tasks(self) -> tuple[str, ...]:
        """The names of the tasks. An export of the encoder alone has none."""
        return tuple(self._tasks)

    def __call__(
        self,
        texts: Iterable[Any],
        task: str | None = None,
        *,
        top_k: int | None = None,
        min_confidence: float | None = None,
        explain: bool = False,
        unfamiliar: bool = False,
    ) -> list[dict[str, Any]]:
        """Returns a dict for each row: `prediction` and any `probabilities`, or `embedding`.

        A row is a text, a dict with the task's columns, or a tuple of their texts in that order.
        A tagger also takes a list of words in place of a text, and then gives a tag for each.
        Without `task`, a multitask model gives `TASK_prediction` and so on, for each task that the
        first row has texts for. `top_k` adds the likeliest predictions, as `top_1`,
        `top_1_probability` and so on.
        `min_confidence` adds `confidence` and `abstained`, and below it `prediction` is None. Its
        default is the export's own threshold, if it has one.
        `explain` adds `evidence`, the words that weighed most. `unfamiliar` adds a key of that
        name, which is true for a text that is out of distribution.
        """
        if isinstance(texts, str | bytes | dict) or hasattr(texts, "columns"):
            raise TfbertError(f"Give a list of texts, and not a {type(texts).__name__}.")
        _check_numbers(top_k, min_confidence)
        options = ColumnOptions(
            top_k=top_k, min_confidence=min_confidence, explain=explain, unfamiliar=unfamiliar
        )
        rows = list(texts)
        tasks = self.find_tasks(task)
        if not tasks:
            return self._embed(rows, options)

        is_multitask = len(tasks) > 1
        if is_multitask and rows:
            tasks = self._select_readable_tasks(tasks, to_python_value(rows[0]))
        plans = plan_columns(tasks, options, names_tasks=is_multitask)
        columns: dict[str, list[Any]] = defaultdict(list)
        for group in group_by_input(tasks):
            pipeline = self._export.get_pipeline(group, with_detectors=unfamiliar)
            chunks = enumerate(self._split_into_chunks(rows, group[0]))
            for _, by_task in pipeline.predict_tasks(chunks, checks_every_row=unfamiliar):
                for name, chunk in by_task.items():
                    for key, cells in plans[name].make_columns(pipeline, chunk, nests=True).items():
                        columns[key] += cells
        return _transpose(columns)

    def find_tasks(self, name: str | None) -> list[Task]:
        """Returns the named task, or else all. An export of the encoder alone has none."""
        if name is None:
            return list(self._tasks.values())
        if name not in self._tasks:
            names = listing(self.tasks) or "none"
            raise TfbertError(f"The model has no task {name!r}. Its tasks are: {names}.")
        return [self._tasks[name]]

    def _select_readable_tasks(self, tasks: Sequence[Task], row: Any) -> list[Task]:
        """Returns the tasks that a row has texts for."""
        readable = []
        for task in tasks:
            with suppress(_MissingKeyError):
                cells = _split_row(row, task.text, takes_words=self._is_tagger(task))
                if len(cells) in task.text_column_counts:
                    readable.append(task)
        if not readable:
            needs = [f"{task.name} reads {listing(map(repr, task.text))}" for task in tasks]
            raise TfbertError(f"The first row has the texts of no task: {'; '.join(needs)}.")
        return readable

    def _is_tagger(self, task: Task) -> bool:
        return task.text_column_counts == (1,) and self._export.config.head(task.name).per_token

    def _embed(self, rows: Sequence[Any], options: ColumnOptions) -> list[dict[str, Any]]:
        if options.explain or options.unfamiliar:
            raise make_no_extra_columns_error("encoder", explain=options.explain)
        if options.top_k is not None or options.min_confidence is not None:
            raise TfbertError(
                "An encoder alone gives no probabilities. Drop --top_k and --min_confidence."
            )
        results = []
        spec = EmbeddingSpec(self._export.config.pooling)
        for vectors in self._export.embedder.embed(self._split_into_chunks(rows, None), spec):
            results += [{"embedding": vector} for vector in vectors.tolist()]
        return results

    def _split_into_chunks(self, rows: Sequence[Any], task: Task | None) -> Iterator[Texts]:
        for start in range(0, len(rows), _CHUNK_ROWS):
            columns = self._read_columns(rows[start : start + _CHUNK_ROWS], task)
            yield self._export.sentence_model.add_prompt(columns)

    def _read_columns(self, rows: Sequence[Any], task: Task | None) -> Texts:
        """Returns a list of texts for each column, whichever form the caller's rows have."""
        names = task.text if task else ("text",)
        allowed_widths = task.text_column_counts if task else (1, 2)
        is_tagger = task is not None and self._is_tagger(task)
        cells_by_row = [
            _split_row(to_python_value(row), names, takes_words=is_tagger) for row in rows
        ]

        widths = set(map(len, cells_by_row))
        if len(widths) > 1 or not widths <= set(allowed_widths):
            has_one_form = task is not None and len(allowed_widths) == 1
            forms = task.examples if task and has_one_form else "single texts or pairs of texts"
            raise TfbertError(
                f"The model takes a list of {forms}, or of dicts with the keys {listing(names)}."
            )
        try:
            return [
                [read_text_cell(repair_surrogates(cell), "utf-8") for cell in column]
                for column in zip(*cells_by_row, strict=True)
            ]
        except CellError:
            raise TfbertError("Give each text as a string.") from None


def _check_numbers(top_k: Any, min_confidence: Any) -> None:
    """Refuses a caller's numbers if they are out of range. An export has no settings to do that."""
    if top_k is not None and not (_is_number(top_k, Integral) and top_k >= 1):
        raise TfbertError(f"--top_k is {top_k!r}, and must be a whole number of at least 1.")
    if min_confidence is None:
        return
    if not (_is_number(min_confidence, Real) and 0 <= min_confidence <= 1):
        raise TfbertError(
            f"--min_confidence is {min_confidence!r}, and must be a number from 0 to 1."
        )


def _is_number(value: Any, number_type: type) -> bool:
    return isinstance(value, number_type) and not isinstance(value, bool)


def _split_row(row: Any, names: Sequence[str], *, takes_words: bool) -> Sequence[Any]:
    """Returns a row's cells. For a tagger, a list is the words of one text and not a pair."""
    if isinstance(row, Mapping):
        return [_find_cell(row, name, names) for name in names]
    if isinstance(row, list | tuple) and not takes_words:
        return row
    return [row]


def _find_cell(row: Mapping[Any, Any], name: str, names: Sequence[str]) -> Any:
    """Returns the row's value for a column.

    As in a table's header, letter case and outer spaces count only where they tell keys apart.
    """
    if name in row:
        return row[name]
    similar_keys = [key for key in row if str(key).strip().casefold() == name.strip().casefold()]
    if len(similar_keys) == 1:
        return row[similar_keys[0]]
    if not similar_keys:
        nested_value = get_nested(row, name.split("."))
        if nested_value is not None:
            return nested_value
    raise _MissingKeyError(
        f"A row has no key {name!r}. The model reads {listing(map(repr, names))}, and any of "
        "them may be empty."
    )


def _transpose(columns: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    names = list(columns)
    return [dict(zip(names, row, strict=True)) for row in zip(*columns.values(), strict=True)]
