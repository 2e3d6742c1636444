"""The name and shape of every weight, and checking a pretrained model against those.

Names are those of Google's checkpoints, whichever format a model comes in.
"""

import hashlib
import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, dataclass, fields
from typing import Any

import numpy as np

from tfbert.io.console import say, warn
from tfbert.runtime.cells import Arrays
from tfbert.runtime.config import (
    GOOGLE_FIELDS,
    HIDDEN_HEAD_LAYERS,
    Activation,
    BertConfig,
    ModelConfig,
)
from tfbert.runtime.errors import TfbertError, counted, first_line, listing
from tfbert.runtime.vocabulary import Vocabulary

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

E5_SMALL = "intfloat/e5-small-v2"
MULTILINGUAL_MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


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
    bias: Shapes = {f"{name}/bias": (outputs,)} if has_bias else {}
    return {f"{name}/kernel": (inputs, outputs), **bias}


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


def rotary_rates(theta: float, size: int) -> np.ndarray:
    return 1 / np.float32(theta) ** (np.arange(0, size, 2, dtype=np.float32) / size)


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


def new_weights(shapes: Mapping[str, tuple[int, ...]], config: BertConfig, seed: int) -> Arrays:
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


# --- What the readers of all formats share


Found = tuple[BertConfig, Arrays]  # unchecked, but with our names and layouts


@dataclass(frozen=True)
class ModelSource:
    """A model's parts, so that a tokenizer need not fetch any weights."""

    vocabulary: Callable[[bool | None], Vocabulary]  # takes a casing to override the source's
    encoder: Callable[[], Found]
    config: Callable[[], BertConfig] | None = None  # where it comes apart from the weights
    hub_name: str | None = None  # of one in Hugging Face's layout, whose other files say more


def check_vocabulary_fits(source: str, config: BertConfig, vocabulary: Vocabulary) -> None:
    if len(vocabulary) > config.vocab_size:
        raise TfbertError(
            f"The vocabulary of {source} has {len(vocabulary):,} tokens, but its embedding table "
            f"only {config.vocab_size:,} rows. Use the vocabulary that the model was trained with."
        )


def checked_shapes(source: str, config: BertConfig, found: Weights) -> Shapes:
    """The weights to take, once each is known to be usable."""
    shapes = encoder_shapes(config)
    for part in optional_shapes(config).values():
        if any(name in found for name in part):
            shapes |= part
    cure = "Check that its config and its weights belong together."
    if missing := [name for name in shapes if name not in found]:
        raise TfbertError(
            f"{source} lacks {counted(len(missing), 'weight')}: {listing(missing, 3)}. {cure}"
        )
    for name, shape in shapes.items():
        if found[name].shape != shape:
            raise TfbertError(
                f"In {source}, {name} has the shape {found[name].shape}, where the config implies "
                f"{shape}. {cure}"
            )
        if found[name].dtype.kind in "iu":
            raise TfbertError(f"{source} is quantized. Use the model's floating-point weights.")
        if not np.isfinite(found[name]).all():
            raise TfbertError(f"In {source}, {name} holds NaN or infinity. Get the model again.")
    return shapes


def renamed(name: str, rules: Sequence[tuple[str, str]]) -> str:
    for pattern, replacement in rules:
        name = re.sub(pattern, replacement, name)
    return name


def with_heads_merged(name: str, value: np.ndarray) -> np.ndarray:
    """Keras gives attention weights an axis for the heads, and Google's checkpoints do not."""
    if "/attention/self/" in name and value.size:
        return value.reshape(len(value), -1) if name.endswith("/kernel") else value.ravel()
    if name.endswith("/attention/output/dense/kernel") and value.ndim == 3:
        return value.reshape(-1, value.shape[-1])
    return value


def damaged(path: object, error: BaseException) -> TfbertError:
    return TfbertError(
        f"{path} is cut short or damaged ({first_line(error)}). Fetch or copy it again."
    )


def no_vocabulary(source: object) -> TfbertError:
    return TfbertError(
        f"{source} holds no vocabulary. Give --vocab_file its vocab.txt or tokenizer.json."
    )


def checked_weights(source: str, config: BertConfig, found: Weights) -> Arrays:
    """The encoder, and whichever optional parts the source has. It accounts for every weight."""
    shapes = checked_shapes(source, config, found)
    if unused := sorted(set(found) - set(shapes)):
        # Another task's head is to be expected. A part of the encoder is not.
        tell = warn if any(name.startswith(ENCODER) for name in unused) else say
        tell(f"Left out {counted(len(unused), 'weight')} of {source}: {listing(unused, 4)}.")
    return {name: np.ascontiguousarray(found[name], np.float32) for name in shapes}


def not_a_bert(source: object, cause: str) -> TfbertError:
    return TfbertError(
        f"{source} is not a BERT encoder: {cause}. Choose another, such as tiny for English, or "
        f"{MULTILINGUAL_MINILM} for other languages."
    )


def parse_config(source: str, given: Mapping[str, Any], plain_gelu: Activation) -> BertConfig:
    """Reads Google's or Hugging Face's config. The two mean different things by "gelu"."""
    required = [each.name for each in fields(BertConfig) if each.default is MISSING]
    if given.get("model_type", "bert") != "bert":
        cause = f"its type is {given['model_type']!r}"
    elif given.get("position_embedding_type", "absolute") != "absolute":
        cause = f"its positions are {given['position_embedding_type']!r}"
    elif given.get("is_decoder"):
        cause = "it is a decoder"
    elif missing := [name for name in required if name not in given]:
        cause = f"its config lacks {listing(missing)}"
    elif odd := [name for name in required if type(given[name]) is not int or given[name] < 1]:
        cause = f"its {odd[0]} is {given[odd[0]]!r}"
    elif given["hidden_size"] % given["num_attention_heads"]:
        cause = "its hidden_size is no multiple of its num_attention_heads"
    else:
        cause = ""
    if cause:
        raise not_a_bert(source, cause)

    tanh: dict[str, Activation] = {"gelu_new": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh"}
    activations: dict[str, Activation] = {"gelu": plain_gelu, **tanh, "relu": "relu"}
    activation = given.get("hidden_act", "gelu")
    if activation not in activations:
        raise TfbertError(
            f"{source} uses the activation {activation!r}. "
            f"Choose a model with one of {listing(activations)}."
        )
    known = {name: given[name] for name in GOOGLE_FIELDS if name in given}
    known["hidden_act"] = activations[activation]
    return BertConfig(**known)


def infer_config(source: str, weights: Weights, head_size: int, act: Activation) -> BertConfig:
    """For a format that has no config file."""

    def shape(name: str) -> tuple[int, ...]:
        if name not in weights or weights[name].ndim != 2:
            raise not_a_bert(source, f"it has no matrix {name}")
        return weights[name].shape

    vocab_size, width = shape("bert/embeddings/word_embeddings")
    layers = [index for index in map(block_index, weights) if index is not None]
    return BertConfig(
        vocab_size=vocab_size,
        hidden_size=width,
        intermediate_size=shape("bert/encoder/layer_0/intermediate/dense/kernel")[1],
        num_hidden_layers=max(layers) + 1,
        num_attention_heads=width // head_size,
        max_position_embeddings=shape("bert/embeddings/position_embeddings")[0],
        type_vocab_size=shape("bert/embeddings/token_type_embeddings")[0],
        hidden_act=act,
    )
