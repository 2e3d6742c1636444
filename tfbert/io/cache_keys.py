"""Spells values as the text that the names of stored work are hashed from.

Stored vectors, teacher labels and a grid's runs cost minutes or hours, so the text must never
change for the same value. It is therefore spelled by the tables below, and not by the classes' own
names and fields.
"""

from dataclasses import MISSING, Field, fields
from typing import Any, NamedTuple

import numpy as np

from tfbert.runtime.layout import Layout
from tfbert.runtime.model_config import BertConfig, HeadConfig, LayerSize, ModelConfig
from tfbert.runtime.task import Task
from tfbert.settings.table import TableOptions


class _Spelling(NamedTuple):
    """How a dataclass appears in a key. Field names are separated by spaces.

    A field that is added later needs no entry. It joins a key only where it differs from its
    default, so the keys of older work stay as they are.
    """

    class_name: str
    always: str  # the fields that every key has, in their order
    never: str = ""  # the fields that no key has


_FIRST_TASK_FIELDS = (
    "name text label kind metric clean classes symmetric batch_size weight class_weights "
    "smart_divergence prefix"
)
_LATER_TASK_FIELDS = (
    "label_columns label_separator thresholds doc_stride max_query_length n_best_size "
    "max_answer_length version_2_with_negative null_score_diff_threshold is_imported"
)
_TASK_FIELDS_WITHOUT_EFFECT_ON_OUTPUTS = (
    "main_text keeps_accents later_splits label_range min_confidence parents"
)

_SPELLINGS: dict[type, _Spelling] = {
    BertConfig: _Spelling(
        "BertConfig",
        "vocab_size hidden_size num_hidden_layers num_attention_heads intermediate_size "
        "max_position_embeddings type_vocab_size hidden_act hidden_dropout_prob "
        "attention_probs_dropout_prob layer_norm_eps initializer_range family has_biases pre_norm "
        "gated rotary_theta global_every local_reach local_theta pooler pooler_reads",
    ),
    HeadConfig: _Spelling("HeadConfig", "task outputs center scale prefix_id per_token"),
    ModelConfig: _Spelling("ModelConfig", "encoder heads pooling head_dropout head_kind mlm nsp"),
    Layout: _Spelling("Layout", "max_seq_length truncation head_length separators sep_id"),
    TableOptions: _Spelling(
        "TableOptions",
        always="encoding columns separator quote missing_label has_words",
        never="takes_names",
    ),
    # As a grid names a task. It adds those of the other fields that the user has set.
    Task: _Spelling(
        "Task",
        always=_FIRST_TASK_FIELDS,
        never=f"{_LATER_TASK_FIELDS} {_TASK_FIELDS_WITHOUT_EFFECT_ON_OUTPUTS}",
    ),
}
_TRAINED_TASK_SPELLING = _Spelling(
    "Task",
    always=f"{_FIRST_TASK_FIELDS} {_LATER_TASK_FIELDS}",
    never=_TASK_FIELDS_WITHOUT_EFFECT_ON_OUTPUTS,
)


def spell_cache_key(value: Any) -> str:
    """Returns the text of a literal or a known dataclass, or of a tuple, list or dict of those."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or type(value) in (bool, int, float, str):
        return f"{value!r}"  # a Python literal
    if type(value) is dict:
        items = [f"{spell_cache_key(key)}: {spell_cache_key(item)}" for key, item in value.items()]
        return "{" + ", ".join(items) + "}"
    if type(value) is list:
        return "[" + ", ".join(map(spell_cache_key, value)) + "]"
    if type(value) in (tuple, LayerSize):
        closing = ",)" if len(value) == 1 else ")"
        return "(" + ", ".join(map(spell_cache_key, value)) + closing
    if type(value) in _SPELLINGS:
        return _spell_dataclass(value, _SPELLINGS[type(value)])
    raise TypeError(f"A {type(value).__name__} has no fixed spelling, so it cannot be in a key.")


def select_trained_task_fields(task: Task) -> dict[str, Any]:
    """Returns the fields by which a key names a trained task, such as a teacher's."""
    return _select_fields(task, _TRAINED_TASK_SPELLING)


def _spell_dataclass(value: Any, spelling: _Spelling) -> str:
    selected = _select_fields(value, spelling)
    arguments = [f"{name}={spell_cache_key(item)}" for name, item in selected.items()]
    return f"{spelling.class_name}({', '.join(arguments)})"


def _select_fields(value: Any, spelling: _Spelling) -> dict[str, Any]:
    selected = {name: getattr(value, name) for name in spelling.always.split()}
    for field in fields(value):
        is_new = field.name not in selected and field.name not in spelling.never.split()
        if is_new and getattr(value, field.name) != _get_default(field):
            selected[field.name] = getattr(value, field.name)
    return selected


def _get_default(field: Field[Any]) -> Any:
    return field.default if field.default_factory is MISSING else field.default_factory()
