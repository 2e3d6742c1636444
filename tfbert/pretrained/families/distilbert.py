"""DistilBERT (Sanh et al., 2019): BERT without segments, whose classifier has a ReLU layer."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tfbert.configs.model import BertConfig
from tfbert.configs.weights import POOLER, Weights
from tfbert.pretrained.configs import parse_config
from tfbert.pretrained.families import bert

TITLE, CLASS, HAS_NSP = "DistilBERT", "DistilBert", False

_FIELDS = {  # BERT's name, and theirs
    "hidden_size": "dim",
    "num_hidden_layers": "n_layers",
    "num_attention_heads": "n_heads",
    "intermediate_size": "hidden_dim",
    "hidden_act": "activation",
    "hidden_dropout_prob": "dropout",
    "attention_probs_dropout_prob": "attention_dropout",
    "classifier_dropout": "seq_classif_dropout",
}
_PARTS = (  # BERT's, and theirs
    ("bert.pooler.dense", "pre_classifier"),
    ("bert", "distilbert"),
    ("encoder", "transformer"),
    ("attention.self.query", "attention.q_lin"),
    ("attention.self.key", "attention.k_lin"),
    ("attention.self.value", "attention.v_lin"),
    ("attention.output.dense", "attention.out_lin"),
    ("attention.output.LayerNorm", "sa_layer_norm"),
    ("intermediate.dense", "ffn.lin1"),
    ("output.dense", "ffn.lin2"),
    ("output.LayerNorm", "output_layer_norm"),
    ("cls.predictions.transform.dense", "vocab_transform"),
    ("cls.predictions.transform.LayerNorm", "vocab_layer_norm"),
    ("cls.predictions.bias", "vocab_projector.bias"),
    ("cls.predictions.decoder.weight", "vocab_projector.weight"),
)


def read_config(source: str, fields: Mapping[str, Any]) -> BertConfig:
    own = {ours: fields[theirs] for ours, theirs in _FIELDS.items() if theirs in fields}
    config = parse_config(source, {**fields, **own, "model_type": "bert"}, "gelu_erf")
    return replace(config, family="distilbert", type_vocab_size=0, pooler="relu")


def read_weights(source: str, tensors: Weights, config: BertConfig) -> dict[str, np.ndarray]:
    return bert.read_weights(source, bert.respelled(tensors, [p[::-1] for p in _PARTS]), config)


def write_config(config: BertConfig, pad_id: int, head_dropout: float) -> dict[str, Any]:
    fields = bert.write_config(config, pad_id, head_dropout)
    del fields["type_vocab_size"], fields["layer_norm_eps"]
    return {_FIELDS.get(name, name): value for name, value in fields.items()}


def write_weights(weights: Weights, head: str, pad_id: int) -> dict[str, np.ndarray]:
    if head != "ForSequenceClassification":
        weights = {name: value for name, value in weights.items() if not name.startswith(POOLER)}
    return bert.respelled(bert.their_tensors(weights), _PARTS, "distilbert." * (head == "Model"))
