"""The embeddings, the blocks and the pooler, on padded rows. `model/` has the same in Keras."""

from functools import cache, cached_property

import numpy as np

from tfbert.configs.model import Activation, BertConfig
from tfbert.configs.weights import POOLER, POSITIONS, SEGMENTS, WORDS, block_index, block_norms
from tfbert.onnx_model.builder import Builder, Value

_MASKED = -1e9


class OnnxEncoder:
    """Hidden states have the shape (batch, sequence, width). Padding comes last in each row."""

    def __init__(self, graph: Builder, config: BertConfig) -> None:
        self._graph, self._config, self._op = graph, config, graph.op
        self._ids = graph.input("input_ids")
        self._mask = graph.floats(graph.input("attention_mask"))
        self._heads = config.num_attention_heads
        self._size = config.hidden_size // self._heads
        self._bias, self._turns = cache(self._attention_bias), cache(self._cos_and_sin)

    def embeddings(self) -> Value:
        graph, op, weights = self._graph, self._op, self._graph.weights
        x = graph.rows(weights[WORDS], self._ids)
        if self._config.type_vocab_size > 1:
            x = op("Add", x, op("Gather", weights[SEGMENTS], graph.input("token_type_ids")))
        elif self._config.type_vocab_size:
            x = op("Add", x, weights[SEGMENTS][0])
        if not self._config.rotary_theta:
            x = op("Add", x, graph.rows(weights[POSITIONS], self._positions))
        return self._norm(x, "bert/embeddings")

    def block(self, x: Value, scope: str, only_first: bool = False) -> Value:
        """The next hidden states of all tokens, or of [CLS] alone."""
        op, config, index = self._op, self._config, block_index(f"{scope}/")

        def normed(x: Value, part: str) -> Value:
            return self._norm(x, f"{scope}/{part}") if part in block_norms(config, index) else x

        def dense(x: Value, part: str) -> Value:
            return self.dense(x, f"{scope}/{part}", not only_first)

        def with_residual(x: Value, part: str, rest: Value) -> Value:
            kernel, bias = (
                self._graph.weights[f"{scope}/{part}/kernel"],
                self._graph.weights.get(f"{scope}/{part}/bias"),
            )
            return self._graph.product_plus(x, kernel, not only_first, bias, rest)

        is_local = bool((index or 0) % config.global_every)
        attention = self._attention_of_first if only_first else self._attention
        context = attention(normed(x, "attention"), f"{scope}/attention/self", is_local)
        x = self._first(x) if only_first else x
        x = normed(with_residual(context, "attention/output/dense", x), "attention/output")
        read = normed(x, "intermediate")
        inner = self.activation(dense(read, "intermediate/dense"), config.hidden_act)
        inner = op("Mul", inner, dense(read, "intermediate/gate")) if config.gated else inner
        return normed(normed(with_residual(inner, "output/dense", x), "output"), "final")

    def mean(self, x: Value) -> Value:
        shares = self._op("Div", self._mask, self._op("ReduceSum", self._mask, [1]))
        return self._op("Squeeze", self._op("MatMul", self._op("Unsqueeze", shares, [1]), x), [1])

    def pooler(self, x: Value, is_per_token: bool = False) -> Value:
        x, config = self.dense(x, POOLER, is_per_token), self._config
        if config.pooler == "normed":
            return self._norm(self.activation(x, config.hidden_act), POOLER)
        return self._op("Relu" if config.pooler == "relu" else "Tanh", x)

    def dense(self, x: Value, scope: str, is_per_token: bool, factor: float = 1) -> Value:
        kernel, bias = (
            self._graph.weights[f"{scope}/kernel"],
            self._graph.weights.get(f"{scope}/bias"),
        )
        bias = None if bias is None else factor * bias
        return self._graph.product(x, factor * kernel, is_per_token, bias)

    def activation(self, x: Value, kind: Activation) -> Value:
        if kind == "relu":
            return self._graph.activation("Relu", x)
        approximate = "tanh" if kind == "gelu_tanh" else "none"
        return self._graph.activation("Gelu", x, approximate=approximate)

    def _norm(self, x: Value, scope: str) -> Value:
        gamma = self._graph.weights[f"{scope}/LayerNorm/gamma"]
        beta = self._graph.weights.get(f"{scope}/LayerNorm/beta", 0 * gamma)
        return self._graph.norm(x, gamma, beta, self._config.layer_norm_eps)

    def _first(self, x: Value, axis: int = 1) -> Value:
        return self._op("Slice", x, [0], [1], [axis])

    def _attention(self, x: Value, scope: str, is_local: bool, only_first: bool = False) -> Value:
        op = self._op

        def by_head(x: Value, part: str, is_per_token: bool = True, factor: float = 1) -> Value:
            x = self.dense(x, f"{scope}/{part}", is_per_token, factor)
            x = op("Reshape", x, [0, 0, self._heads, self._size])
            # At position 0 nothing turns.
            x = self._rotated(x, is_local) if part != "value" and is_per_token else x
            return op("Transpose", x, perm=[0, 2, 3, 1] if part == "key" else [0, 2, 1, 3])

        asking, bias = x, self._bias(is_local)
        if only_first:
            asking, bias = self._first(x), self._first(bias, 2)
        query = by_head(asking, "query", not only_first, self._size**-0.5)
        attention = op("Softmax", op("Add", op("MatMul", query, by_head(x, "key")), bias))
        context = op("Transpose", op("MatMul", attention, by_head(x, "value")), perm=[0, 2, 1, 3])
        return op("Reshape", context, [0, 0, self._config.hidden_size])

    def _attention_of_first(self, x: Value, scope: str, is_local: bool) -> Value:
        """Projects no other token, as `SelfAttention` explains. A key's bias changes nothing."""
        if self._config.rotary_theta or is_local:
            return self._attention(x, scope, is_local, only_first=True)
        op, weights, width = self._op, self._graph.weights, self._config.hidden_size

        def for_each_head(x: Value, part: str, axes: tuple[int, ...]) -> Value:
            kernel = weights[f"{scope}/{part}/kernel"].reshape(width, self._heads, self._size)
            x = self._graph.product(
                op("Transpose", x, perm=[1, 0, 2]), kernel.transpose(axes), False
            )
            return op("Transpose", x, perm=[1, 0, 2])

        query = self.dense(self._first(x), f"{scope}/query", False, self._size**-0.5)
        probe = for_each_head(op("Reshape", query, [0, self._heads, self._size]), "key", (1, 2, 0))
        scores = op("MatMul", probe, op("Transpose", x, perm=[0, 2, 1]))
        attention = op("Softmax", op("Add", scores, op("Squeeze", self._bias(False), [1])))
        context = for_each_head(op("MatMul", attention, x), "value", (1, 0, 2))
        context, bias = op("Reshape", context, [0, 1, width]), weights.get(f"{scope}/value/bias")
        return context if bias is None else op("Add", context, bias)

    @cached_property
    def _positions(self) -> Value:
        return self._op("Range", 0, self._op("Gather", self._op("Shape", self._ids), 1), 1)

    def _attention_bias(self, is_local: bool) -> Value:
        """0 where a token may look, as (batch, 1, 1 or sequence, sequence)."""
        op = self._op
        if not is_local:
            return op("Unsqueeze", op("Mul", op("Sub", 1.0, self._mask), _MASKED), [1, 2])
        apart = op("Abs", op("Sub", op("Unsqueeze", self._positions, [1]), self._positions))
        is_far = self._graph.floats(op("Greater", apart, self._config.local_reach))
        return op("Add", self._bias(False), op("Mul", is_far, _MASKED))

    def _rotated(self, x: Value, is_local: bool) -> Value:
        if not (theta := self._config.local_theta if is_local else self._config.rotary_theta):
            return x
        op, (cos, sin) = self._op, self._turns(theta)
        a, b = self._graph.ops("Split", 2, [x], {"axis": -1, "num_outputs": 2})
        return op("Add", op("Mul", x, cos), op("Mul", op("Concat", b, a, axis=-1), sin))

    def _cos_and_sin(self, theta: float) -> tuple[Value, Value]:
        rates = 1 / np.float32(theta) ** (
            np.arange(0, self._size, 2, dtype=np.float32) / self._size
        )
        positions = self._op("Unsqueeze", self._graph.floats(self._positions), [1, 2])
        angles = self._op("Mul", positions, np.r_[-rates, rates])
        return self._op("Cos", angles), self._op("Sin", angles)
