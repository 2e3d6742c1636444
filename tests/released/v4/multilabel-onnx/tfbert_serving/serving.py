"""The model that an ONNX export's predict.py loads. It takes rows, and returns a dict for each."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NamedTuple

from .caller_rows import has_texts_of, read_text_columns
from .column_plan import ColumnOptions, ColumnPlan, plan_columns
from .decoder import list_cells
from .engine import EmbeddingSpec
from .errors import TfbertError, listing
from .opened_export import OpenedExport
from .pipeline import Pipeline, PredictedChunk, group_by_input, make_no_extra_columns_error
from .task import Task
from .texts import Texts, iter_text_chunks

_CHUNK_ROWS = 1024  # that are tokenized, and sorted by length, together


class TaskTexts(NamedTuple):
    """Tasks that read the same texts, and those texts. The encoder alone has no tasks."""

    tasks: Sequence[Task]
    texts: Texts


class Inputs(NamedTuple):
    """A caller's rows, read and checked."""

    groups: Sequence[TaskTexts]
    names_tasks: bool  # whether each column's name starts with its task's
    row_count: int


class TaskChunk(NamedTuple):
    """One task's outputs for some rows, with all that turns them into columns."""

    plan: ColumnPlan
    pipeline: Pipeline
    chunk: PredictedChunk


class ServedModel:
    """What the `load` of an export's predict.py returns. Threads can share it."""

    def __init__(self, folder: Path, threads: int | None = None) -> None:
        self._export = OpenedExport(folder, threads)
        self._tasks = self._export.tasks

    @property
    def tasks(self) -> tuple[str, ...]:
        """The names of the tasks. An export of the encoder alone has none."""
        return tuple(self._tasks)

    @property
    def export_fields(self) -> Mapping[str, Any]:
        """The contents of export.json, as they were at loading."""
        return self._export.fields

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
        options = ColumnOptions(
            top_k=top_k, min_confidence=min_confidence, explain=explain, unfamiliar=unfamiliar
        )
        check_numbers(options)
        inputs = self.read(list(texts), task)
        return transpose(self.predict_columns(inputs, options, nests=True))

    def read(self, rows: Sequence[Any], task: str | None) -> Inputs:
        """Finds the texts of one task, or of all that the first row has. Bad rows are refused."""
        tasks = self.find_tasks(task)
        if not tasks:
            texts = read_text_columns(rows, None, takes_words=False)
            return Inputs([TaskTexts((), texts)], names_tasks=False, row_count=len(rows))

        is_multitask = len(tasks) > 1
        if is_multitask and rows:
            tasks = self._select_readable_tasks(tasks, rows[0])
        groups = []
        for group in group_by_input(tasks):
            texts = read_text_columns(rows, group[0], takes_words=self._is_tagger(group[0]))
            groups.append(TaskTexts(group, texts))
        return Inputs(groups, names_tasks=is_multitask, row_count=len(rows))

    def run(self, inputs: Inputs, options: ColumnOptions) -> Iterator[TaskChunk]:
        """Yields the outputs of each task, some rows at a time."""
        tasks = [task for group in inputs.groups for task in group.tasks]
        plans = plan_columns(tasks, options, names_tasks=inputs.names_tasks)
        for group in inputs.groups:
            pipeline = self._export.get_pipeline(group.tasks, with_detectors=options.unfamiliar)
            chunks = enumerate(self._split_into_chunks(group.texts))
            for _, by_task in pipeline.predict_tasks(chunks, checks_every_row=options.unfamiliar):
                for name, chunk in by_task.items():
                    yield TaskChunk(plans[name], pipeline, chunk)

    def predict_columns(
        self,
        inputs: Inputs,
        options: ColumnOptions,
        *,
        nests: bool,
        observe: Callable[[TaskChunk], None] | None = None,
    ) -> dict[str, list[Any]]:
        """Returns the new columns. `nests` puts a task's probabilities in one column of dicts."""
        if not self._tasks:
            return {"embedding": self._embed(inputs.groups[0].texts, options)}
        columns: dict[str, list[Any]] = defaultdict(list)
        for result in self.run(inputs, options):
            own_columns = result.plan.make_columns(result.pipeline, result.chunk, nests=nests)
            for name, cells in own_columns.items():
                columns[name] += list_cells(cells)
            if observe:
                observe(result)
        return columns

    def find_tasks(self, name: str | None) -> list[Task]:
        """Returns the named task, or else all. An export of the encoder alone has none."""
        return select_tasks(self._tasks.values(), name)

    def _select_readable_tasks(self, tasks: Sequence[Task], row: Any) -> list[Task]:
        """Returns the tasks that a row has texts for."""
        readable = [
            task for task in tasks if has_texts_of(task, row, takes_words=self._is_tagger(task))
        ]
        if not readable:
            needs = [f"{task.name} reads {listing(map(repr, task.text))}" for task in tasks]
            raise TfbertError(f"The first row has the texts of no task: {'; '.join(needs)}.")
        return readable

    def _is_tagger(self, task: Task) -> bool:
        return task.text_column_counts == (1,) and self._export.config.head(task.name).per_token

    def _embed(self, texts: Texts, options: ColumnOptions) -> list[list[float]]:
        if options.explain or options.unfamiliar:
            raise make_no_extra_columns_error("encoder", explain=options.explain)
        if options.top_k is not None or options.min_confidence is not None:
            raise TfbertError(
                "An encoder alone gives no probabilities. Drop --top_k and --min_confidence."
            )
        embeddings = []
        spec = EmbeddingSpec(self._export.config.pooling)
        for vectors in self._export.embedder.embed(self._split_into_chunks(texts), spec):
            embeddings += vectors.tolist()
        return embeddings

    def _split_into_chunks(self, texts: Texts) -> Iterator[Texts]:
        if not texts:  # no rows, and so no columns either
            return
        for _, chunk in iter_text_chunks(texts, _CHUNK_ROWS):
            yield self._export.sentence_model.add_prompt(chunk)


def select_tasks(tasks: Collection[Task], name: str | None) -> list[Task]:
    """Returns the task of this name or, for None, all."""
    selected = [task for task in tasks if name in (None, task.name)]
    if name is not None and not selected:
        names = listing(task.name for task in tasks) or "none"
        raise TfbertError(f"The model has no task {name!r}. Its tasks are: {names}.")
    return selected


def check_numbers(options: ColumnOptions) -> None:
    """Refuses a caller's numbers if they are out of range. An export has no settings to do that."""
    top_k = options.top_k
    min_confidence = options.min_confidence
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


def transpose(columns: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    """Turns columns into a dict for each row."""
    names = list(columns)
    return [dict(zip(names, row, strict=True)) for row in zip(*columns.values(), strict=True)]
