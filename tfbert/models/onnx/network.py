"""The neural network as an ONNX graph, from records to the heads' outputs or to an embedding."""

import onnx

from tfbert.models.onnx.builder import GraphBuilder, Value
from tfbert.models.onnx.encoder import BATCH_AND_SEQUENCE, OnnxEncoder
from tfbert.models.onnx.int8 import Int8Layers
from tfbert.models.onnx.layers import DenseWeights, FloatLayers
from tfbert.pretrained.architecture import get_head_activation, uses_mean_pooling
from tfbert.pretrained.names import (
    get_block_scope,
    get_head_block_scope,
    get_head_output_names,
    get_head_scope,
)
from tfbert.pretrained.weights import Weights
from tfbert.runtime.export_names import (
    EMBEDDING_OUTPUT,
    HIDDEN_STATES_OUTPUT,
    name_logits_output,
    name_vectors_output,
)
from tfbert.runtime.model_config import HeadConfig, ModelConfig


def build_network(
    model: ModelConfig, weights: Weights, *, is_int8: bool, normalizes: bool = False
) -> onnx.GraphProto:
    """Returns the graph of the encoder and its heads, in float32 or in int8.

    A model without heads outputs its hidden states and an embedding, which `normalizes` scales to
    length 1.
    """
    return _Network(model, weights, is_int8).build(normalizes)


class _Network:
    """Builds the graph of one network.

    The top block is the one that a head reads: the encoder's last, or the head's own. It is added
    once for all heads that read it, and for [CLS] alone if no output needs its other tokens.
    """

    def __init__(self, model: ModelConfig, weights: Weights, is_int8: bool) -> None:
        self._model = model
        self._weights = weights
        self._graph = GraphBuilder("bert")
        self._layers = (
            Int8Layers(self._graph, model.encoder) if is_int8 else FloatLayers(self._graph)
        )
        self._encoder = OnnxEncoder(self._layers, model.encoder, weights)
        self._last_block = get_block_scope(model.encoder.num_hidden_layers - 1)
        self._heads_have_blocks = model.head_kind == "bert" and bool(model.heads)
        # The outputs of the top blocks that have been added, by scope.
        self._token_vectors: dict[str, Value] = {}
        self._text_vectors: dict[str, Value] = {}

    def build(self, normalizes: bool) -> onnx.GraphProto:
        """Adds all layers and outputs, and returns the finished graph."""
        hidden_states = self._encoder.add_embeddings()
        for index in range(self._model.encoder.num_hidden_layers - 1):
            hidden_states = self._encoder.add_block(hidden_states, get_block_scope(index))
        lower_mean = self._encoder.add_mean(hidden_states)
        if self._heads_have_blocks:
            hidden_states = self._encoder.add_block(hidden_states, self._last_block)

        for head in self._model.heads:
            self._add_task_outputs(head, hidden_states, lower_mean)
        if not self._model.heads:
            self._add_embedding_outputs(hidden_states, normalizes)
        return self._graph.build_graph()

    def _add_task_outputs(self, head: HeadConfig, top_input: Value, lower_mean: Value) -> None:
        """Adds a task's logits and, for a text-level task, its two `HiddenVectors`."""
        graph = self._graph
        name = name_logits_output(self._model, head.task)
        top_block = self._get_top_block(head)
        if head.per_token:
            vectors = self._add_token_vectors(top_input, top_block)
            logits = self._encoder.split_texts(self._add_head(head, vectors))
            graph.add_output(name, logits, [*BATCH_AND_SEQUENCE, head.outputs])
        else:
            vectors = self._add_text_vectors(top_input, top_block)
            logits = self._add_head(head, vectors)
            graph.add_output(name, logits, ["batch", head.outputs])
            both_vectors = graph.op("Concat", lower_mean, vectors, axis=1)
            width = 2 * self._model.encoder.hidden_size
            graph.add_output(name_vectors_output(head.task), both_vectors, ["batch", width])

    def _add_embedding_outputs(self, top_input: Value, normalizes: bool) -> None:
        hidden_size = self._model.encoder.hidden_size
        embedding = self._add_text_vectors(top_input, self._last_block)
        if normalizes:
            embedding = self._graph.op("LpNormalization", embedding)
        hidden_states = self._add_token_vectors(top_input, self._last_block)
        hidden_states = self._encoder.split_texts(hidden_states)
        self._graph.add_output(
            HIDDEN_STATES_OUTPUT, hidden_states, [*BATCH_AND_SEQUENCE, hidden_size]
        )
        self._graph.add_output(EMBEDDING_OUTPUT, embedding, ["batch", hidden_size])

    def _add_token_vectors(self, top_input: Value, top_block: str) -> Value:
        """Returns a top block's output, (tokens, hidden_size), and adds it if need be."""
        if top_block not in self._token_vectors:
            self._token_vectors[top_block] = self._encoder.add_block(top_input, top_block)
        return self._token_vectors[top_block]

    def _add_text_vectors(self, top_input: Value, top_block: str) -> Value:
        """Returns a top block's pooled output, (batch, hidden_size), and adds it if need be."""
        if top_block in self._text_vectors:
            return self._text_vectors[top_block]
        if uses_mean_pooling(self._model.encoder, self._model.pooling):
            vectors = self._encoder.add_mean(self._add_token_vectors(top_input, top_block))
        elif self._needs_every_token(top_block):
            vectors = self._encoder.take_cls(self._add_token_vectors(top_input, top_block))
        else:
            vectors = self._encoder.add_block(top_input, top_block, cls_only=True)
        if self._model.pooling == "pooler":
            vectors = self._encoder.add_pooler(vectors, per_token=False)
        self._text_vectors[top_block] = vectors
        return vectors

    def _add_head(self, head: HeadConfig, x: Value) -> Value:
        """Adds a task's head. Its last layer is small, so it stays in float32."""
        config = self._model.encoder
        if head.per_token and config.pooler == "normed":
            x = self._encoder.add_pooler(x, per_token=True)
        for layer in self._model.hidden_head_layers:
            x = self._encoder.add_dense(x, f"{get_head_scope(head.task)}/{layer}", head.per_token)
            x = self._layers.add_activation(x, get_head_activation(config))

        kernel_name, bias_name = get_head_output_names(head.task)
        output_layer = DenseWeights(
            kernel=head.scale * self._weights[kernel_name],
            bias=head.center + head.scale * self._weights[bias_name],
        )
        return FloatLayers(self._graph).add_dense(x, output_layer, head.per_token)

    def _get_top_block(self, head: HeadConfig) -> str:
        return get_head_block_scope(head.task) if self._heads_have_blocks else self._last_block

    def _needs_every_token(self, top_block: str) -> bool:
        heads = self._model.heads
        if not heads:
            return True  # the hidden states are an output
        return any(head.per_token and self._get_top_block(head) == top_block for head in heads)
