"""Self-attention on packed rows, at every token or only at some."""

import math
from typing import NamedTuple

import numpy as np
from keras import ops

from tfbert.configs.model import BertConfig
from tfbert.model.layers import Dense, Layer, dropout
from tfbert.model.randomness import Tensor
from tfbert.text.packing import Packed

_MASKED = -1e9


class Places(NamedTuple):
    """Some tokens of a batch: the same number from each of some rows."""

    columns: Tensor  # (n, tokens from each)
    rows: Tensor | None = None  # (n,); None is every row

    def indices(self, packed: Packed) -> Tensor:
        """Where they stand among the hidden states."""
        rows = ops.arange(ops.shape(self.columns)[0]) if self.rows is None else self.rows
        return ops.reshape(rows[:, None] * ops.shape(packed.input_ids)[1] + self.columns, [-1])


class SelfAttention(Layer):
    """Multi-head attention, in which a token sees only its own example or, if local, a part."""

    def __init__(self, config: BertConfig, scope: str, is_local: bool = False) -> None:
        super().__init__(config, scope, name="attention")
        self.width, self.heads = config.hidden_size, config.num_attention_heads
        self.size = self.width // self.heads
        self.reach = config.local_reach if is_local else None
        self.theta = config.local_theta if is_local else config.rotary_theta
        self.query = Dense(config, f"{scope}/query", self.width, self.width)
        self.key = Dense(config, f"{scope}/key", self.width, self.width)
        self.value = Dense(config, f"{scope}/value", self.width, self.width)

    def call(
        self, x: Tensor, packed: Packed, at: Places | None = None, seed: Tensor | None = None
    ) -> Tensor:
        context = self._everywhere(x, packed, seed) if at is None else self._at(x, packed, at, seed)
        return ops.reshape(context, [-1, self.width])

    def _everywhere(self, x: Tensor, packed: Packed, seed: Tensor | None) -> Tensor:
        length, positions = ops.shape(packed.input_ids)[1], packed.position_ids
        query, key, value = (
            ops.transpose(ops.reshape(each, [-1, length, self.heads, self.size]), [0, 2, 1, 3])
            for each in (
                self._rotated(self.query(x), positions),
                self._rotated(self.key(x), positions),
                self.value(x),
            )
        )
        owners = packed.example_ids
        visible = ops.equal(owners[:, None, :, None], owners[:, None, None, :])
        if self.reach is not None:
            places = ops.arange(length)
            visible &= ops.abs(places[:, None] - places) <= self.reach
        attention = self._softmax(ops.matmul(query, ops.swapaxes(key, 2, 3)), visible, seed)
        return ops.transpose(ops.matmul(attention, value), [0, 2, 1, 3])

    def _at(self, x: Tensor, packed: Packed, at: Places, seed: Tensor | None) -> Tensor:
        """Projects no other token, as q·(xW) = (qWᵀ)·x for keys and p(xW) = (px)W for values.

        Rotary positions turn each key by itself, so with those the keys are projected after all.
        """
        width, heads, size = self.width, self.heads, self.size
        length, n = ops.shape(packed.input_ids)[1], ops.shape(at.columns)[1]

        def own_rows(each: Tensor) -> Tensor:
            return each if at.rows is None else ops.take(each, at.rows, axis=0)

        def by_head(dense: Dense) -> Tensor:
            return ops.reshape(ops.cast(dense.kernel, x.dtype), [width, heads, size])

        def bias(dense: Dense) -> Tensor:
            if dense.bias is None:
                return 0
            return ops.reshape(ops.cast(dense.bias, x.dtype), [heads, size])

        tokens, chosen = own_rows(ops.reshape(x, [-1, length, width])), at.indices(packed)
        asking = ops.reshape(ops.take(ops.reshape(packed.example_ids, [-1]), chosen), [-1, n, 1])
        visible = ops.equal(asking, own_rows(packed.example_ids)[:, None, :])
        if self.reach is not None:
            visible &= (
                ops.abs(at.columns[:, :, None] - ops.arange(length, dtype="int32")) <= self.reach
            )

        positions = ops.take(ops.reshape(packed.position_ids, [-1]), chosen)
        query = self._rotated(self.query(ops.take(x, chosen, axis=0)), positions)
        if self.theta:
            keys = self._rotated(self.key(x), packed.position_ids)
            keys = own_rows(ops.reshape(keys, [-1, length, heads, size]))
            scores = ops.einsum("rqhs,rths->rqht", ops.reshape(query, [-1, n, heads, size]), keys)
            scores = ops.reshape(scores, [-1, n * heads, length])
        else:
            query = ops.reshape(query, [-1, heads, size])
            probe = ops.einsum("qhs,whs->qhw", query, by_head(self.key))
            scores = ops.matmul(
                ops.reshape(probe, [-1, n * heads, width]), ops.swapaxes(tokens, 1, 2)
            )
            scores += ops.reshape(ops.sum(query * bias(self.key), axis=-1), [-1, n * heads, 1])
        attention = self._softmax(scores, ops.repeat(visible, heads, axis=1), seed)

        mixed = ops.reshape(ops.matmul(attention, tokens), [-1, heads, width])
        # After dropout the attention no longer sums to one, so the bias is weighted like a value.
        total = ops.reshape(ops.sum(attention, axis=-1), [-1, heads, 1])
        return ops.einsum("qhw,whs->qhs", mixed, by_head(self.value)) + total * bias(self.value)

    def _rotated(self, x: Tensor, positions: Tensor) -> Tensor:
        """Rotary positions (Su et al., 2021): each pair of values turns at a rate of its own."""
        if not self.theta:
            return x
        rates = 1 / np.float32(self.theta) ** (
            np.arange(0, self.size, 2, dtype=np.float32) / self.size
        )
        angles = ops.cast(ops.reshape(positions, [-1, 1, 1]), "float32") * rates
        cos, sin = (ops.cast(each, x.dtype) for each in (ops.cos(angles), ops.sin(angles)))
        a, b = ops.split(ops.reshape(x, [-1, self.heads, self.size]), 2, axis=-1)
        turned = ops.concatenate([a * cos - b * sin, b * cos + a * sin], axis=-1)
        return ops.reshape(turned, [-1, self.width])

    def _softmax(self, scores: Tensor, visible: Tensor, seed: Tensor | None) -> Tensor:
        scaled = ops.cast(scores, "float32") * (1 / math.sqrt(self.size))
        attention = ops.cast(ops.softmax(ops.where(visible, scaled, _MASKED)), scores.dtype)
        return dropout(attention, self.config.attention_probs_dropout_prob, seed, self.scope)
