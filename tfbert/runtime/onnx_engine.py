"""Runs a model's ONNX graph on the CPU, with ONNX Runtime."""

import ctypes
import math
import os
import weakref
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime

from .engine import EmbeddingSpec, HiddenVectors, split_logits_and_vectors
from .export_names import (
    EMBEDDING_OUTPUT,
    HIDDEN_STATES_OUTPUT,
    INPUT_NAMES,
    name_logits_output,
    name_vectors_output,
)
from .layout import Features, Layout
from .machine import ALL_CORES
from .model_config import PADDING_LOGIT, ModelConfig
from .task_prefix import add_task_prefix

_BATCH_TOKENS = 1024  # so few that a batch stays in a core's cache
# Up to this hidden size, a matrix product is too small to divide, so each core takes whole batches.
_MAX_NARROW_WIDTH = 256

# The numbers of three fields in onnx.proto.
_MODEL_GRAPH_FIELD = 7
_GRAPH_OUTPUT_FIELD = 12
_VALUE_NAME_FIELD = 1

_SESSIONS: "weakref.WeakSet[onnxruntime.InferenceSession]" = weakref.WeakSet()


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
    ) -> None:
        """Opens a session. `logits_and_vectors` works only for the `tasks_with_vectors`."""
        self.config = config
        self.layout = layout
        threads = threads or ALL_CORES
        is_narrow = config.encoder.hidden_size <= _MAX_NARROW_WIDTH
        is_pruned = bool(config.encoder.pruned_sizes)
        self._workers = threads if is_narrow or is_pruned else 1

        if tasks_with_vectors:
            graph = _add_outputs(graph, [name_vectors_output(task) for task in tasks_with_vectors])
        self._session = _open_session(graph, threads=1 if is_narrow else threads)
        # A wide encoder that is pruned gets both: a core for each batch where there are
        # several, and all cores for a lone one. A session's threads are fixed, so it needs two.
        self._worker_session = self._session
        if self._workers > 1 and not is_narrow:
            self._worker_session = _open_session(graph, threads=1)
        # A graph may lack some inputs, such as the segment ids.
        self._feature_indices = {
            graph_input.name: INPUT_NAMES.index(graph_input.name)
            for graph_input in self._session.get_inputs()
        }

    def logits(self, features: Features, task: str) -> np.ndarray:
        head = self.config.head(task)
        return self._run(
            add_task_prefix(features, self.config, task, self.layout),
            output_names=[name_logits_output(self.config, task)],
            width=head.outputs,
            per_token=head.per_token,
        )

    def logits_and_vectors(self, features: Features, task: str) -> tuple[np.ndarray, HiddenVectors]:
        hidden_size = self.config.encoder.hidden_size
        columns = self._run(
            add_task_prefix(features, self.config, task, self.layout),
            output_names=[name_logits_output(self.config, task), name_vectors_output(task)],
            width=self.config.head(task).outputs + 2 * hidden_size,
            per_token=False,
        )
        return split_logits_and_vectors(columns, hidden_size)

    def embed(self, features: Features, spec: EmbeddingSpec) -> np.ndarray:
        """Returns the last layer's vectors, for each token or by the graph's own pooling."""
        per_token = spec.pooling == "none"
        return self._run(
            features,
            output_names=[HIDDEN_STATES_OUTPUT if per_token else EMBEDDING_OUTPUT],
            width=self.config.encoder.hidden_size,
            per_token=per_token,
        )

    def _run(
        self, features: Features, *, output_names: list[str], width: int, per_token: bool
    ) -> np.ndarray:
        """Runs the graph on batches of one length, and returns its outputs side by side."""
        lengths = _round_lengths_up(features.input_mask.sum(axis=1))
        shape = features.input_ids.shape if per_token else lengths.shape
        outputs = np.empty((*shape, width), np.float32)

        batches = _batch_by_length(lengths)
        uses_workers = self._workers > 1 and len(batches) > 1
        session = self._worker_session if uses_workers else self._session

        def run_batch(rows: np.ndarray) -> None:
            length = lengths[rows[0]]
            inputs = {
                name: features[index][rows, :length].astype(np.int64)
                for name, index in self._feature_indices.items()
            }
            results = session.run(output_names, inputs)
            result = results[0] if len(results) == 1 else np.concatenate(results, axis=-1)
            if per_token:
                outputs[rows, :length] = result
            else:
                outputs[rows] = result

        if uses_workers:
            with ThreadPoolExecutor(self._workers) as pool:
                list(pool.map(run_batch, batches))  # the list raises any batch's error
        else:
            for rows in batches:
                run_batch(rows)
        if per_token:
            outputs[features.input_mask == 0] = PADDING_LOGIT
        return outputs


def _open_session(graph: Path | bytes, threads: int) -> onnxruntime.InferenceSession:
    """Opens a session that divides each operator's work among so many threads."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.enable_mem_pattern = False  # it plans for each shape, and ours seldom repeat
    session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    _SESSIONS.add(session)
    return session


def _add_outputs(graph: Path | bytes, tensor_names: Sequence[str]) -> bytes:
    """Returns the graph's file with these inner tensors among its outputs.

    The file itself lists only the logits, as other runtimes expect. Protocol buffers merge when
    they are concatenated, so it is enough to append a model that holds only the new output.
    """
    if isinstance(graph, Path):
        graph = graph.read_bytes()
    additions = []
    for name in tensor_names:
        value_info = _encode_field(_VALUE_NAME_FIELD, name.encode())
        graph_message = _encode_field(_GRAPH_OUTPUT_FIELD, value_info)
        additions.append(_encode_field(_MODEL_GRAPH_FIELD, graph_message))
    return graph + b"".join(additions)


def _encode_field(number: int, payload: bytes) -> bytes:
    """Encodes a length-delimited field of a protocol buffer. The payload is under 16 kB."""
    tag = number << 3 | 2
    high_bits, low_bits = divmod(len(payload), 128)
    length = [low_bits | 128, high_bits] if high_bits else [low_bits]
    return bytes([tag, *length]) + payload


def _round_lengths_up(lengths: np.ndarray) -> np.ndarray:
    """Rounds each length up by at most an eighth, so that more rows share one.

    A row's padding must depend on that row alone. With other padding its sums would round
    differently, and int8 can turn a last bit into a whole step.
    """
    steps = 2 ** np.maximum(np.log2(lengths).astype(int) - 3, 1)
    return (lengths + steps - 1) // steps * steps


def _batch_by_length(lengths: np.ndarray) -> list[np.ndarray]:
    """Returns the row indices of each batch. A batch has one length, and the longest come first."""
    if not len(lengths):
        return []
    order = np.argsort(-lengths, kind="stable")
    length_changes = np.flatnonzero(np.diff(lengths[order])) + 1
    batches = []
    for rows in np.split(order, length_changes):
        batch_size = max(_BATCH_TOKENS // lengths[rows[0]], 1)
        batches += np.array_split(rows, math.ceil(len(rows) / batch_size))
    return batches


def _never_free_sessions() -> None:
    """After a fork, a session works on without its threads. Freeing it would wait for them."""
    for session in _SESSIONS:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_never_free_sessions)
