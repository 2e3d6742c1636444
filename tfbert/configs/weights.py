"""The name and shape of every weight. Names are those of Google's checkpoints."""

import hashlib
import re
import zlib
from collections.abc import Mapping

import numpy as np

from tfbert.configs.model import HIDDEN_HEAD_LAYERS, BertConfig, ModelConfig

Shapes = dict[str, tuple[int, ...]]
Weights = Mapping[str, np.ndarray]

WORDS = "bert/embeddings/word_embeddings"
POSITIONS = "bert/embeddings/position_embeddings"
SEGMENTS = "bert/embeddings/token_type_embeddings"
# Only during training, and as floats: the ids whose rows a large table of words was cut down to.
KEPT_WORDS = "bert/embeddings/kept_words"
POOLER = "bert/pooler/dense"
MLM = "cls/predictions"
NSP = "cls/seq_relationship"
LINEAR_MLM = "heads/mlm/output"
ENCODER, EMBEDDINGS, HEADS = "bert/", "bert/embeddings/", "heads/"  # how names start


def block_scope(index: int) -> str:
    return f"bert/encoder/layer_{index}"


def block_index(name: str) -> int | None:
    """Which of the encoder's transformer blocks a weight belongs to, if any."""
    block = re.match(r"bert/encoder/layer_(\d+)/", name)
    return int(block[1]) if block else None


def head_scope(task: str) -> str:
    return f"{HEADS}{task}"


def head_output(task: str) -> tuple[str, str]:
    """The names of the kernel and the bias of a head's last layer."""
    return f"{head_scope(task)}/output/kernel", f"{head_scope(task)}/output/bias"


def _dense(name: str, inputs: int, outputs: int, has_bias: bool = True) -> Shapes:
    return {f"{name}/kernel": (inputs, outputs)} | (
        {f"{name}/bias": (outputs,)} if has_bias else {}
    )


def _norm(name: str, config: BertConfig) -> Shapes:
    parts = ("gamma", "beta") if config.has_biases else ("gamma",)
    return {f"{name}/LayerNorm/{part}": (config.hidden_size,) for part in parts}


def block_norms(config: BertConfig, index: int | None) -> list[str]:
    """Where a block has norms. A head's own block has no index, and stands after the last."""
    if not config.pre_norm:
        return ["attention/output", "output"]
    # The embeddings' norm serves the first block.
    first = [] if index == 0 else ["attention"]
    return [*first, "intermediate", *(["final"] * (index in (None, config.num_hidden_layers - 1)))]


def _layer(name: str, config: BertConfig, index: int | None) -> Shapes:
    width, inner = config.hidden_size, config.intermediate_size
    sizes = {f"attention/self/{part}": (width, width) for part in ("query", "key", "value")}
    sizes |= {"attention/output/dense": (width, width), "intermediate/dense": (width, inner)}
    sizes |= {"intermediate/gate": (width, inner)} if config.gated else {}
    shapes: Shapes = {}
    for part, size in (sizes | {"output/dense": (inner, width)}).items():
        shapes |= _dense(f"{name}/{part}", *size, config.has_biases)
    for part in block_norms(config, index):
        shapes |= _norm(f"{name}/{part}", config)
    return shapes


def encoder_shapes(config: BertConfig) -> Shapes:
    """The embeddings and layers, which every source of a BERT must hold."""
    width = config.hidden_size
    shapes: Shapes = {WORDS: (config.vocab_size, width)}
    if not config.rotary_theta:
        shapes[POSITIONS] = config.max_position_embeddings, width
    if config.type_vocab_size:
        shapes[SEGMENTS] = config.type_vocab_size, width
    shapes |= _norm("bert/embeddings", config)
    for index in range(config.num_hidden_layers):
        shapes |= _layer(block_scope(index), config, index)
    return shapes


def optional_shapes(config: BertConfig) -> dict[str, Shapes]:
    """The parts above the encoder, each of which a source has whole or not at all."""
    width = config.hidden_size
    return {
        POOLER: _dense(POOLER, width, width, config.has_biases)
        | (_norm(POOLER, config) if config.pooler == "normed" else {}),
        MLM: _dense(f"{MLM}/transform/dense", width, width, config.has_biases)
        | _norm(f"{MLM}/transform", config)
        | {f"{MLM}/output_bias": (config.vocab_size,)},
        NSP: {f"{NSP}/output_weights": (2, width), f"{NSP}/output_bias": (2,)},
    }


def model_shapes(model: ModelConfig) -> Shapes:
    shapes = encoder_shapes(model.encoder)
    width, optional = model.encoder.hidden_size, optional_shapes(model.encoder)
    if model.reads_pooler:
        shapes |= optional[POOLER]
    if model.nsp:
        shapes |= optional[NSP]
    if model.mlm == "tied":
        shapes |= optional[MLM]
    elif model.mlm == "linear":
        shapes |= _dense(LINEAR_MLM, width, model.encoder.vocab_size)
    for head in model.heads:
        scope = head_scope(head.task)
        if model.head_kind == "bert":
            shapes |= _layer(f"{scope}/layer", model.encoder, None)
        for hidden in model.hidden_head_layers:
            shapes |= _dense(f"{scope}/{hidden}", width, width)
        shapes |= _dense(f"{scope}/output", width, head.outputs)
    return shapes


def has_pooler(weights: Weights) -> bool:
    return f"{POOLER}/kernel" in weights


def new_weights(
    shapes: Mapping[str, tuple[int, ...]], config: BertConfig, seed: int
) -> dict[str, np.ndarray]:
    """Initial values. Each depends on the seed and its own name, and on nothing else."""
    from scipy.special import ndtr, ndtri  # slow to import, and needed only to train

    def draw(name: str, shape: tuple[int, ...]) -> np.ndarray:
        if len(shape) < 2:
            return np.full(shape, name.endswith("gamma"))
        rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
        # An MLP head has no residual or norm. At BERT's scale, a narrow one passes almost nothing.
        hidden = name.startswith(HEADS) and name.split("/")[-2] in HIDDEN_HEAD_LAYERS
        scale = (2 / shape[0]) ** 0.5 if hidden else config.initializer_range
        return scale * ndtri(rng.uniform(ndtr(-2), ndtr(2), shape))  # normal, cut at two deviations

    return {name: draw(name, shape).astype(np.float32) for name, shape in shapes.items()}


def fingerprint(weights: Weights) -> str:
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(np.ascontiguousarray(weights[name]).data)
    return digest.hexdigest()
