"""The encoder's layers as ONNX nodes. They compute what the Keras layers of `Encoder` do.

Each row holds one example, and then its padding. The comments give shapes with these letters:

    B = batch size          T = sequence length
    N = attention heads     H = size of a head        W = hidden size

Between layers, the tokens of all texts are the rows of one matrix, (B*T, W), which the int8
layers need. That also keeps ONNX Runtime from fusing a sum and a norm into its
`SkipLayerNormalization`, which on a CPU can take several times as long as the two.

In the shape of a `Reshape`, a 0 keeps the input's dimension.
"""

from functools import cached_property

import numpy as np

from tfbert.models.onnx.builder import Value
from tfbert.models.onnx.layers import DenseWeights, FloatLayers, NormWeights
from tfbert.pretrained.architecture import (
    MASKED_SCORE,
    compute_rotary_frequencies,
    has_local_attention,
    list_block_norms,
)
from tfbert.pretrained.names import (
    EMBEDDINGS_SCOPE,
    POOLER_SCOPE,
    POSITION_EMBEDDINGS,
    SEGMENT_EMBEDDINGS,
    WORD_EMBEDDINGS,
)
from tfbert.pretrained.weights import Weights
from tfbert.runtime.model_config import BertConfig

BATCH_AND_SEQUENCE = ("batch", "sequence")  # the names of the dimensions B and T


