"""Multi-head self-attention on packed rows.

The comments give shapes with these letters:

    B = rows                T = tokens in a row       Q = selected tokens in a row
    N = attention heads     H = size of a head        W = hidden size
"""

import math

from keras import ops

from tfbert.models.layers import Dense, Layer
from tfbert.models.packed_tokens import SelectedTokens
from tfbert.models.packing import Packed
from tfbert.models.random_numbers import dropout
from tfbert.models.tensors import Tensor
from tfbert.pretrained.architecture import MASKED_SCORE, compute_rotary_frequencies, get_block_size
from tfbert.runtime.model_config import BertConfig


class SelfAttention(Layer):
    """Attention in which a token sees only its own example or, if `is_local`, its neighbours."""

    def __init__(self, config: BertConfig, scope: str, is_local: bool = False) -> None:
        super().__init__(config, scope, name="attention")
        self.hidden_size = config.hidden_size
        self.num_heads = get_block_size(config, scope).heads
        self.head_size = config.head_size
        self.context_size = self.num_heads * self.head_size  # under W in a pruned layer
        self.max_distance = config.local_reach if is_local else None
        self.rotary_theta = config.local_theta if is_local else config.rotary_theta

        shape = (self.hidden_size, self.context_size)
        self.query = Dense(config, f"{scope}/query", shape)
        self.key = Dense(config, f"{scope}/key", shape)
        self.value = Dense(config, f"{scope}/value", shape)

    def call(
        self,
        hidden_states: Tensor,
        packed: Packed,
        at: SelectedTokens | None = None,
        seed: Tensor | None = None,
    ) -> Tensor:
        """Returns the context of every token, (B*T, N*H), or `at` some tokens, (B*Q, N*H)."""
        if at is None:
            context = self._attend_from_all(hidden_states, packed, seed)
        else:
            context = self._attend_from_selected(hidden_states, packed, at, seed)
        return ops.reshape(context, [-1, self.context_size])

    def _attend_from_all(
        self, hidden_states: Tensor, packed: Packed, seed: Tensor | None
    ) -> Tensor:
        """Computes the usual attention, and returns the context as (B, T, N, H)."""
        length = ops.shape(packed.input_ids)[1]

        # (B*T, N*H)
        query = self._apply_rotary(self.query(hidden_states), packed.position_ids)
        key = self._apply_rotary(self.key(hidden_states), packed.position_ids)
        value = self.value(hidden_states)

        # (B, N, T, H)
        query = self._transpose_for_scores(query, length)
        key = self._transpose_for_scores(key, length)
        value = self._transpose_for_scores(value, length)

        # (B, 1, T, T)
        example_ids = packed.example_ids
        mask = ops.equal(example_ids[:, None, :, None], example_ids[:, None, None, :])
        if self.max_distance is not None:
            columns = ops.arange(length)
            mask &= ops.abs(columns[:, None] - columns) <= self.max_distance

        scores = ops.matmul(query, ops.swapaxes(key, 2, 3))  # (B, N, T, T)
        probabilities = self._compute_probabilities(scores, mask, seed)
        context = ops.matmul(probabilities, value)  # (B, N, T, H)
        return ops.transpose(context, [0, 2, 1, 3])

    def _attend_from_selected(
        self, hidden_states: Tensor, packed: Packed, at: SelectedTokens, seed: Tensor | None
    ) -> Tensor:
        """Computes attention for a few queries, and returns the context as (B*Q, N, H).

        It is cheaper to apply the key and value kernels on the side of the few queries than to
        project every token x: q·(xK) = (qKᵀ)·x for the keys, and p(xV) = (px)V for the values.
        Here B counts the selected rows.
        """
        length = ops.shape(packed.input_ids)[1]
        tokens = ops.reshape(hidden_states, [-1, length, self.hidden_size])
        tokens = at.take_rows(tokens)  # (B, T, W)
        indices = at.compute_indices(packed)  # (B*Q,)
        mask = self._build_selected_mask(packed, at, indices)  # (B, Q, T)

        position_ids = ops.take(ops.reshape(packed.position_ids, [-1]), indices)
        query = self.query(ops.take(hidden_states, indices, axis=0))  # (B*Q, N*H)
        query = self._apply_rotary(query, position_ids)

        # (B, Q*N, T)
        if self.rotary_theta:
            # Each key is rotated by its own position, so the keys must be projected after all.
            scores = self._score_projected_keys(query, hidden_states, packed, at)
        else:
            scores = self._score_unprojected_tokens(query, tokens, at)
        mask = ops.repeat(mask, self.num_heads, axis=1)
        probabilities = self._compute_probabilities(scores, mask, seed)

        mixed_tokens = ops.matmul(probabilities, tokens)
        mixed_tokens = ops.reshape(mixed_tokens, [-1, self.num_heads, self.hidden_size])
        # After dropout the probabilities no longer sum to one, so their sum weights the bias.
        total = ops.reshape(ops.sum(probabilities, axis=-1), [-1, self.num_heads, 1])
        kernel = self._split_kernel(self.value, tokens.dtype)
        context = ops.einsum("qnw,wnh->qnh", mixed_tokens, kernel)
        return context + total * self._split_bias(self.value, tokens.dtype)

    def _build_selected_mask(self, packed: Packed, at: SelectedTokens, indices: Tensor) -> Tensor:
        """Returns which tokens of its row each selected token may see, as (B, Q, T)."""
        query_example_ids = ops.take(ops.reshape(packed.example_ids, [-1]), indices)
        query_example_ids = ops.reshape(query_example_ids, [-1, ops.shape(at.columns)[1], 1])
        mask = ops.equal(query_example_ids, at.take_rows(packed.example_ids)[:, None, :])
        if self.max_distance is not None:
            columns = ops.arange(ops.shape(packed.input_ids)[1], dtype="int32")
            mask &= ops.abs(at.columns[:, :, None] - columns) <= self.max_distance
        return mask

    def _score_projected_keys(
        self, query: Tensor, hidden_states: Tensor, packed: Packed, at: SelectedTokens
    ) -> Tensor:
        """Returns q·(xK), as (B, Q*N, T)."""
        length = ops.shape(packed.input_ids)[1]
        num_queries = ops.shape(at.columns)[1]
        key = self._apply_rotary(self.key(hidden_states), packed.position_ids)
        key = at.take_rows(ops.reshape(key, [-1, length, self.num_heads, self.head_size]))
        query = ops.reshape(query, [-1, num_queries, self.num_heads, self.head_size])
        scores = ops.einsum("bqnh,btnh->bqnt", query, key)
        return ops.reshape(scores, [-1, num_queries * self.num_heads, length])

    def _score_unprojected_tokens(
        self, query: Tensor, tokens: Tensor, at: SelectedTokens
    ) -> Tensor:
        """Returns (qKᵀ)·x and the share of the keys' bias, as (B, Q*N, T)."""
        queries_times_heads = ops.shape(at.columns)[1] * self.num_heads
        query = ops.reshape(query, [-1, self.num_heads, self.head_size])
        kernel = self._split_kernel(self.key, tokens.dtype)
        wide_query = ops.einsum("qnh,wnh->qnw", query, kernel)
        wide_query = ops.reshape(wide_query, [-1, queries_times_heads, self.hidden_size])
        scores = ops.matmul(wide_query, ops.swapaxes(tokens, 1, 2))
        bias_scores = ops.sum(query * self._split_bias(self.key, tokens.dtype), axis=-1)
        return scores + ops.reshape(bias_scores, [-1, queries_times_heads, 1])

    def _compute_probabilities(self, scores: Tensor, mask: Tensor, seed: Tensor | None) -> Tensor:
        """Scales and masks the scores, takes their softmax in float32, and applies dropout."""
        scaled_scores = ops.cast(scores, "float32") * (1 / math.sqrt(self.head_size))
        probabilities = ops.softmax(ops.where(mask, scaled_scores, MASKED_SCORE))
        probabilities = ops.cast(probabilities, scores.dtype)
        rate = self.config.attention_probs_dropout_prob
        return dropout(probabilities, rate, seed=seed, scope=self.scope)

    def _apply_rotary(self, x: Tensor, position_ids: Tensor) -> Tensor:
        """Applies rotary position embeddings (Su et al., 2021), if the model has them.

        Each value in a head's first half pairs with one in its second half, and each pair is
        rotated at its own frequency.
        """
        if not self.rotary_theta:
            return x
        frequencies = compute_rotary_frequencies(self.rotary_theta, self.head_size)
        positions = ops.cast(ops.reshape(position_ids, [-1, 1, 1]), "float32")
        angles = positions * frequencies  # (tokens, 1, H/2)
        cos = ops.cast(ops.cos(angles), x.dtype)
        sin = ops.cast(ops.sin(angles), x.dtype)
        by_head = ops.reshape(x, [-1, self.num_heads, self.head_size])
        first, second = ops.split(by_head, 2, axis=-1)
        rotated = ops.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)
        return ops.reshape(rotated, [-1, self.context_size])

    def _transpose_for_scores(self, x: Tensor, length: Tensor) -> Tensor:
        """Turns (B*T, N*H) into (B, N, T, H)."""
        by_head = ops.reshape(x, [-1, length, self.num_heads, self.head_size])
        return ops.transpose(by_head, [0, 2, 1, 3])

    def _split_kernel(self, dense: Dense, dtype: str) -> Tensor:
        """Returns a projection's kernel as (W, N, H)."""
        kernel = ops.cast(dense.kernel, dtype)
        return ops.reshape(kernel, [self.hidden_size, self.num_heads, self.head_size])

    def _split_bias(self, dense: Dense, dtype: str) -> Tensor:
        """Returns a projection's bias as (N, H), or 0 if it has none."""
        if dense.bias is None:
            return 0
        return ops.reshape(ops.cast(dense.bias, dtype), [self.num_heads, self.head_size])
