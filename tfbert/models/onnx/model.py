"""A whole model as one ONNX file: from a text's ids to its prediction, or to its embedding."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import onnx

from tfbert.models.model import Model
from tfbert.models.onnx.batch_loop import add_batch_loop
from tfbert.models.onnx.builder import GraphBuilder, Shape
from tfbert.models.onnx.encoder import BATCH_AND_SEQUENCE
from tfbert.models.onnx.network import build_network
from tfbert.models.onnx.ngrams import add_ngram_logits, add_optional_ngram_logits
from tfbert.models.onnx.ops import OnnxOps
from tfbert.models.onnx.tensor import Tensor
from tfbert.models.onnx.texts import add_prefix, split_into_texts, truncate_texts
from tfbert.pretrained.weights import Weights
from tfbert.runtime import export_names as names
from tfbert.runtime.decisions import decide_in_graph
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.hierarchy import reconcile
from tfbert.runtime.layout import Features
from tfbert.runtime.model_config import HeadConfig
from tfbert.runtime.tokenizer import Tokens
from tfbert.runtime.trained_task import TrainedTask

_MAX_WEIGHT_BYTES = 2**31 - 2**26  # a protocol buffer's limit, less room for the n-gram models


def build_whole_graph(model: Model, *, is_int8: bool, normalizes: bool = False) -> bytes:
    """Returns the file of an export, which reads texts whole and has any n-gram models.

    A model without heads outputs its hidden states and an embedding, which `normalizes` scales to
    length 1.
    """
    if not fits_onnx(model.weights, is_int8):
        remedy = "another --format" if is_int8 else "--quantize int8"
        raise TfbertError(f"An ONNX file holds at most 2 GB, so this model needs {remedy}.")
    network = build_network(model.config, model.weights, is_int8=is_int8, normalizes=normalizes)
    return complete_network(model, network)


def complete_network(model: Model, network: onnx.GraphProto) -> bytes:
    """Returns the file of an export, around a network that has been built already."""
    return _ModelGraph(model, network, reads_texts=True).build()


def build_engine_graph(model: Model) -> bytes:
    """Returns a file in float32 that runs only the network, on records as they are."""
    network = build_network(model.config, model.weights, is_int8=False)
    return _ModelGraph(model, network, reads_texts=False).build()


def estimate_onnx_size(weights: Weights, is_int8: bool) -> int:
    """Estimates the size of the network's weights in an ONNX file, in bytes."""
    bytes_per_weight = 1 if is_int8 else 4
    return sum(array.size for array in weights.values()) * bytes_per_weight


def fits_onnx(weights: Weights, is_int8: bool = False) -> bool:
    """Returns whether the weights are small enough for one ONNX file."""
    return estimate_onnx_size(weights, is_int8) <= _MAX_WEIGHT_BYTES


class _Reading(NamedTuple):
    """How the inputs become records. Tasks that read alike share one pass of the encoder."""

    column_count: int | None  # of texts in a row. None takes each row as a record
    prefix_id: int | None = None


