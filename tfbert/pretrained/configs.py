"""A model's config, from its JSON file or from the shapes of its weights."""

from collections.abc import Mapping
from dataclasses import MISSING, fields
from typing import Any

from tfbert.configs.model import Activation, BertConfig
from tfbert.configs.weights import Weights, block_index
from tfbert.errors import TfbertError, listing

MULTILINGUAL_MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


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

    activations: dict[str, Activation] = {
        "gelu": plain_gelu,
        "gelu_new": "gelu_tanh",
        "gelu_pytorch_tanh": "gelu_tanh",
        "relu": "relu",
    }
    activation = given.get("hidden_act", "gelu")
    if activation not in activations:
        raise TfbertError(
            f"{source} uses the activation {activation!r}. "
            f"Choose a model with one of {listing(activations)}."
        )
    names = [each.name for each in fields(BertConfig) if not each.metadata]  # Google's own
    known = {name: given[name] for name in names if name in given}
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
