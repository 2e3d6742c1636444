"""What a config implies about the layers, where the Keras model and the ONNX graph must agree."""

import numpy as np

from tfbert.pretrained.names import parse_block_index
from tfbert.runtime.choices import Activation, Pooling
from tfbert.runtime.model_config import BertConfig, LayerSize

MASKED_SCORE = -1e9  # the attention score of a token that may not be seen


def get_block_size(config: BertConfig, scope: str) -> LayerSize:
    """Returns the heads and the units of the block at `scope`. A head's block is never pruned."""
    index = parse_block_index(f"{scope}/")
    return config.whole_layer_size if index is None else config.layer_sizes[index]


def list_block_norms(config: BertConfig, scope: str) -> list[str]:
    """Returns the parts of the block at `scope` that have a layer normalization."""
    if not config.pre_norm:
        return ["attention/output", "output"]
    index = parse_block_index(f"{scope}/")
    parts = []
    if index != 0:  # the embeddings' norm serves the first block
        parts.append("attention")
    parts.append("intermediate")
    is_head_block = index is None
    if is_head_block or index == config.num_hidden_layers - 1:
        parts.append("final")
    return parts


def has_local_attention(config: BertConfig, scope: str) -> bool:
    """Returns whether the block at `scope` attends only to nearby tokens. A head's never does."""
    index = parse_block_index(f"{scope}/")
    return index is not None and index % config.global_every != 0


def compute_rotary_frequencies(theta: float, head_size: int) -> np.ndarray:
    """Returns the angle by which each pair of a head's values rotates from token to token."""
    exponents = np.arange(0, head_size, 2, dtype=np.float32) / head_size
    return 1 / np.float32(theta) ** exponents


def uses_mean_pooling(config: BertConfig, pooling: Pooling) -> bool:
    """Returns whether a pooling starts from the mean of all tokens, and not from [CLS]."""
    if pooling == "pooler":
        return config.pooler_reads == "mean"
    return pooling == "mean"


def get_head_activation(config: BertConfig) -> Activation:
    """Returns the activation of a head's hidden layers, which is always a GELU."""
    return "gelu_tanh" if config.hidden_act == "relu" else config.hidden_act


def can_prune(config: BertConfig) -> bool:
    """Returns whether the encoder has BERT's own layers, which are all that pruning knows."""
    has_other_layers = config.pre_norm or config.gated or bool(config.rotary_theta)
    return config.has_biases and not has_other_layers
