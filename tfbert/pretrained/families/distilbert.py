"""DistilBERT (Sanh et al., 2019): BERT without segments, whose classifier has a ReLU layer."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tfbert.pretrained.families import Family, respelled, their_tensors
from tfbert.pretrained.weights import POOLER, Weights, parse_config
from tfbert.runtime.cells import Arrays
from tfbert.runtime.config import BertConfig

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


class DistilBert(Family):
    title, class_name, has_nsp = "DistilBERT", "DistilBert", False

    def read_config(self, source: str, fields: Mapping[str, Any]) -> BertConfig:
        renamed = {ours: fields[theirs] for ours, theirs in _FIELDS.items() if theirs in fields}
        config = parse_config(source, {**fields, **renamed, "model_type": "bert"}, "gelu_erf")
        return replace(config, family="distilbert", type_vocab_size=0, pooler="relu")

    def read_weights(self, source: str, tensors: Weights, config: BertConfig) -> Arrays:
        return super().read_weights(source, respelled(tensors, [p[::-1] for p in _PARTS]), config)

    def write_config(self, config: BertConfig, pad_id: int, head_dropout: float) -> dict[str, Any]:
        fields = super().write_config(config, pad_id, head_dropout)
        del fields["type_vocab_size"], fields["layer_norm_eps"]
        return {_FIELDS.get(name, name): value for name, value in fields.items()}

    def write_weights(self, weights: Weights, head: str, pad_id: int) -> Arrays:
        if head != "ForSequenceClassification":
            weights = {k: v for k, v in weights.items() if not k.startswith(POOLER)}
        return respelled(their_tensors(weights), _PARTS, "distilbert." * (head == "Model"))
