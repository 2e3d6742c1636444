"""An export's model from columns to columns, which can be sent to other processes and machines."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from .caller_tables import (
    Header,
    ResultPlan,
    build_spark_schema,
    build_table,
    read_column,
    read_header,
    read_spark_header,
)
from .carried_code import reduce_to_call
from .cells import get_nested
from .column_plan import ColumnOptions, names_confidence
from .column_schema import (
    EMBEDDING_TYPES,
    choose_new_types,
    find_source_columns,
    plan_result,
    select_readable_tasks,
)
from .errors import TfbertError
from .export_names import EXPORT_FILE
from .export_snapshot import Snapshot, load_once, read_snapshot
from .model_config import ModelConfig
from .serving import check_numbers, select_tasks
from .task import Task
from .texts import as_column_names
from .worker_threads import count_worker_cores

# Given more rows in a call, the model would tokenize ahead on a thread beyond its share.
_CALL_ROWS = 1024
_ENCODER_TASK = Task("encoder")  # names the column that an export without tasks reads


class ColumnModel:
    """Adds the columns of `tfbert predict` to a table. Threads can share it.

    It holds the export's files as they were when it was made, and its pickle holds this package's
    code too. So the process that unpickles it needs only the export's requirements. Each process
    loads the model at its first row, and keeps it for all later copies.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        *,
        task: str | None,
        options: ColumnOptions,
        output_columns: Sequence[str],
        threads: int | None,
    ) -> None:
        self._snapshot = snapshot
        self._task = task
        self._options = options
        self._output_columns = output_columns
        self._threads = threads
        fields = json.loads(snapshot[EXPORT_FILE])
        self._config = ModelConfig.from_json(fields["model"])
        self._tasks = select_tasks(list(map(Task.from_json, fields["tasks"])), task)

    def __call__(self, table: Any) -> Any:
        """Returns the table with the new columns, or with only the `output_columns`.

        The table is a pandas DataFrame, an Arrow table or batch, or a dict of lists. The result is
        of the same class, and has the same rows in their order.
        """
        header = read_header(table)
        plan = self._plan_result(header)
        rows = self._read_rows(table, header)
        return build_table(table, plan, self._predict(rows, plan.new_types))

    @property
    def map_batches(self) -> "BatchMapper":
        """The function for Spark's `mapInArrow` and `mapInPandas`: from tables to their results."""
        return BatchMapper(self)

    def spark_schema(self, input_schema: Any) -> Any:
        """Returns the results' schema for a Spark DataFrame's, without loading the model."""
        plan = self._plan_result(read_spark_header(input_schema))
        return build_spark_schema(input_schema, plan)

    def __reduce__(self) -> tuple[Any, ...]:
        keywords = {
            "task": self._task,
            "output_columns": self._output_columns,
            "threads": self._threads,
        }
        return reduce_to_call(_restore, self._snapshot, asdict(self._options), keywords)

    def _plan_result(self, header: Header) -> ResultPlan:
        tasks = self._select_readable_tasks(header)
        if not self._tasks:
            return plan_result(header, EMBEDDING_TYPES, self._output_columns)
        new_types = choose_new_types(
            self._config,
            tasks,
            self._options,
            names_tasks=len(self._tasks) > 1,
            list_names=header.list_names,
        )
        return plan_result(header, new_types, self._output_columns)

    def _select_readable_tasks(self, header: Header) -> list[Task]:
        return select_readable_tasks(self._tasks or [_ENCODER_TASK], header)

    def _read_rows(self, table: Any, header: Header) -> list[dict[str, Any]]:
        """Returns each row's texts by the names that the tasks know. No other column is read."""
        texts = {text for task in self._select_readable_tasks(header) for text in task.text}
        sources = {name for text in texts for name in find_source_columns(text, header)}
        columns = {name: read_column(table, name) for name in header.names if name in sources}
        rows = []
        for cells in zip(*columns.values(), strict=True):
            row = dict(zip(columns, cells, strict=True))
            rows.append({text: get_nested(row, text.split(".")) for text in texts})
        return rows

    def _predict(self, rows: Sequence[Any], names: Iterable[str]) -> dict[str, list[Any]]:
        columns: dict[str, list[Any]] = {name: [] for name in names}
        if not rows:
            return columns
        model = load_once(self._snapshot, self._threads or count_worker_cores())
        for start in range(0, len(rows), _CALL_ROWS):
            inputs = model.read(rows[start : start + _CALL_ROWS], self._task)
            predicted = model.predict_columns(inputs, self._options, nests=False)
            for name, cells in columns.items():
                cells.extend(predicted[name])
        return columns


class BatchMapper:
    """Applies a model to each of several tables.

    It is not a method of the model, because cloudpickle names a method's module, which a worker
    would then have to import.
    """

    def __init__(self, model: ColumnModel) -> None:
        self._model = model

    def __call__(self, batches: Iterable[Any]) -> Iterator[Any]:
        for batch in batches:
            yield self._model(batch)

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self._model, "map_batches")


def load_columns(
    folder: str | Path,
    *,
    task: str | None = None,
    top_k: int | None = None,
    min_confidence: float | None = None,
    explain: bool = False,
    unfamiliar: bool = False,
    output_columns: str | Sequence[str] = (),
    threads: int | None = None,
) -> ColumnModel:
    """Reads an ONNX export as a model from columns to columns, for Spark, MLflow and the like.

    The keywords are the flags of `tfbert predict`. `output_columns` names the only columns to
    return, among the table's and the new ones. Without `threads`, each process uses as many as its
    OMP_NUM_THREADS says, which Spark sets, or else all cores.
    """
    wanted_columns = as_column_names(output_columns)
    options = ColumnOptions(
        top_k=top_k,
        min_confidence=min_confidence,
        explain=explain,
        unfamiliar=unfamiliar,
        with_confidence=names_confidence(wanted_columns),
    )
    check_numbers(options)
    if threads is not None and not (type(threads) is int and threads >= 1):
        raise TfbertError(f"threads is {threads!r}, and must be a whole number of at least 1.")
    return ColumnModel(
        read_snapshot(Path(folder)),
        task=task,
        options=options,
        output_columns=wanted_columns,
        threads=threads,
    )


def _restore(
    snapshot: Snapshot, options: Mapping[str, Any], keywords: Mapping[str, Any]
) -> ColumnModel:
    return ColumnModel(snapshot, options=ColumnOptions(**options), **keywords)
