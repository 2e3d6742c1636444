"""Runs a model's ONNX graph on the CPU, with ONNX Runtime.

The graph forms the encoder's batches itself. An engine only divides the rows among its calls, so
that every core has work and no call takes much memory.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path

import numpy as np

from . import export_names as names
from .engine import EmbeddingSpec, HeadOutputs, HiddenVectors, ModelOutputs
from .features import frame_whole_texts
from .hierarchy import add_relatives, list_hierarchy_tasks
from .layout import Features, Layout
from .machine import ALL_CORES
from .model_config import PADDING_LOGIT, ModelConfig
from .onnx_session import expose_values, open_session
from .tokenizer import Tokens
from .trained_task import TrainedTask
from .truncation import compute_full_lengths
from .vocabulary import Vocabulary

# Up to this hidden size, a matrix product is too small to divide, so each core takes whole calls.
_MAX_NARROW_WIDTH = 256
_MIN_CALL_TOKENS = 512
_MAX_CALL_TOKENS = 8192
_CALLS_PER_WORKER = 3  # so that the workers end at nearly the same time

_SETTING_TYPES = {
    names.LENGTH_SETTING: np.dtype(np.int64),
    names.WANTED_TASKS_SETTING: np.dtype(bool),
    names.ENCODED_ROWS_SETTING: np.dtype(bool),
}

# From the indices of some rows to those rows, padded to their longest.
_RowReader = Callable[[np.ndarray], Features]


class OnnxEngine:
    """An `Engine` that changes no state when it runs, so threads can share it."""

    is_batch_invariant = True

    def __init__(
        self,
        graph: Path | bytes,
        config: ModelConfig,
        layout: Layout,
        *,
        threads: int | None = None,
        tasks_with_vectors: Collection[str] = (),
        other_outputs: Collection[str] = (),
    ) -> None:
        """Opens a session. Only the `tasks_with_vectors` can give their vectors."""
        self.config = config
        self.layout = layout
        threads = threads or ALL_CORES
        is_narrow = config.encoder.hidden_size <= _MAX_NARROW_WIDTH
        is_pruned = bool(config.encoder.pruned_sizes)
        self._workers = threads if is_narrow or is_pruned else 1

        outputs = [names.name_encoder_output(head.task) for head in config.heads]
        outputs += [names.name_vectors_output(task) for task in tasks_with_vectors]
        graph = expose_values(graph, inputs=_SETTING_TYPES, outputs=[*outputs, *other_outputs])
        self._session = open_session(graph, threads=1 if is_narrow else threads)
        # A wide encoder that is pruned gets both: a core for each call where there are
        # several, and all cores for a lone one. A session's threads are fixed, so it needs two.
        self._worker_session = self._session
        if self._workers > 1 and not is_narrow:
            self._worker_session = open_session(graph, threads=1)
        # A graph may lack the segment ids.
        graph_inputs = {graph_input.name for graph_input in self._session.get_inputs()}
        self._input_names = [name for name in names.INPUT_NAMES if name in graph_inputs]

    def logits(self, features: Features, task: str) -> np.ndarray:
        [logits] = self._run_records(features, [task], [names.name_encoder_output(task)])
        return logits

    def run_heads(
        self, features: Features, tasks: Sequence[str], *, with_vectors: Collection[str] = ()
    ) -> dict[str, HeadOutputs]:
        output_names = [names.name_encoder_output(task) for task in tasks]
        output_names += [names.name_vectors_output(task) for task in with_vectors]
        outputs = self._run_records(features, tasks, output_names)
        by_name = dict(zip(output_names, outputs, strict=True))
        return {
            task: HeadOutputs(by_name[names.name_encoder_output(task)], _get_vectors(by_name, task))
            for task in tasks
        }

    def embed(self, features: Features, spec: EmbeddingSpec) -> np.ndarray:
        """Returns the last layer's vectors, for each token or by the graph's own pooling."""
        name = names.HIDDEN_STATES_OUTPUT if spec.pooling == "none" else names.EMBEDDING_OUTPUT
        [vectors] = self._run_records(features, tasks=(), output_names=[name])
        return vectors

    def _run_records(
        self, features: Features, tasks: Collection[str], output_names: list[str]
    ) -> list[np.ndarray]:
        """Encodes every record. An output for each token gets the records' own width."""
        lengths = features.input_mask.sum(axis=1)

        def read_rows(rows: np.ndarray) -> Features:
            longest = lengths[rows].max(initial=1)
            return features.select((rows, slice(longest)))

        outputs = self._run(
            read_rows,
            lengths,
            tasks=tasks,
            output_names=output_names,
            encoded_rows=np.ones(len(lengths), bool),
            width=features.input_ids.shape[1],
        )
        for output in outputs:
            if output.ndim == 3:
                output[features.input_mask == 0] = PADDING_LOGIT
        return outputs

    def _run(
        self,
        read_rows: _RowReader,
        lengths: np.ndarray,
        *,
        tasks: Collection[str],
        output_names: list[str],
        encoded_rows: np.ndarray,
        width: int = 0,
    ) -> list[np.ndarray]:
        """Runs the graph on rows of these lengths, and returns its outputs in the rows' order."""
        calls = _divide_into_calls(lengths, self._workers)
        uses_workers = self._workers > 1 and len(calls) > 1
        session = self._worker_session if uses_workers else self._session
        is_wanted = [head.task in tasks for head in self.config.heads]
        settings = {
            names.LENGTH_SETTING: np.array(self.layout.max_seq_length, np.int64),
            names.WANTED_TASKS_SETTING: np.array(is_wanted, bool),
        }

        def call_graph(rows: np.ndarray) -> list[np.ndarray]:
            inputs = settings | {names.ENCODED_ROWS_SETTING: encoded_rows[rows]}
            for name, array in zip(self._input_names, read_rows(rows), strict=False):
                inputs[name] = array.astype(np.int64)
            return session.run(output_names, inputs)

        if uses_workers:
            with ThreadPoolExecutor(self._workers) as pool:
                results = list(pool.map(call_graph, calls))
        else:
            results = [call_graph(rows) for rows in calls]
        if len(lengths) == 1 and not width:  # a lone text's latency counts
            return results[0]
        return [_restore_order(parts, calls, width) for parts in zip(*results, strict=True)]


