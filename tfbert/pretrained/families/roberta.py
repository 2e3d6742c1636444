"""RoBERTa (Liu et al., 2019): BERT whose position embeddings start after its padding id."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tfbert.pretrained.families.bert import (
    Family,
    NameParts,
    convert_to_bert_tensors,
    drop_scope,
    remove_name_prefix,
    rename_from_bert,
    rename_to_bert,
)
from tfbert.pretrained.names import POOLER_SCOPE, POSITION_EMBEDDINGS
from tfbert.pretrained.weights import Weights
from tfbert.runtime.arrays import Arrays
from tfbert.runtime.model_config import BertConfig

# BERT's name comes first and RoBERTa's second.
_NAME_PARTS = (
    ("bert", "roberta"),
    ("cls.predictions.transform.dense", "lm_head.dense"),
    ("cls.predictions.transform.LayerNorm", "lm_head.layer_norm"),
    ("cls.predictions", "lm_head"),
)
# Its text classifier has a pooler of its own, and reads no other.
_CLASSIFIER_NAME_PARTS = (
    ("classifier", "classifier.out_proj"),
    ("bert.pooler.dense", "classifier.dense"),
    *_NAME_PARTS,
)


class Roberta(Family):
    """Translates RoBERTa. Our position embeddings lack the leading rows that no token reads."""

    title = "RoBERTa"
    class_name = "Roberta"
    has_nsp = False

    def read_config(self, source: str, fields: Mapping[str, Any]) -> BertConfig:
        """Reads the config as BERT's, and counts only the positions that a token can have."""
        config = super().read_config(source, {**fields, "model_type": "bert"})
        unused_rows = _count_unused_positions(fields.get("pad_token_id", 1))
        return replace(
            config,
            family=fields["model_type"],
            max_position_embeddings=config.max_position_embeddings - unused_rows,
        )

    def read_weights(self, source: str, tensors: Weights, config: BertConfig) -> Arrays:
        """Reads the tensors as BERT's, and cuts the unused rows off the position embeddings."""
        is_text_classifier = "classifier.dense.weight" in tensors
        if is_text_classifier:
            tensors = {name: tensor for name, tensor in tensors.items() if ".pooler." not in name}
        bert_tensors = rename_to_bert(tensors, _CLASSIFIER_NAME_PARTS)
        weights = super().read_weights(source, bert_tensors, config)
        if POSITION_EMBEDDINGS in weights:
            num_positions = config.max_position_embeddings
            weights[POSITION_EMBEDDINGS] = weights[POSITION_EMBEDDINGS][-num_positions:]
        return weights

    def write_config(self, config: BertConfig, pad_id: int, head_dropout: float) -> dict[str, Any]:
        """Returns BERT's fields, with the unused positions counted again."""
        fields = super().write_config(config, pad_id, head_dropout)
        fields["max_position_embeddings"] += _count_unused_positions(pad_id)
        return fields

    def write_weights(self, weights: Weights, head: str, pad_id: int) -> Arrays:
        """Returns RoBERTa's tensors, with zeros for the unused positions."""
        padding = [(_count_unused_positions(pad_id), 0), (0, 0)]
        weights = {**weights, POSITION_EMBEDDINGS: np.pad(weights[POSITION_EMBEDDINGS], padding)}
        if head == "ForMaskedLM":
            weights = drop_scope(weights, POOLER_SCOPE)
        parts: NameParts = _NAME_PARTS
        if head == "ForSequenceClassification":
            parts = _CLASSIFIER_NAME_PARTS
        tensors = rename_from_bert(convert_to_bert_tensors(weights), parts)
        if head == "Model":
            tensors = remove_name_prefix(tensors, "roberta.")
        return tensors


class XlmRoberta(Roberta):
    """Translates XLM-R (Conneau et al., 2020), which is RoBERTa for a hundred languages."""

    title = "XLM-R"
    class_name = "XLMRoberta"


def _count_unused_positions(pad_id: int) -> int:
    """Returns how many rows come before that of a text's first token."""
    return pad_id + 1
