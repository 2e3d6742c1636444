"""The model that `finetune` trains: an encoder, and a head for each task."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from typing import Any, NamedTuple, Self

import keras
from keras import ops

from tfbert.models.bert import BlockInput, Encoder, Inputs, get_keras_options
from tfbert.models.encoder_layers import TransformerBlock
from tfbert.models.layers import Dense, Layer, apply_activation
from tfbert.models.packed_tokens import average_tokens, list_examples, unpack_tokens
from tfbert.models.packing import Packed, pack_one_per_row
from tfbert.models.random_numbers import dropout
from tfbert.models.tensors import Tensor
from tfbert.pretrained.architecture import get_head_activation
from tfbert.pretrained.names import get_head_block_scope, get_head_scope
from tfbert.runtime.choices import Pooling
from tfbert.runtime.layout import Features, Layout
from tfbert.runtime.model_config import PADDING_LOGIT, HeadConfig, ModelConfig
from tfbert.runtime.task_prefix import insert_prefix

ExamplesByTask = Mapping[str, Tensor | None]  # the indices of a task's examples, or None for all


class ForwardPass(NamedTuple):
    """What one pass of the model gives for each task."""

    outputs: dict[str, Tensor]
    # What the head has read: (examples, hidden_size) or, for a token-level head, the vectors of
    # all packed tokens, (rows * length, hidden_size).
    head_inputs: dict[str, Tensor]


class TaskHead(Layer):
    """Maps the vector of each example, or of each token, to a task's outputs.

    The default head is dropout and one dense layer. The head `mlp` has hidden layers before that.
    The head `bert` also has a transformer block, which the model runs before it pools.
    """

    def __init__(self, model: ModelConfig, head: HeadConfig) -> None:
        config = model.encoder
        scope = get_head_scope(head.task)
        name = re.sub(r"[^A-Za-z0-9_-]", "_", head.task)  # TensorFlow allows no others in a name
        super().__init__(config, scope, name=f"head_{name}")
        self.head_config = head
        self.dropout_rate = model.head_dropout

        width = config.hidden_size
        self.block = None
        if model.head_kind == "bert":
            self.block = TransformerBlock(config, get_head_block_scope(head.task))
        self.hidden = [
            Dense(config, f"{scope}/{layer}", (width, width), is_head=True)
            for layer in model.hidden_head_layers
        ]
        self.dense = Dense(config, f"{scope}/output", (width, head.outputs), is_head=True)
        self.declare_output_width(head.outputs)

    def call(self, x: Tensor, seed: Tensor | None = None) -> Tensor:
        """Maps (vectors, hidden_size) to (vectors, outputs), in float32."""
        x = dropout(x, self.dropout_rate, seed=seed, scope=self.scope)
        for dense in self.hidden:
            x = apply_activation(dense(x), get_head_activation(self.config))
            x = dropout(x, self.dropout_rate, seed=seed, scope=dense.scope)
        outputs = ops.cast(self.dense(x), "float32")
        return self.head_config.center + self.head_config.scale * outputs


class _EncoderPass:
    """One pass of the encoder, shared by all heads. The last block runs only once it is read."""

    def __init__(self, encoder: Encoder, block_input: BlockInput, pooling: Pooling) -> None:
        self._encoder = encoder
        self._block_input = block_input
        self._pooling = pooling

    @cached_property
    def _hidden_states(self) -> Tensor:
        return self._encoder.run_last_block(self._block_input)

    @cached_property
    def _pooled(self) -> Tensor:
        return self._encoder.pool(self._block_input, self._pooling)

    def compute_token_vectors(self, head: TaskHead) -> Tensor:
        """Returns the input of a token-level head, as (rows * length, hidden_size)."""
        hidden_states = self._hidden_states
        if head.block is not None:
            head_input = self._block_input._replace(hidden_states=hidden_states)
            hidden_states = head_input.run(head.block)
        return self._encoder.for_token_heads(hidden_states)

    def compute_example_vectors(self, head: TaskHead, examples: Tensor | None) -> Tensor:
        """Returns the input of an example-level head, as (examples, hidden_size)."""
        if head.block is not None:
            head_input = self._block_input._replace(hidden_states=self._hidden_states)
            return self._encoder.pool(head_input, self._pooling, examples, block=head.block)
        if examples is None:
            return self._pooled
        return ops.take(self._pooled, examples, axis=0)


@keras.saving.register_keras_serializable("tfbert")
class MultitaskModel(keras.Model):
    """Maps `input_ids`, `input_mask` and `segment_ids` to each task's logits, or its number.

    A task's outputs have the shape (batch, outputs). Those of a token-level task are
    (batch, length, outputs), and are very low at the padding.
    """

    def __init__(
        self, config: ModelConfig, layout: Layout, pooler: bool = False, **options: Any
    ) -> None:
        """Builds the model. With `pooler`, the encoder has one even if no head reads it."""
        options.setdefault("name", "multitask")
        options.setdefault("autocast", False)
        super().__init__(**options)
        self.config = config
        self.layout = layout
        has_pooler = pooler or config.reads_pooler
        self.encoder = Encoder(config.encoder, pooler=has_pooler, dtype=self.dtype_policy)
        self.heads = [TaskHead(config, head) for head in config.heads]
        self.built = True

    def call(
        self,
        inputs: Inputs,
        examples: ExamplesByTask | None = None,
        seed: Tensor | None = None,
        perturbation: Tensor | None = None,
        training: bool = False,
    ) -> dict[str, Tensor]:
        """Returns the outputs by task: of every task, or of those that `examples` names.

        Padded features get each task's prefix token here. Packed rows must have theirs already.
        """
        if not examples:
            examples = {head.task: None for head in self.config.heads}
        if seed is None:
            seed = self.encoder.draw_dropout_seed(training)
        if isinstance(inputs, Packed):
            return self.run_packed(inputs, examples, seed, perturbation).outputs

        # Tasks with the same prefix have the same input, and share a pass of the encoder.
        features = self.encoder.parse_features(inputs)
        outputs: dict[str, Tensor] = {}
        for prefix_id, task_examples in self._group_by_prefix(examples).items():
            packed = pack_one_per_row(self._insert_prefix(features, prefix_id), ops)
            outputs.update(self.run_packed(packed, task_examples, seed, perturbation).outputs)
        return outputs

    def run_packed(
        self,
        packed: Packed,
        examples: ExamplesByTask,
        seed: Tensor | None = None,
        perturbation: Tensor | None = None,
    ) -> ForwardPass:
        """Runs the encoder once, and each task's head on that task's examples."""
        block_input = self.encoder.run_lower_blocks(packed, seed, perturbation)
        encoder_pass = _EncoderPass(self.encoder, block_input, self.config.pooling)
        outputs = {}
        head_inputs = {}
        for head in self.heads:
            task = head.head_config.task
            if task not in examples:
                continue
            if head.head_config.per_token:
                head_inputs[task] = encoder_pass.compute_token_vectors(head)
                logits = head(head_inputs[task], seed)
                outputs[task] = unpack_tokens(logits, packed, examples[task], padding=PADDING_LOGIT)
            else:
                head_inputs[task] = encoder_pass.compute_example_vectors(head, examples[task])
                outputs[task] = head(head_inputs[task], seed)
        return ForwardPass(outputs, head_inputs)

    def run_text_heads(
        self, packed: Packed, tasks: Sequence[str], with_vectors: Collection[str]
    ) -> Tensor:
        """Returns the outputs of these tasks side by side, for each example, from one pass.

        Two vectors follow the outputs of each task in `with_vectors`: the mean of the hidden states
        before the last block, and the head's input.
        """
        heads = {head.head_config.task: head for head in self.heads}
        block_input = self.encoder.run_lower_blocks(packed)
        encoder_pass = _EncoderPass(self.encoder, block_input, self.config.pooling)
        if with_vectors:
            lower_mean = average_tokens(block_input.hidden_states, packed, list_examples(packed))
        columns = []
        for task in tasks:
            head_input = encoder_pass.compute_example_vectors(heads[task], examples=None)
            columns.append(heads[task](head_input))
            if task in with_vectors:
                columns += [lower_mean, head_input]
        return ops.concatenate(columns, axis=1)

    def _group_by_prefix(self, examples: ExamplesByTask) -> Mapping[int | None, ExamplesByTask]:
        groups: dict[int | None, dict[str, Tensor | None]] = {}
        for task, indices in examples.items():
            group = groups.setdefault(self.config.prefix_id(task), {})
            group[task] = indices
        return groups

    def _insert_prefix(self, features: Features, prefix_id: int | None) -> Features:
        if prefix_id is None:
            return features
        one_longer = Features._make(ops.pad(array, [(0, 0), (0, 1)]) for array in features)
        return insert_prefix(one_longer, prefix_id, self.layout, ops)

    def get_config(self) -> dict[str, Any]:
        """Returns the constructor's arguments, as a `.keras` file stores them."""
        return {
            **get_keras_options(self),
            "config": asdict(self.config),
            "layout": asdict(self.layout),
            "pooler": self.encoder.pooler is not None,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Builds a model from the result of `get_config`."""
        options = dict(config)
        model_config = ModelConfig.from_json(options.pop("config"))
        layout = Layout(**options.pop("layout"))
        return cls(model_config, layout, **options)
