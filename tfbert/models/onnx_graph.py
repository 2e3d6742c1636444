"""The model again, as an ONNX graph on padded rows, in float32 or in int8.

In int8, a scale is fixed or is one token's own. One for the whole batch, as ONNX's dynamic
quantization has it, would make a text's answer depend on the other texts.
"""

from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tfbert.pretrained.weights import (
    POOLER,
    POSITIONS,
    SEGMENTS,
    WORDS,
    Weights,
    block_index,
    block_norms,
    block_scope,
    head_output,
    head_scope,
    rotary_rates,
)
from tfbert.runtime.config import (
    EMBEDDING,
    HIDDEN_STATES,
    Activation,
    BertConfig,
    HeadConfig,
    ModelConfig,
    logits_name,
    vectors_name,
)
from tfbert.runtime.errors import TfbertError

Value = str  # the name of a tensor in the graph
_Dimensions = Sequence[int | str]

_OPSET, _IR_VERSION = 20, 9  # the first with Gelu, which ONNX Runtime has had since 1.17
_LARGEST = 127
# Without VNNI, x86 adds two products of a uint8 and an int8 in 16 bits, and clips the sum. With
# weights of 7 bits, which ONNX Runtime calls `reduce_range`, it cannot overflow.
_LARGEST_IN_A_PRODUCT = 64
_MIDDLE, _ZERO_OF_ACTIVATIONS = np.uint8(128), np.uint8(32)  # the bytes that stand for 0
_LEAST_ACTIVATION = -0.171  # GELU's minimum

_MASKED = -1e9

_MOST_BYTES = 2**31 - 2**24  # of a protocol buffer


class _Norm(NamedTuple):
    before: Value
    gamma: np.ndarray
    beta: np.ndarray
    epsilon: float


