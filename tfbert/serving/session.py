"""A model's outputs from ONNX Runtime."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime

from tfbert.configs.export_names import EMBEDDING, HIDDEN_STATES, INPUTS, logits_name
from tfbert.configs.model import AT_PADDING, ModelConfig
from tfbert.serving.pipeline import Embedding
from tfbert.text.features import Features, Layout
from tfbert.text.rearrange import prefixed
from tfbert.threads import ALL_CORES

_BATCH_TOKENS = 1024  # so few that a batch stays in a core's cache
# Up to this width, a product is too small to divide, so each core takes batches of its own.
_NARROW = 256


class Session:
    """A `Forward`. It changes nothing when it is called, so threads can share it."""

    def __init__(
        self, graph: Path | bytes, model: ModelConfig, layout: Layout, threads: int | None = None
    ) -> None:
        self._model, self._layout, threads = model, layout, threads or ALL_CORES
        self._workers = threads if model.encoder.hidden_size <= _NARROW else 1
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads // self._workers
        options.enable_mem_pattern = False  # it plans for each shape, and ours seldom repeat
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        self._inputs = {each.name: INPUTS.index(each.name) for each in self._session.get_inputs()}

    def __call__(self, features: Features, wanted: str | Embedding) -> np.ndarray:
        if isinstance(wanted, str):
            head, name = self._model.head(wanted), logits_name(self._model, wanted)
            features = prefixed(features, head.prefix_id, self._layout)
            width, per_token = head.outputs, head.per_token
        else:
            width, per_token = self._model.encoder.hidden_size, wanted.pooling == "none"
            name = HIDDEN_STATES if per_token else EMBEDDING
        lengths = _padded(features.input_mask.sum(axis=1))
        shape = features.input_ids.shape if per_token else lengths.shape
        outputs = np.empty((*shape, width), np.float32)

        def run(rows: np.ndarray) -> None:
            own = rows, slice(lengths[rows[0]])
            inputs = {k: features[n][own].astype(np.int64) for k, n in self._inputs.items()}
            [outputs[own if per_token else rows]] = self._session.run([name], inputs)

        batches = _batches(lengths)
        if self._workers > 1 and len(batches) > 1:
            with ThreadPoolExecutor(self._workers) as pool:
                list(pool.map(run, batches))
        else:
            list(map(run, batches))
        if per_token:
            outputs[features.input_mask == 0] = AT_PADDING
        return outputs


def _padded(lengths: np.ndarray) -> np.ndarray:
    """Up to an eighth longer, so that more rows share a length.

    A row's padding must depend on that row alone. With other padding its sums would round
    otherwise, and int8 can turn a last bit into a whole step.
    """
    steps = 2 ** np.maximum(np.log2(lengths).astype(int) - 3, 1)
    return -(-lengths // steps) * steps


def _batches(lengths: np.ndarray) -> list[np.ndarray]:
    """Rows of one length, the longest first."""
    order = np.argsort(-lengths, kind="stable")
    alike = np.split(order, np.flatnonzero(np.diff(lengths[order])) + 1) if len(order) else []
    return [
        batch
        for rows in alike
        for batch in np.array_split(
            rows, -(-len(rows) // max(_BATCH_TOKENS // lengths[rows[0]], 1))
        )
    ]
