"""DistilBERT (Sanh et al., 2019): BERT without segments, whose classifier has a ReLU layer."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tfbert.pretrained.families.bert import (
    Family,
    convert_to_bert_tensors,
    drop_scope,
    remove_name_prefix,
    rename_from_bert,
    rename_to_bert,
)
from tfbert.pretrained.names import POOLER_SCOPE
from tfbert.pretrained.weights import Weights
from tfbert.runtime.arrays import Arrays
from tfbert.runtime.model_config import BertConfig

# In both tables, BERT's name comes first and DistilBERT's second.
_CONFIG_FIELDS = {
    "hidden_size": "dim",
    "num_hidden_layers": "n_layers",
    "num_attention_heads": "n_heads",
    "intermediate_size": "hidden_dim",
    "hidden_act": "activation",
    "hidden_dropout_prob": "dropout",
    "attention_probs_dropout_prob": "attention_dropout",
    "classifier_dropout": "seq_classif_dropout",
}
_NAME_PARTS = (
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
    """Translates DistilBERT. Its classifier's first layer becomes our pooler."""

    title = "DistilBERT"
    class_name = "DistilBert"
    has_nsp = False

    def read_config(self, source: str, fields: Mapping[str, Any]) -> BertConfig:
        """Reads the config as BERT's, after renaming its fields."""
        bert_fields = {**fields, "model_type": "bert"}
        for bert_name, distilbert_name in _CONFIG_FIELDS.items():
            if distilbert_name in fields:
                bert_fields[bert_name] = fields[distilbert_name]
        config = super().read_config(source, bert_fields)
        return replace(config, family="distilbert", type_vocab_size=0, pooler="relu")

    def read_weights(self, source: str, tensors: Weights, config: BertConfig) -> Arrays:
        """Reads the tensors as BERT's, after renaming them."""
        return super().read_weights(source, rename_to_bert(tensors, _NAME_PARTS), config)

    def write_config(self, config: BertConfig, pad_id: int, head_dropout: float) -> dict[str, Any]:
        """Returns BERT's fields under DistilBERT's names, without the two that it lacks."""
        fields = super().write_config(config, pad_id, head_dropout)
        del fields["type_vocab_size"]
        del fields["layer_norm_eps"]
        return {_CONFIG_FIELDS.get(name, name): value for name, value in fields.items()}

    def write_weights(self, weights: Weights, head: str, pad_id: int) -> Arrays:
        """Returns DistilBERT's tensors. Only its text classifier has a place for the pooler."""
        if head != "ForSequenceClassification":
            weights = drop_scope(weights, POOLER_SCOPE)
        tensors = rename_from_bert(convert_to_bert_tensors(weights), _NAME_PARTS)
        if head == "Model":
            tensors = remove_name_prefix(tensors, "distilbert.")
        return tensors
