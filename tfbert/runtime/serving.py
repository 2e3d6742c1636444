"""The model that an ONNX export's predict.py loads. It takes rows, and returns a dict for each."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from .cells import CellError, get_nested, read_text_cell, repair_surrogates, to_python_value
from .decoder import Columns
from .decoder_registry import DECODERS
from .engine import EmbeddingSpec
from .errors import TfbertError, listing
from .opened_export import OpenedExport
from .pipeline import make_no_extra_columns_error
from .prediction_columns import apply_min_confidence, build_prediction_columns
from .task import Task
from .texts import Texts

_CHUNK_ROWS = 1024  # that are tokenized, and sorted by length, together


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
        `top_k` adds the likeliest predictions, as `top_1`, `top_1_probability` and so on.
        `min_confidence` adds `confidence` and `abstained`, and below it `prediction` is None. Its
        default is the export's own threshold, if it has one.
        `explain` adds `evidence`, the words that weighed most. `unfamiliar` adds a key of that
        name, which is true for a text that is out of distribution.
        """
        if isinstance(texts, str | bytes | dict) or hasattr(texts, "columns"):
            raise TfbertError(f"Give a list of texts, and not a {type(texts).__name__}.")
        _check_numbers(top_k, min_confidence)
        chosen_task = self.find_task(task)
        chunks = self._split_into_chunks(texts, chosen_task)
        if chosen_task is None:
            if explain or unfamiliar:
                raise make_no_extra_columns_error("encoder", explain=explain)
            if top_k is not None or min_confidence is not None:
                raise TfbertError(
                    "An encoder alone gives no probabilities. Drop --top_k and --min_confidence."
                )
            return self._embed(chunks)

        chosen_task = apply_min_confidence(chosen_task, min_confidence)
        pipelines = self._export.pipelines_with_detectors if unfamiliar else self._export.pipelines
        pipeline = pipelines[chosen_task.name]
        decoder = DECODERS[chosen_task.kind]
        results = []
        for _, chunk in pipeline.predict(enumerate(chunks), checks_every_row=unfamiliar):
            columns = build_prediction_columns(
                chosen_task, decoder, chunk.outputs, top_k, nests=True
            )
            columns |= pipeline.make_extra_columns(chunk, explain=explain, unfamiliar=unfamiliar)
            results += _transpose(columns)
        return results

    def find_task(self, name: str | None) -> Task | None:
        """Returns the named task or the only one. An export of the encoder alone gives None."""
        if name is None and len(self._tasks) <= 1:
            return next(iter(self._tasks.values()), None)
        if name is None or name not in self._tasks:
            problem = "has several tasks" if name is None else f"has no task {name!r}"
            names = listing(self.tasks) or "none"
            raise TfbertError(f"The model {problem}. Its tasks are: {names}.")
        return self._tasks[name]

    def _embed(self, chunks: Iterable[Texts]) -> list[dict[str, Any]]:
        results = []
        spec = EmbeddingSpec(self._export.config.pooling)
        for vectors in self._export.embedder.embed(chunks, spec):
            results += [{"embedding": vector} for vector in vectors.tolist()]
        return results

    def _split_into_chunks(self, rows: Iterable[Any], task: Task | None) -> Iterator[Texts]:
        remaining = iter(rows)
        while True:
            chunk = list(islice(remaining, _CHUNK_ROWS))
            if not chunk:
                return
            yield self._export.sentence_model.add_prompt(self._read_columns(chunk, task))

    def _read_columns(self, rows: Sequence[Any], task: Task | None) -> Texts:
        """Returns a list of texts for each column, whichever form the caller's rows have."""
        names = task.text if task else ("text",)
        allowed_widths = task.text_column_counts if task else (1, 2)
        is_tagger = (
            task is not None
            and allowed_widths == (1,)
            and self._export.config.head(task.name).per_token
        )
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
    raise TfbertError(
        f"A row has no key {name!r}. The model reads {listing(map(repr, names))}, and any of "
        "them may be empty."
    )


def _transpose(columns: Columns) -> list[dict[str, Any]]:
    names = list(columns)
    return [dict(zip(names, row, strict=True)) for row in zip(*columns.values(), strict=True)]