class _ModelGraph:
    """Builds all that stands around the network."""

    def __init__(self, model: Model, network: onnx.GraphProto, *, reads_texts: bool) -> None:
        self._model = model
        self._network = network
        self._reads_texts = reads_texts
        self._graph = GraphBuilder("model")
        self._ops = OnnxOps(self._graph)
        self._has_segment_ids = len(network.input) == len(names.INPUT_NAMES)
        self._inputs = self._add_inputs()
        self._row_count = self._ops.shape(self._inputs.input_ids)[0]
        self._input_width = self._ops.shape(self._inputs.input_ids)[1]
        self._texts: dict[int, list[Tokens]] = {}  # by the number of columns

        convert = self._ops.convert
        length = convert(model.layout.max_seq_length, name=names.LENGTH_SETTING)
        self._layout = replace(model.layout, max_seq_length=length)  # type: ignore[arg-type]
        all_tasks = np.ones(len(model.config.heads), bool)
        self._wanted_tasks = convert(all_tasks, name=names.WANTED_TASKS_SETTING)
        self._forced_rows = convert([False], name=names.ENCODED_ROWS_SETTING)

    def build(self) -> bytes:
        """Adds all nodes and outputs, and returns the contents of the file."""
        if self._model.config.heads:
            self._add_tasks()
        else:
            self._add_embedding()
        proto = self._graph.build_model()
        proto.graph.initializer.extend(self._network.initializer)  # last, to copy them only once
        return proto.SerializeToString()

    def _add_inputs(self) -> Features:
        tensors = []
        for name in names.INPUT_NAMES[: len(self._network.input)]:
            self._graph.add_input(name, BATCH_AND_SEQUENCE)
            tensors.append(Tensor(self._ops, name, np.int64, ndim=2))
        if not self._has_segment_ids:
            tensors.append(0 * tensors[1])
        return Features._make(tensors)

    def _add_embedding(self) -> None:
        reading = _Reading(column_count=2 if self._reads_texts else None)
        every_row = self._ops.full([self._row_count], True, bool)
        [results] = self._run_network({reading: every_row}).values()

        hidden_size = self._model.encoder.hidden_size
        kept_width = self._ops.minimum(self._input_width, self._layout.max_seq_length)
        hidden_states = results[names.HIDDEN_STATES_OUTPUT][:, :kept_width]
        self._add_output(names.HIDDEN_STATES_OUTPUT, hidden_states, ["batch", "kept", hidden_size])
        embedding = results[names.EMBEDDING_OUTPUT]
        self._add_output(names.EMBEDDING_OUTPUT, embedding, ["batch", hidden_size])

    def _add_tasks(self) -> None:
        """Runs the n-gram models, then the network on the rows that need it, and joins the two."""
        heads = self._model.config.heads
        ngram_logits, encoded_rows = self._add_ngram_models()
        results_by_reading = self._run_network(encoded_rows)
        text_logits = {}
        for head in heads:
            if not head.per_token:
                results = results_by_reading[self._choose_reading(head)]
                text_logits[head.task] = self._add_ensemble(
                    head, results, ngram_logits.get(head.task)
                )
        if self._reads_texts:
            text_logits = reconcile(self._model.tasks, text_logits, self._ops)

        for head in heads:
            if head.per_token:
                self._add_token_outputs(head, results_by_reading[self._choose_reading(head)])
            else:
                self._add_text_outputs(head, text_logits[head.task])

    def _add_ngram_models(self) -> tuple[dict[str, Tensor], dict[_Reading, Tensor]]:
        """Returns the n-gram logits by task, and for each reading a mask of the rows to encode.

        A row is encoded if any wanted task needs it, which a task does unless the row exits early.
        """
        ngram_logits = {}
        encoded_rows: dict[_Reading, Tensor] = {}
        for index, head in enumerate(self._model.config.heads):
            is_wanted = self._wanted_tasks[index]
            is_encoded = self._ops.full([self._row_count], True, bool)
            trained = self._find_trained_task(head)
            if trained and trained.ngram_model:
                logits = self._add_ngram_model(trained, is_wanted)
                ngram_logits[head.task] = logits
                if trained.has_early_exit:
                    is_encoded = trained.ngram_model.exit_early(logits, self._ops).needs_encoder

            is_encoded = (is_encoded | self._forced_rows) & is_wanted
            reading = self._choose_reading(head)
            if reading in encoded_rows:
                is_encoded = is_encoded | encoded_rows[reading]
            encoded_rows[reading] = is_encoded
        return ngram_logits, encoded_rows

    def _find_trained_task(self, head: HeadConfig) -> TrainedTask | None:
        """Returns what a head's task has beside the network. An engine's graph has none of that."""
        return self._model.find_trained_task(head.task) if self._reads_texts else None

    def _choose_reading(self, head: HeadConfig) -> _Reading:
        trained = self._find_trained_task(head)
        if trained is None or head.per_token:  # the caller cuts a tagger's windows
            return _Reading(None, head.prefix_id)
        return _Reading(max(trained.task.text_column_counts), head.prefix_id)

    def _split_into_texts(self, column_count: int) -> list[Tokens]:
        if column_count not in self._texts:
            self._texts[column_count] = split_into_texts(
                self._inputs,
                column_count,
                self._model.vocabulary,
                has_segments=self._has_segment_ids and self._layout.sep_id is None,
                ops=self._ops,
            )
        return self._texts[column_count]

    def _add_ngram_model(self, trained: TrainedTask, is_wanted: Tensor) -> Tensor:
        """Adds a task's n-gram model. One of several tasks runs it only if it is wanted."""
        assert trained.ngram_model is not None
        texts = self._split_into_texts(len(trained.task.text))
        if len(self._model.tasks) == 1:
            return add_ngram_logits(self._ops, trained.ngram_model, texts)
        return add_optional_ngram_logits(
            self._ops, trained.ngram_model, texts, is_wanted=is_wanted, name=trained.name
        )

    def _make_records(self, reading: _Reading) -> Features:
        if reading.column_count is not None:
            records = truncate_texts(
                self._split_into_texts(reading.column_count),
                self._model.vocabulary,
                self._layout,
                input_width=self._input_width,
                ops=self._ops,
            )
        elif self._reads_texts and self._model.config.pools:
            # Another task may be given a long text, which must not fail here.
            positions = self._model.encoder.max_position_embeddings
            records = self._inputs.select((slice(None), slice(positions)))
        else:
            records = self._inputs
        return add_prefix(records, reading.prefix_id, self._layout, self._ops)

    def _run_network(
        self, encoded_rows: dict[_Reading, Tensor]
    ) -> dict[_Reading, dict[str, Tensor]]:
        """Returns the network's outputs for each reading, given a mask of the rows to encode.

        The records of all readings are stacked, so that the file holds the network once.
        """
        ops = self._ops
        all_records = [self._make_records(reading) for reading in encoded_rows]
        outputs = add_batch_loop(
            ops,
            self._network,
            records=_stack_records(all_records, ops),
            is_encoded=ops.concatenate(list(encoded_rows.values())),
            config=self._model.encoder,
        )
        if len(encoded_rows) == 1:
            return dict.fromkeys(encoded_rows, outputs)

        outputs_by_reading = {}
        for index, reading in enumerate(encoded_rows):
            rows = slice(index * self._row_count, (index + 1) * self._row_count)
            outputs_by_reading[reading] = {name: output[rows] for name, output in outputs.items()}
        return outputs_by_reading

    def _add_token_outputs(self, head: HeadConfig, results: dict[str, Tensor]) -> None:
        logits = results[names.name_logits_output(self._model.config, head.task)]
        logits = logits[:, : self._input_width]
        self._graph.add_optional_output(names.name_encoder_output(head.task), logits.name)

        outputs = {"logits": logits}
        trained = self._find_trained_task(head)
        if trained and trained.task.kind == "tagging":
            outputs["probabilities"] = self._ops.softmax(logits)
        for output_name, output in outputs.items():
            name = names.name_output(self._model.config, head.task, output_name)
            self._add_output(name, output, ["batch", "tokens", head.outputs])

    def _add_ensemble(
        self, head: HeadConfig, results: dict[str, Tensor], ngram_logits: Tensor | None
    ) -> Tensor:
        """Returns a task's own logits: its head's, with any n-gram model's and any early exit."""
        keep = self._graph.add_optional_output
        logits = results[names.name_logits_output(self._model.config, head.task)]
        keep(names.name_encoder_output(head.task), logits.name)
        vectors_name = names.name_vectors_output(head.task)
        if vectors_name in results:  # the networks of release 2 have none
            keep(vectors_name, results[vectors_name].name)

        trained = self._find_trained_task(head)
        if not trained or not trained.ngram_model or ngram_logits is None:
            keep(names.name_ensemble_output(head.task), logits.name)
            return logits
        logits = trained.ngram_model.combine_outputs(logits, ngram_logits)
        keep(names.name_ngram_output(head.task), ngram_logits.name)
        keep(names.name_ensemble_output(head.task), logits.name)
        if not trained.has_early_exit:
            return logits
        early = trained.ngram_model.exit_early(ngram_logits, self._ops)
        return self._ops.where(early.needs_encoder[:, None], logits, early.logits)

    def _add_text_outputs(self, head: HeadConfig, logits: Tensor) -> None:
        trained = self._find_trained_task(head)
        outputs = {"logits": logits}
        if trained:
            outputs |= decide_in_graph(trained.task, logits, self._ops)
        for output_name, output in outputs.items():
            name = names.name_output(self._model.config, head.task, output_name)
            shape: Shape = ["batch"] if output.ndim == 1 else ["batch", head.outputs]
            self._add_output(name, output, shape)

    def _add_output(self, name: str, tensor: Tensor, shape: Shape) -> None:
        self._graph.add_output(name, tensor.name, shape, tensor.dtype)


def _stack_records(all_records: list[Features], ops: OnnxOps) -> Features:
    """Returns the rows of all records, padded to the widest."""
    if len(all_records) == 1:
        return all_records[0]
    widths = [ops.shape(records.input_ids)[1] for records in all_records]
    width = ops.max(ops.make_vector(widths), axis=0)
    stacked = []
    for arrays in zip(*all_records, strict=True):
        stacked.append(ops.concatenate([ops.pad_to(array, width, axis=1) for array in arrays]))
    return Features._make(stacked)
