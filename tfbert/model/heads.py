"""What stands on the encoder: the pooler, a task's head, and the heads of pretraining."""

import re

from keras import ops

from tfbert.configs.model import BertConfig, HeadConfig, ModelConfig
from tfbert.configs.weights import LINEAR_MLM, MLM, NSP, POOLER, head_scope
from tfbert.model.layers import Dense, Layer, LayerNorm, activation, dropout
from tfbert.model.randomness import Tensor
from tfbert.model.transformer import TransformerBlock


class Pooler(Dense):
    def __init__(self, config: BertConfig) -> None:
        super().__init__(config, POOLER, config.hidden_size, config.hidden_size)
        self.name = "pooler"
        self.norm = LayerNorm(config, POOLER) if config.pooler == "normed" else None
        self.summarized_as(config.hidden_size)

    def call(self, x: Tensor) -> Tensor:
        x = super().call(x)
        if self.norm:
            return self.norm(activation(x, self.config.hidden_act))
        return ops.relu(x) if self.config.pooler == "relu" else ops.tanh(x)


class TaskHead(Layer):
    """From each example's or token's vector to a task's float32 outputs."""

    def __init__(self, model: ModelConfig, head: HeadConfig) -> None:
        name = re.sub(r"[^A-Za-z0-9_-]", "_", head.task)  # all that TensorFlow allows in one
        super().__init__(model.encoder, head_scope(head.task), name=f"head_{name}")
        config, scope, width = self.config, self.scope, self.config.hidden_size
        self.head, self.rate = head, model.head_dropout
        # The task's own last block, which the model runs before it pools.
        self.block = (
            TransformerBlock(config, f"{scope}/layer") if model.head_kind == "bert" else None
        )
        self.hidden = [
            Dense(config, f"{scope}/{n}", width, width, is_head=True)
            for n in model.hidden_head_layers
        ]
        self.dense = Dense(config, f"{scope}/output", width, head.outputs, is_head=True)
        self.summarized_as(head.outputs)

    def call(self, x: Tensor, seed: Tensor | None = None) -> Tensor:
        gelu = "gelu_tanh" if self.config.hidden_act == "relu" else self.config.hidden_act
        x = dropout(x, self.rate, seed, self.scope)
        for dense in self.hidden:
            x = dropout(activation(dense(x), gelu), self.rate, seed, dense.scope)
        return self.head.center + self.head.scale * ops.cast(self.dense(x), "float32")


class MlmHead(Layer):
    """A logit for each word of the vocabulary, from its embedding."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__(config, MLM, name="mlm")
        self.dense = Dense(config, f"{MLM}/transform/dense", config.hidden_size, config.hidden_size)
        self.norm = LayerNorm(config, f"{MLM}/transform")
        self.bias = self.weight("output_bias", config.vocab_size)

    def call(self, x: Tensor, words: Tensor) -> Tensor:
        x = self.norm(activation(self.dense(x), self.config.hidden_act))
        x = ops.matmul(x, ops.transpose(ops.cast(words, x.dtype)))
        return ops.cast(x, "float32") + self.bias


class LinearMlmHead(Dense):
    """A logit for each word of the vocabulary, from weights of the head's own."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__(config, LINEAR_MLM, config.hidden_size, config.vocab_size, is_head=True)
        self.name = "mlm"

    def call(self, x: Tensor) -> Tensor:
        return ops.cast(super().call(x), "float32")


class NspHead(Layer):
    """The logits of a true and of a random second text, from the pooler's output."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__(config, NSP, name="nsp")
        self.kernel = self.weight("output_weights", 2, config.hidden_size)
        self.bias = self.weight("output_bias", 2)

    def call(self, x: Tensor) -> Tensor:
        x = ops.matmul(x, ops.transpose(ops.cast(self.kernel, x.dtype)))
        return ops.cast(x, "float32") + self.bias