class WholeModelEngine(OnnxEngine):
    """Runs the graph of an export, which also has the n-gram models and any early exits."""

    def __init__(
        self,
        graph: Path | bytes,
        config: ModelConfig,
        layout: Layout,
        *,
        vocabulary: Vocabulary,
        trained_tasks: Sequence[TrainedTask],
        threads: int | None = None,
        tasks_with_vectors: Collection[str] = (),
    ) -> None:
        self._vocabulary = vocabulary
        self._trained_tasks = {trained.name: trained for trained in trained_tasks}
        self._tasks = [trained.task for trained in trained_tasks]
        # The graph's own logits of these tasks are not those of their ensembles.
        self._changed_tasks = {trained.name for trained in trained_tasks if trained.has_early_exit}
        self._changed_tasks.update(list_hierarchy_tasks(self._tasks))

        inner_outputs = [names.name_ensemble_output(task) for task in self._changed_tasks]
        for trained in trained_tasks:
            if trained.has_ngram_model:
                inner_outputs.append(names.name_ngram_output(trained.name))
        super().__init__(
            graph,
            config,
            layout,
            threads=threads,
            tasks_with_vectors=tasks_with_vectors,
            other_outputs=inner_outputs,
        )

    def predict(
        self,
        texts: Sequence[Tokens],
        tasks: Sequence[str],
        *,
        encoded_rows: np.ndarray,
        with_vectors: Collection[str],
    ) -> dict[str, ModelOutputs]:
        """Runs the whole model on examples. Those of the mask are encoded, even if they exit."""
        names_by_task = {task: self._name_outputs(task) for task in tasks}
        output_names = list(dict.fromkeys(chain.from_iterable(names_by_task.values())))
        output_names += [names.name_vectors_output(task) for task in with_vectors]

        def read_rows(rows: np.ndarray) -> Features:
            selected = [_select_tokens(column, rows) for column in texts]
            return frame_whole_texts(selected, self._vocabulary)

        outputs = self._run(
            read_rows,
            compute_full_lengths(texts, self.layout),
            tasks=add_relatives(tasks, self._tasks) if self._changed_tasks else tasks,
            output_names=output_names,
            encoded_rows=encoded_rows,
        )
        by_name = dict(zip(output_names, outputs, strict=True))
        results = {}
        for task, (logits_name, ensemble_name, *member_names) in names_by_task.items():
            results[task] = ModelOutputs(
                outputs=by_name[logits_name],
                without_exit=by_name[ensemble_name],
                member_outputs=tuple(by_name[name] for name in member_names),
                vectors=_get_vectors(by_name, task),
            )
        return results

    def _name_outputs(self, task: str) -> list[str]:
        """Returns the names of a task's logits, of its ensemble's, and of any members' logits."""
        trained = self._trained_tasks[task]
        logits_name = names.name_logits_output(self.config, task)
        is_changed = task in self._changed_tasks
        output_names = [
            logits_name,
            names.name_ensemble_output(task) if is_changed else logits_name,
        ]
        if trained.has_ngram_model and not trained.has_early_exit:
            output_names += [names.name_encoder_output(task), names.name_ngram_output(task)]
        return output_names


def _get_vectors(outputs: Mapping[str, np.ndarray], task: str) -> HiddenVectors | None:
    columns = outputs.get(names.name_vectors_output(task))
    return None if columns is None else HiddenVectors.split(columns)


def _divide_into_calls(lengths: np.ndarray, workers: int) -> list[np.ndarray]:
    """Returns the row indices of each call. A call has like lengths, the longest first."""
    longest_first = np.argsort(-lengths, kind="stable")
    total_tokens = int(lengths.sum())
    if total_tokens < 2 * _MIN_CALL_TOKENS:  # a second call would cost more than it saves
        return [longest_first]
    call_tokens = _MAX_CALL_TOKENS
    if workers > 1:
        even_share = total_tokens // (_CALLS_PER_WORKER * workers)
        call_tokens = min(max(even_share, _MIN_CALL_TOKENS), _MAX_CALL_TOKENS)

    calls = []
    start = 0
    while start < len(lengths):
        row_count = max(call_tokens // int(lengths[longest_first[start]]), 1)
        calls.append(longest_first[start : start + row_count])
        start += row_count
    return calls


def _select_tokens(tokens: Tokens, rows: np.ndarray) -> Tokens:
    lengths = tokens.lengths[rows]
    shifts = tokens.lengths.cumsum()[rows] - lengths.cumsum()  # from the new place to the old
    sources = np.repeat(shifts, lengths) + np.arange(lengths.sum())
    return Tokens(tokens.ids[sources], lengths)


def _restore_order(
    parts: Sequence[np.ndarray], calls: Sequence[np.ndarray], width: int
) -> np.ndarray:
    """Joins one output of all calls. If it is for each token, it gets `width` positions."""
    row_count = sum(map(len, calls))
    is_per_token = parts[0].ndim == 3
    size = parts[0].shape[-1]
    output = np.empty((row_count, width, size) if is_per_token else (row_count, size), np.float32)
    for rows, part in zip(calls, parts, strict=True):
        if is_per_token:
            output[rows, : part.shape[1]] = part
        else:
            output[rows] = part
    return output
