"""The names of a model's weights. They are those of Google's checkpoints, whatever the format.

A scope is the name of a layer, with which the names of that layer's weights start.
"""

import re

ENCODER_PREFIX = "bert/"
EMBEDDINGS_PREFIX = "bert/embeddings/"
BLOCKS_PREFIX = "bert/encoder/"
HEADS_PREFIX = "heads/"

EMBEDDINGS_SCOPE = "bert/embeddings"
POOLER_SCOPE = "bert/pooler/dense"
MLM_SCOPE = "cls/predictions"
NSP_SCOPE = "cls/seq_relationship"
LINEAR_MLM_SCOPE = "heads/mlm/output"

WORD_EMBEDDINGS = "bert/embeddings/word_embeddings"
POSITION_EMBEDDINGS = "bert/embeddings/position_embeddings"
SEGMENT_EMBEDDINGS = "bert/embeddings/token_type_embeddings"
# Only during training: the token ids that a pruned embedding matrix has rows for, as floats.
KEPT_WORD_IDS = "bert/embeddings/kept_words"


def get_block_scope(index: int) -> str:
    """Returns the scope of the encoder's transformer block with this index."""
    return f"{BLOCKS_PREFIX}layer_{index}"


def parse_block_index(name: str) -> int | None:
    """Returns the index of the encoder's block that a weight belongs to, or None if to none."""
    match = re.match(r"bert/encoder/layer_(\d+)/", name)
    return int(match[1]) if match else None


def get_head_scope(task: str) -> str:
    """Returns the scope of a task's head."""
    return f"{HEADS_PREFIX}{task}"


def get_head_block_scope(task: str) -> str:
    """Returns the scope of the transformer block that a head of the type `bert` has."""
    return f"{get_head_scope(task)}/layer"


def get_head_output_names(task: str) -> tuple[str, str]:
    """Returns the names of the kernel and the bias of a head's last layer."""
    scope = f"{get_head_scope(task)}/output"
    return f"{scope}/kernel", f"{scope}/bias"
