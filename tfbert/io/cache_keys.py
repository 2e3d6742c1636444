"""Spells values as the text that the name of a cache's folder is hashed from.

Stored vectors and teacher labels cost minutes, so the text must never change for the same value.
It is therefore spelled by the table below, and not by the classes' own names and fields.
"""

from dataclasses import fields
from typing import Any

import numpy as np

from tfbert.runtime.layout import Layout
from tfbert.runtime.model_config import BertConfig, HeadConfig, ModelConfig

# For each class: its name in a key, and the fields that a key always has, in their order. A field
# that is added later needs no entry. It joins a key only where it differs from its default.
_SPELLINGS: dict[type, tuple[str, str]] = {
    BertConfig: (
        "BertConfig",
        "vocab_size hidden_size num_hidden_layers num_attention_heads intermediate_size "
        "max_position_embeddings type_vocab_size hidden_act hidden_dropout_prob "
        "attention_probs_dropout_prob layer_norm_eps initializer_range family has_biases pre_norm "
        "gated rotary_theta global_every local_reach local_theta pooler pooler_reads",
    ),
    HeadConfig: ("HeadConfig", "task outputs center scale prefix_id per_token"),
    ModelConfig: ("ModelConfig", "encoder heads pooling head_dropout head_kind mlm nsp"),
    Layout: ("Layout", "max_seq_length truncation head_length separators sep_id"),
}


def spell_cache_key(value: Any) -> str:
    """Returns the text of a literal, a config or a layout, or of a tuple, list or dict of those."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or type(value) in (bool, int, float, str):
        return f"{value!r}"  # a Python literal
    if type(value) is dict:
        items = [f"{spell_cache_key(key)}: {spell_cache_key(item)}" for key, item in value.items()]
        return "{" + ", ".join(items) + "}"
    if type(value) is list:
        return "[" + ", ".join(map(spell_cache_key, value)) + "]"
    if type(value) is tuple:
        closing = ",)" if len(value) == 1 else ")"
        return "(" + ", ".join(map(spell_cache_key, value)) + closing
    if type(value) in _SPELLINGS:
        return _spell_dataclass(value)
    raise TypeError(f"A {type(value).__name__} has no fixed spelling, so it cannot be in a key.")


def _spell_dataclass(value: Any) -> str:
    class_name, field_names = _SPELLINGS[type(value)]
    names = field_names.split()
    for field in fields(value):
        if field.name not in names and getattr(value, field.name) != field.default:
            names.append(field.name)
    arguments = [f"{name}={spell_cache_key(getattr(value, name))}" for name in names]
    return f"{class_name}({', '.join(arguments)})"