class GraphBuilder:
    def __init__(self, weights: Weights, is_int8: bool) -> None:
        self.weights, self._is_int8 = weights, is_int8
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self._norms: dict[Value, _Norm] = {}  # by their outputs
        self._activations: set[Value] = set()
        self._kept: set[Value] = set()
        self._normed_bytes = cache(self._bytes_of_norm)

    def input(self, name: str) -> Value:
        info = helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", "sequence"])
        self._inputs.append(info)
        return name

    def output(self, name: str, value: Value, shape: _Dimensions) -> None:
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))

    def keep(self, name: str, value: Value) -> None:
        """A tensor that is no output, until a session asks for it."""
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        self._kept.add(name)

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> Value:
        """An input that is no `Value` becomes a constant."""
        return self.ops(kind, 1, inputs, attributes)[0]

    def layer(self, scope: str) -> tuple[np.ndarray, np.ndarray | None]:
        """A dense layer's kernel, and any bias."""
        return self.weights[f"{scope}/kernel"], self.weights.get(f"{scope}/bias")

    def ops(
        self, kind: str, count: int, inputs: Sequence[Any], attributes: Mapping[str, Any]
    ) -> list[Value]:
        """The outputs of an operator that has several."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        outputs = [f"{kind}/{len(self._nodes)}:{n}" for n in range(count)]
        self._nodes.append(helper.make_node(kind, names, outputs, **attributes))
        return outputs

    def floats(self, x: Value) -> Value:
        return self.op("Cast", x, to=TensorProto.FLOAT)

    def rows(self, table: np.ndarray, ids: Value) -> Value:
        """Looks up embeddings. Only the rows that are read become floats."""
        if not self._is_int8:
            return self.op("Gather", table, ids)
        values_and_scales = _quantized(table, 1, _LARGEST, np.float16)
        return self.op("Mul", *(self.floats(self.op("Gather", v, ids)) for v in values_and_scales))

    def norm(self, x: Value, gamma: np.ndarray, beta: np.ndarray, epsilon: float) -> Value:
        y = self.op("LayerNormalization", x, gamma, beta, epsilon=epsilon)
        self._norms[y] = _Norm(x, gamma, beta, epsilon)
        return y

    def product_plus(
        self, x: Value, kernel: np.ndarray, is_per_token: bool, bias: np.ndarray | None, rest: Value
    ) -> Value:
        """A dense layer and its residual."""
        if self._is_int8 and (norm := self._norms.get(rest)) and bias is not None:
            # The shift takes the bias for free, as products in bytes have a norm of their own.
            rest, bias = self.norm(norm.before, norm.gamma, norm.beta + bias, norm.epsilon), None
        return self.op("Add", self.product(x, kernel, is_per_token, bias), rest)

    def activation(self, kind: str, x: Value, **attributes: Any) -> Value:
        """ReLU or GELU."""
        self._activations.add(y := self.op(kind, x, **attributes))
        return y

    def product(
        self, x: Value, kernel: np.ndarray, is_per_token: bool, bias: np.ndarray | None = None
    ) -> Value:
        """One vector for each text takes no time, so there int8 only makes the file smaller."""
        if not self._is_int8:
            y = self.op("MatMul", x, kernel)
        elif not is_per_token:
            values, steps = _quantized(kernel, -2, _LARGEST)
            y = self.op("MatMul", x, self.op("Mul", self.floats(self._constant(values)), steps))
        elif norm := self._norms.get(x):
            # The gain and the shift move into the weights, so that one scale suits every text.
            whole, scale = self._normed_bytes(x), len(norm.gamma) ** 0.5 / _LARGEST
            y = self._whole_product(whole, _MIDDLE, scale * norm.gamma[:, None] * kernel)
            bias = norm.beta @ kernel + (0 if bias is None else bias)
        else:
            whole, zero, scales = self._token_bytes(x)
            y = self.op("Mul", self._whole_product(whole, zero, kernel), scales)
        return y if bias is None else self.op("Add", y, bias)

    def _whole_product(self, x: Value, zero: np.uint8, kernel: np.ndarray) -> Value:
        values, scales = _quantized(kernel, -2, _LARGEST_IN_A_PRODUCT)
        sums = self.op("MatMulInteger", x, values, zero, np.zeros(kernel.shape[1], np.int8))
        # ONNX Runtime fuses these four, and a bias after them, unless both scales are constants.
        return self.op("Mul", self.floats(sums), self.op("Mul", self._one, scales[0]))

    @cached_property
    def _one(self) -> Value:
        return self.floats(self.op("Min", self.op("Size", self._inputs[0].name), 1))

    def _bytes_of_norm(self, x: Value) -> Value:
        """No value of a standardized vector exceeds the root of its width, so none is clipped."""
        before, gamma, _, epsilon = self._norms[x]
        standard = self.op("LayerNormalization", before, np.ones_like(gamma), epsilon=epsilon)
        return self.op("QuantizeLinear", standard, len(gamma) ** 0.5 / _LARGEST, _MIDDLE)

    def _token_bytes(self, x: Value) -> tuple[Value, np.uint8, Value]:
        """Bytes, the one that stands for 0, and a scale for each token."""
        if x in self._activations:  # which are never far below 0
            zero, least = _ZERO_OF_ACTIVATIONS, _LEAST_ACTIVATION / -int(_ZERO_OF_ACTIVATIONS)
            largest = self.op("ReduceMax", x, [-1])
        else:
            zero, least, largest = _MIDDLE, 1e-12, self.op("ReduceMax", self.op("Abs", x), [-1])
        scales = self.op("Max", self.op("Mul", largest, 1 / (255 - int(zero))), least)
        by_row = self.op("Reshape", scales, [-1])
        zeros = self.op("Expand", zero, self.op("Shape", by_row))
        whole = self.op("QuantizeLinear", self.op("Flatten", x, axis=-1), by_row, zeros, axis=0)
        return self.op("Reshape", whole, self.op("Shape", x)), zero, scales

    def model(self) -> onnx.ModelProto:
        needed, nodes = {each.name for each in self._outputs} | self._kept, []
        for node in reversed(self._nodes):  # int8 leaves some norms unread
            if needed.intersection(node.output):
                needed.update(node.input)
                nodes.append(node)
        constants = [each for each in self._constants if each.name in needed]
        graph = helper.make_graph(nodes[::-1], "bert", self._inputs, self._outputs, constants)
        opsets = [helper.make_opsetid("", _OPSET)]
        return helper.make_model(
            graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="tfbert"
        )

    def _constant(self, value: Any) -> Value:
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self._constants.append(numpy_helper.from_array(array, f"constant/{len(self._constants)}"))
        return self._constants[-1].name


def _quantized(
    values: np.ndarray, axis: int, largest: int, scale_type: type = np.float32
) -> tuple[np.ndarray, np.ndarray]:
    """Whole numbers up to `largest`, and a scale for each vector along the axis."""
    scales = abs(values).max(axis, keepdims=True) / largest
    scales = np.maximum(scales.astype(scale_type), np.finfo(scale_type).smallest_subnormal)
    return np.rint(values / scales).clip(-largest, largest).astype(np.int8), scales


class OnnxEncoder:
    """Hidden states have the shape (batch, sequence, width). Padding comes last in each row."""

    def __init__(self, graph: GraphBuilder, config: BertConfig) -> None:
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
            kernel, bias = self._graph.layer(f"{scope}/{part}")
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
        kernel, bias = self._graph.layer(scope)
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
            x = op("Transpose", x, perm=[1, 0, 2])
            x = self._graph.product(x, kernel.transpose(axes), False)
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
        rates = rotary_rates(theta, self._size)
        positions = self._op("Unsqueeze", self._graph.floats(self._positions), [1, 2])
        angles = self._op("Mul", positions, np.r_[-rates, rates])
        return self._op("Cos", angles), self._op("Sin", angles)


def file_size(weights: Weights, is_int8: bool) -> int:
    """About."""
    return sum(each.size for each in weights.values()) * (1 if is_int8 else 4)


def fits_onnx(weights: Weights, is_int8: bool = False) -> bool:
    return file_size(weights, is_int8) <= _MOST_BYTES


def onnx_bytes(
    model: ModelConfig, weights: Weights, is_int8: bool = False, normalizes: bool = False
) -> bytes:
    """`normalizes` gives the embedding of a model without heads the length 1."""
    if not fits_onnx(weights, is_int8):
        cure = "another --format" if is_int8 else "--quantize int8"
        raise TfbertError(f"An ONNX file holds at most 2 GB, so this model needs {cure}.")
    graph, config = GraphBuilder(weights, is_int8), model.encoder
    encoder = OnnxEncoder(graph, config)
    has_own_blocks = model.head_kind == "bert" and bool(model.heads)
    last = block_scope(config.num_hidden_layers - 1)
    x = encoder.embeddings()
    for index in range(config.num_hidden_layers - 1):
        x = encoder.block(x, block_scope(index))
    lower, x = encoder.mean(x), encoder.block(x, last) if has_own_blocks else x

    def last_block(head: HeadConfig) -> str:
        return f"{head_scope(head.task)}/layer" if has_own_blocks else last

    tokens = cache(lambda scope: encoder.block(x, scope))
    read_whole = {last_block(h) for h in model.heads if h.per_token} if model.heads else {last}

    @cache
    def pooled(scope: str) -> Value:
        if (config.pooler_reads if model.pooling == "pooler" else model.pooling) == "mean":
            vectors = encoder.mean(tokens(scope))
        else:
            states = tokens(scope) if scope in read_whole else encoder.block(x, scope, True)
            vectors = graph.op("Gather", states, 0, axis=1)
        return encoder.pooler(vectors) if model.pooling == "pooler" else vectors

    for head in model.heads:
        vectors = (tokens if head.per_token else pooled)(last_block(head))
        shape = (*(("batch", "sequence") if head.per_token else ("batch",)), head.outputs)
        logits = _head(graph, encoder, model, head, vectors)
        graph.output(logits_name(model, head.task), logits, shape)
        if not head.per_token:
            graph.keep(vectors_name(head.task), graph.op("Concat", lower, vectors, axis=1))
    if not model.heads:
        vectors = graph.op("LpNormalization", pooled(last)) if normalizes else pooled(last)
        graph.output(HIDDEN_STATES, tokens(last), ["batch", "sequence", config.hidden_size])
        graph.output(EMBEDDING, vectors, ["batch", config.hidden_size])
    return graph.model().SerializeToString()


def _head(
    graph: GraphBuilder, encoder: OnnxEncoder, model: ModelConfig, head: HeadConfig, x: Value
) -> Value:
    """Its last layer stays in float32, being small."""
    config = model.encoder
    x = encoder.pooler(x, True) if head.per_token and config.pooler == "normed" else x
    for name in model.hidden_head_layers:
        x = encoder.dense(x, f"{head_scope(head.task)}/{name}", head.per_token)
        x = encoder.activation(x, "gelu_tanh" if config.hidden_act == "relu" else config.hidden_act)
    kernel, bias = (head.scale * graph.weights[name] for name in head_output(head.task))
    return graph.op("Add", graph.op("MatMul", x, kernel), head.center + bias)
