"""Parses the fields of Google's bert_config.json, which Transformers' config.json shares."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from tfbert.pretrained.errors import build_not_bert_error
from tfbert.runtime.choices import Activation
from tfbert.runtime.errors import TfbertError, listing
from tfbert.runtime.model_config import GOOGLE_FIELDS, BertConfig

_REQUIRED_SIZES = [
    field.name for field in dataclasses.fields(BertConfig) if field.default is dataclasses.MISSING
]


def parse_bert_config(source: str, fields: Mapping[str, Any], plain_gelu: Activation) -> BertConfig:
    """Returns the config that these fields describe, or raises an error if it is not BERT's.

    `plain_gelu` is what "gelu" stands for. Google means the tanh approximation by it, and
    Transformers means the exact function.
    """
    _check_is_bert(source, fields)
    activations: dict[str, Activation] = {
        "gelu": plain_gelu,
        "gelu_new": "gelu_tanh",
        "gelu_pytorch_tanh": "gelu_tanh",
        "relu": "relu",
    }
    activation = fields.get("hidden_act", "gelu")
    if activation not in activations:
        raise TfbertError(
            f"{source} uses the activation {activation!r}. "
            f"Choose a model with one of {listing(activations)}."
        )
    values = {name: fields[name] for name in GOOGLE_FIELDS if name in fields}
    values["hidden_act"] = activations[activation]
    return BertConfig(**values)


def _check_is_bert(source: str, fields: Mapping[str, Any]) -> None:
    model_type = fields.get("model_type", "bert")
    if model_type != "bert":
        raise build_not_bert_error(source, f"its type is {model_type!r}")
    position_type = fields.get("position_embedding_type", "absolute")
    if position_type != "absolute":
        raise build_not_bert_error(source, f"its positions are {position_type!r}")
    if fields.get("is_decoder"):
        raise build_not_bert_error(source, "it is a decoder")

    missing = [name for name in _REQUIRED_SIZES if name not in fields]
    if missing:
        raise build_not_bert_error(source, f"its config lacks {listing(missing)}")
    for name in _REQUIRED_SIZES:
        if type(fields[name]) is not int or fields[name] < 1:
            raise build_not_bert_error(source, f"its {name} is {fields[name]!r}")
    if fields["hidden_size"] % fields["num_attention_heads"] != 0:
        reason = "its hidden_size is not a multiple of its num_attention_heads"
        raise build_not_bert_error(source, reason)
