"""The model that `pretrain` trains: an encoder, and the heads of BERT's two objectives.

Those are the masked language model (MLM) and next sentence prediction (NSP).
"""

from collections.abc import Mapping
from typing import Any

import keras
from keras import ops

from tfbert.models.bert import Encoder
from tfbert.models.layers import Dense, Layer, LayerNorm, apply_activation
from tfbert.models.packed_tokens import SelectedTokens
from tfbert.models.packing import Packed
from tfbert.models.tensors import Tensor
from tfbert.pretrained.names import LINEAR_MLM_SCOPE, MLM_SCOPE, NSP_SCOPE
from tfbert.runtime.model_config import BertConfig, ModelConfig


class MlmHead(Layer):
    """BERT's MLM head, whose output weights are tied to the word embeddings."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__(config, MLM_SCOPE, name="mlm")
        shape = (config.hidden_size, config.hidden_size)
        self.dense = Dense(config, f"{MLM_SCOPE}/transform/dense", shape)
        self.norm = LayerNorm(config, f"{MLM_SCOPE}/transform")
        self.bias = self.create_weight("output_bias", (config.vocab_size,))

    def call(self, x: Tensor, word_embeddings: Tensor) -> Tensor:
        """Maps (tokens, hidden_size) to float32 logits, (tokens, vocab_size)."""
        x = apply_activation(self.dense(x), self.config.hidden_act)
        x = self.norm(x)
        logits = ops.matmul(x, ops.transpose(ops.cast(word_embeddings, x.dtype)))
        return ops.cast(logits, "float32") + self.bias


class LinearMlmHead(Dense):
    """An MLM head that is one dense layer, with weights of its own."""

    def __init__(self, config: BertConfig) -> None:
        shape = (config.hidden_size, config.vocab_size)
        super().__init__(config, LINEAR_MLM_SCOPE, shape, is_head=True)
        self.name = "mlm"

    def call(self, x: Tensor) -> Tensor:
        """Maps (tokens, hidden_size) to float32 logits, (tokens, vocab_size)."""
        return ops.cast(super().call(x), "float32")


class NspHead(Layer):
    """BERT's NSP head. Class 0 is a true second text, and class 1 is a random one."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__(config, NSP_SCOPE, name="nsp")
        self.kernel = self.create_weight("output_weights", (2, config.hidden_size))
        self.bias = self.create_weight("output_bias", (2,))

    def call(self, pooled_output: Tensor) -> Tensor:
        """Maps (examples, hidden_size) to float32 logits, (examples, 2)."""
        kernel = ops.cast(self.kernel, pooled_output.dtype)
        logits = ops.matmul(pooled_output, ops.transpose(kernel))
        return ops.cast(logits, "float32") + self.bias


class PretrainingModel(keras.Model):
    """An encoder with an MLM head and, if the config asks for one, an NSP head."""

    def __init__(self, config: ModelConfig, **options: Any) -> None:
        options.setdefault("name", "pretraining")
        options.setdefault("autocast", False)
        super().__init__(**options)
        self.config = config
        self.encoder = Encoder(config.encoder, pooler=config.nsp, dtype=self.dtype_policy)
        mlm_class = MlmHead if config.mlm == "tied" else LinearMlmHead
        self.mlm = mlm_class(config.encoder)
        self.nsp = NspHead(config.encoder) if config.nsp else None
        self.built = True

    def call(
        self,
        packed: Packed,
        at: SelectedTokens,
        chosen: Mapping[str, Tensor],
        seed: Tensor | None = None,
    ) -> dict[str, Tensor]:
        """Returns the logits under `mlm` and, with an NSP head, under `nsp`.

        The last block runs only `at` the masked tokens and [CLS]. `chosen` gives each head the
        indices, among those tokens, of the ones that it reads.
        """
        block_input = self.encoder.run_lower_blocks(packed, seed)
        hidden_states = self.encoder.run_last_block(block_input, at)

        masked_states = ops.take(hidden_states, chosen["mlm"], axis=0)
        if self.config.mlm == "tied":
            logits = {"mlm": self.mlm(masked_states, self.encoder.embeddings.words)}
        else:
            logits = {"mlm": self.mlm(masked_states)}

        if self.nsp is not None and self.encoder.pooler is not None:
            cls_states = ops.take(hidden_states, chosen["nsp"], axis=0)
            logits["nsp"] = self.nsp(self.encoder.pooler(cls_states))
        return logits