class OnnxEncoder:
    """Adds the encoder's inputs and layers to a graph. Each `add_` method returns its output."""

    def __init__(self, layers: FloatLayers, config: BertConfig, weights: Weights) -> None:
        self._layers = layers
        self._graph = layers.graph
        self._config = config
        self._weights = weights
        self._head_size = config.head_size
        self._rotations: dict[float, tuple[Value, Value]] = {}  # the cosines and sines, by theta

        self._input_ids = self._graph.add_input("input_ids", BATCH_AND_SEQUENCE)
        attention_mask = self._graph.add_input("attention_mask", BATCH_AND_SEQUENCE)
        self._mask = self._graph.cast_to_float(attention_mask)

    def add_embeddings(self) -> Value:
        """Adds the normalized sum of the embeddings, (B*T, W)."""
        op = self._graph.op
        weights = self._weights
        embeddings = self._layers.add_word_lookup(weights[WORD_EMBEDDINGS], self._input_ids)
        if self._config.type_vocab_size > 1:
            segment_ids = self._graph.add_input("token_type_ids", BATCH_AND_SEQUENCE)
            segments = op("Gather", weights[SEGMENT_EMBEDDINGS], segment_ids)
            embeddings = op("Add", embeddings, segments)
        elif self._config.type_vocab_size == 1:
            embeddings = op("Add", embeddings, weights[SEGMENT_EMBEDDINGS][0])
        if not self._config.rotary_theta:
            positions = self._layers.add_lookup(weights[POSITION_EMBEDDINGS], self._position_ids)
            embeddings = op("Add", embeddings, positions)
        return self._add_norm(op("Flatten", embeddings, axis=2), EMBEDDINGS_SCOPE)

    def add_block(self, hidden_states: Value, scope: str, cls_only: bool = False) -> Value:
        """Adds a transformer block. Its output is (B*T, W) or, for [CLS] alone, (B, W)."""
        config = self._config
        per_token = not cls_only

        attention_input = self._add_optional_norm(hidden_states, scope, "attention")
        context = self._add_attention(attention_input, scope, cls_only)
        residual = self.take_cls(hidden_states) if cls_only else hidden_states
        attention_output = self._layers.add_dense_with_residual(
            context,
            dense=self._get_dense(f"{scope}/attention/output/dense"),
            residual=residual,
            per_token=per_token,
        )
        attention_output = self._add_optional_norm(attention_output, scope, "attention/output")

        feed_forward_input = self._add_optional_norm(attention_output, scope, "intermediate")
        intermediate = self.add_dense(feed_forward_input, f"{scope}/intermediate/dense", per_token)
        intermediate = self._layers.add_activation(intermediate, config.hidden_act)
        if config.gated:
            gate = self.add_dense(feed_forward_input, f"{scope}/intermediate/gate", per_token)
            intermediate = self._graph.op("Mul", intermediate, gate)
        output = self._layers.add_dense_with_residual(
            intermediate,
            dense=self._get_dense(f"{scope}/output/dense"),
            residual=attention_output,
            per_token=per_token,
        )
        output = self._add_optional_norm(output, scope, "output")
        return self._add_optional_norm(output, scope, "final")

    def add_mean(self, hidden_states: Value) -> Value:
        """Adds the mean of each text's tokens, (B, W)."""
        op = self._graph.op
        token_weights = op("Div", self._mask, op("ReduceSum", self._mask, [1]))  # (B, T)
        tokens = self.split_texts(hidden_states)
        mean = op("MatMul", op("Unsqueeze", token_weights, [1]), tokens)  # (B, 1, W)
        return op("Squeeze", mean, [1])

    def take_cls(self, hidden_states: Value) -> Value:
        """Adds the choice of each text's first token, (B, W)."""
        return self._graph.op("Gather", self.split_texts(hidden_states), 0, axis=1)

    def split_texts(self, x: Value) -> Value:
        """Turns (B*T, width) into (B, T, width)."""
        return self._graph.op("Reshape", x, self._shape_by_text)

    def add_pooler(self, x: Value, per_token: bool) -> Value:
        """Adds the pooler's dense layer and its activation."""
        x = self.add_dense(x, POOLER_SCOPE, per_token)
        if self._config.pooler == "normed":
            x = self._layers.add_activation(x, self._config.hidden_act)
            return self._add_norm(x, POOLER_SCOPE)
        return self._graph.op("Relu" if self._config.pooler == "relu" else "Tanh", x)

    def add_dense(self, x: Value, scope: str, per_token: bool) -> Value:
        """Adds the dense layer whose weights are under `scope`."""
        return self._layers.add_dense(x, self._get_dense(scope), per_token)

    def _add_attention(self, hidden_states: Value, block_scope: str, cls_only: bool) -> Value:
        """Adds self-attention. Its context is (B*T, N*H) or, for [CLS] alone, (B, N*H)."""
        op = self._graph.op
        scope = f"{block_scope}/attention/self"
        is_local = has_local_attention(self._config, block_scope)
        if cls_only and not is_local and not self._config.rotary_theta:
            return self._add_unprojected_cls_attention(hidden_states, scope)
        theta = self._config.local_theta if is_local else self._config.rotary_theta
        mask_bias = self._local_mask_bias if is_local else self._padding_mask_bias

        if cls_only:
            mask_bias = op("Slice", mask_bias, [0], [1], [2])
            # At position 0, the rotation changes nothing.
            query = self._add_query(self.take_cls(hidden_states), scope, per_token=False)
            query = op("Reshape", query, [0, 1, -1, self._head_size])
        else:
            query = self._split_heads(self._add_query(hidden_states, scope, per_token=True))
            query = self._add_rotary(query, theta)
        query = op("Transpose", query, perm=[0, 2, 1, 3])  # (B, N, T, H)

        key = self._split_heads(self.add_dense(hidden_states, f"{scope}/key", per_token=True))
        key = self._add_rotary(key, theta)
        key = op("Transpose", key, perm=[0, 2, 3, 1])  # (B, N, H, T)
        scores = op("MatMul", query, key)  # (B, N, T, T)
        probabilities = op("Softmax", op("Add", scores, mask_bias))

        value = self._split_heads(self.add_dense(hidden_states, f"{scope}/value", per_token=True))
        value = op("Transpose", value, perm=[0, 2, 1, 3])  # (B, N, T, H)
        context = op("MatMul", probabilities, value)
        context = op("Transpose", context, perm=[0, 2, 1, 3])  # (B, T, N, H)
        return op("Flatten", context, axis=2)

    def _add_unprojected_cls_attention(self, hidden_states: Value, scope: str) -> Value:
        """Adds the attention of [CLS], and projects no other token, as `SelfAttention` explains.

        The keys' bias is left out: it adds the same to every score, so the softmax ignores it.
        """
        op = self._graph.op
        key = self._get_dense(f"{scope}/key")
        value = self._get_dense(f"{scope}/value")
        by_head = (self._config.hidden_size, -1, self._head_size)
        key_kernels = key.kernel.reshape(by_head).transpose(1, 2, 0)  # (N, H, W)
        value_kernels = value.kernel.reshape(by_head).transpose(1, 0, 2)  # (N, W, H)

        query = self._add_query(self.take_cls(hidden_states), scope, per_token=False)
        query = op("Reshape", query, [0, -1, self._head_size])  # (B, N, H)
        wide_query = self._multiply_by_head(query, key_kernels)  # (B, N, W)
        tokens = self.split_texts(hidden_states)
        scores = op("MatMul", wide_query, op("Transpose", tokens, perm=[0, 2, 1]))  # (B, N, T)
        mask_bias = op("Squeeze", self._padding_mask_bias, [1])
        probabilities = op("Softmax", op("Add", scores, mask_bias))

        mixed_tokens = op("MatMul", probabilities, tokens)  # (B, N, W)
        context = self._multiply_by_head(mixed_tokens, value_kernels)  # (B, N, H)
        return self._layers.add_bias(op("Flatten", context, axis=1), value.bias)

    def _add_query(self, x: Value, scope: str, per_token: bool) -> Value:
        """Adds the query layer, with the scores' factor of 1 / sqrt(H) folded into its weights."""
        kernel, bias = self._get_dense(f"{scope}/query")
        factor = self._head_size**-0.5
        scaled = DenseWeights(factor * kernel, bias=None if bias is None else factor * bias)
        return self._layers.add_dense(x, scaled, per_token)

    def _multiply_by_head(self, x: Value, kernels: np.ndarray) -> Value:
        """Multiplies (B, N, inputs) by a kernel for each head, (N, inputs, outputs)."""
        heads_first = self._graph.op("Transpose", x, perm=[1, 0, 2])
        product = self._layers.add_dense(heads_first, DenseWeights(kernels), per_token=False)
        return self._graph.op("Transpose", product, perm=[1, 0, 2])

    def _split_heads(self, x: Value) -> Value:
        """Turns (B*T, N*H) into (B, T, N, H)."""
        return self._graph.op("Reshape", x, self._shape_by_head)

    def _add_rotary(self, x: Value, theta: float) -> Value:
        """Applies rotary position embeddings to (B, T, N, H), unless `theta` is 0."""
        if not theta:
            return x
        op = self._graph.op
        if theta not in self._rotations:
            self._rotations[theta] = self._add_cos_and_sin(theta)
        cos, sin = self._rotations[theta]
        attributes = {"axis": -1, "num_outputs": 2}
        first, second = self._graph.add_node("Split", [x], attributes, num_outputs=2)
        cos_term = op("Mul", x, cos)
        sin_term = op("Mul", op("Concat", second, first, axis=-1), sin)
        return op("Add", cos_term, sin_term)

    def _add_cos_and_sin(self, theta: float) -> tuple[Value, Value]:
        """Returns each as (T, 1, H). The first half's angles are negated, for the sine's sign."""
        op = self._graph.op
        frequencies = compute_rotary_frequencies(theta, self._head_size)
        positions = op("Unsqueeze", self._graph.cast_to_float(self._position_ids), [1, 2])
        angles = op("Mul", positions, np.concatenate([-frequencies, frequencies]))
        return op("Cos", angles), op("Sin", angles)

    def _add_optional_norm(self, x: Value, block_scope: str, part: str) -> Value:
        if part not in list_block_norms(self._config, block_scope):
            return x
        return self._add_norm(x, f"{block_scope}/{part}")

    def _add_norm(self, x: Value, scope: str) -> Value:
        gamma = self._weights[f"{scope}/LayerNorm/gamma"]
        beta = self._weights.get(f"{scope}/LayerNorm/beta", 0 * gamma)
        return self._layers.add_norm(x, NormWeights(gamma, beta, self._config.layer_norm_eps))

    def _get_dense(self, scope: str) -> DenseWeights:
        return DenseWeights(self._weights[f"{scope}/kernel"], self._weights.get(f"{scope}/bias"))

    @cached_property
    def _shape_by_text(self) -> Value:
        """The shape (B, T, -1)."""
        op = self._graph.op
        return op("Concat", op("Shape", self._input_ids), [-1], axis=0)

    @cached_property
    def _shape_by_head(self) -> Value:
        """The shape (B, T, -1, H)."""
        return self._graph.op("Concat", self._shape_by_text, [self._head_size], axis=0)

    @cached_property
    def _position_ids(self) -> Value:
        """The numbers 0 to T - 1."""
        op = self._graph.op
        length = op("Gather", op("Shape", self._input_ids), 1)
        return op("Range", 0, length, 1)

    @cached_property
    def _padding_mask_bias(self) -> Value:
        """The term that hides the padding from attention scores, (B, 1, 1, T)."""
        op = self._graph.op
        is_padding = op("Sub", 1.0, self._mask)
        return op("Unsqueeze", op("Mul", is_padding, MASKED_SCORE), [1, 2])

    @cached_property
    def _local_mask_bias(self) -> Value:
        """The term that hides the padding and distant tokens, (B, 1, T, T)."""
        op = self._graph.op
        offsets = op("Sub", op("Unsqueeze", self._position_ids, [1]), self._position_ids)
        is_distant = op("Greater", op("Abs", offsets), self._config.local_reach)
        is_distant = self._graph.cast_to_float(is_distant)
        return op("Add", self._padding_mask_bias, op("Mul", is_distant, MASKED_SCORE))
