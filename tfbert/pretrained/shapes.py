"""The name and the shape of every weight that a config implies."""

from tfbert.pretrained.architecture import get_block_size, list_block_norms
from tfbert.pretrained.names import (
    EMBEDDINGS_SCOPE,
    LINEAR_MLM_SCOPE,
    MLM_SCOPE,
    NSP_SCOPE,
    POOLER_SCOPE,
    POSITION_EMBEDDINGS,
    SEGMENT_EMBEDDINGS,
    WORD_EMBEDDINGS,
    get_block_scope,
    get_head_block_scope,
    get_head_scope,
)
from tfbert.runtime.model_config import BertConfig, ModelConfig

Shapes = dict[str, tuple[int, ...]]  # by the weights' names


def list_model_shapes(model: ModelConfig) -> Shapes:
    """Returns the shapes of all weights that a model reads: its encoder's and its heads'."""
    config = model.encoder
    width = config.hidden_size
    optional_parts = list_optional_shapes(config)

    shapes = list_encoder_shapes(config)
    if model.reads_pooler:
        shapes |= optional_parts[POOLER_SCOPE]
    if model.nsp:
        shapes |= optional_parts[NSP_SCOPE]
    if model.mlm == "tied":
        shapes |= optional_parts[MLM_SCOPE]
    elif model.mlm == "linear":
        shapes |= _list_dense_shapes(LINEAR_MLM_SCOPE, (width, config.vocab_size))

    for head in model.heads:
        scope = get_head_scope(head.task)
        if model.head_kind == "bert":
            shapes |= _list_block_shapes(get_head_block_scope(head.task), config)
        for layer in model.hidden_head_layers:
            shapes |= _list_dense_shapes(f"{scope}/{layer}", (width, width))
        shapes |= _list_dense_shapes(f"{scope}/output", (width, head.outputs))
    return shapes


def list_encoder_shapes(config: BertConfig) -> Shapes:
    """Returns the shapes of the embeddings and the blocks, which every pretrained model has."""
    width = config.hidden_size
    shapes: Shapes = {WORD_EMBEDDINGS: (config.vocab_size, width)}
    if not config.rotary_theta:
        shapes[POSITION_EMBEDDINGS] = (config.max_position_embeddings, width)
    if config.type_vocab_size:
        shapes[SEGMENT_EMBEDDINGS] = (config.type_vocab_size, width)
    shapes |= _list_norm_shapes(EMBEDDINGS_SCOPE, config)
    for index in range(config.num_hidden_layers):
        shapes |= _list_block_shapes(get_block_scope(index), config)
    return shapes


def list_optional_shapes(config: BertConfig) -> dict[str, Shapes]:
    """Returns the shapes of the pooler, the MLM head and the NSP head, each under its scope.

    A pretrained model has each of these parts whole or not at all.
    """
    width = config.hidden_size

    pooler = _list_dense_shapes(POOLER_SCOPE, (width, width), config.has_biases)
    if config.pooler == "normed":
        pooler |= _list_norm_shapes(POOLER_SCOPE, config)

    mlm = _list_dense_shapes(f"{MLM_SCOPE}/transform/dense", (width, width), config.has_biases)
    mlm |= _list_norm_shapes(f"{MLM_SCOPE}/transform", config)
    mlm[f"{MLM_SCOPE}/output_bias"] = (config.vocab_size,)

    nsp: Shapes = {f"{NSP_SCOPE}/output_weights": (2, width), f"{NSP_SCOPE}/output_bias": (2,)}
    return {POOLER_SCOPE: pooler, MLM_SCOPE: mlm, NSP_SCOPE: nsp}


def _list_block_shapes(scope: str, config: BertConfig) -> Shapes:
    width = config.hidden_size
    size = get_block_size(config, scope)
    attention_width = size.heads * config.head_size
    kernel_shapes = {
        "attention/self/query": (width, attention_width),
        "attention/self/key": (width, attention_width),
        "attention/self/value": (width, attention_width),
        "attention/output/dense": (attention_width, width),
        "intermediate/dense": (width, size.units),
    }
    if config.gated:
        kernel_shapes["intermediate/gate"] = (width, size.units)
    kernel_shapes["output/dense"] = (size.units, width)

    shapes: Shapes = {}
    for part, kernel_shape in kernel_shapes.items():
        shapes |= _list_dense_shapes(f"{scope}/{part}", kernel_shape, config.has_biases)
    for part in list_block_norms(config, scope):
        shapes |= _list_norm_shapes(f"{scope}/{part}", config)
    return shapes


def _list_dense_shapes(scope: str, kernel_shape: tuple[int, int], has_bias: bool = True) -> Shapes:
    shapes: Shapes = {f"{scope}/kernel": kernel_shape}
    if has_bias:
        shapes[f"{scope}/bias"] = kernel_shape[1:]
    return shapes


def _list_norm_shapes(scope: str, config: BertConfig) -> Shapes:
    shapes: Shapes = {f"{scope}/LayerNorm/gamma": (config.hidden_size,)}
    if config.has_biases:
        shapes[f"{scope}/LayerNorm/beta"] = (config.hidden_size,)
    return shapes
