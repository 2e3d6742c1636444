"""RoBERTa (Liu et al., 2019): BERT whose table of positions starts after its padding id."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tfbert.pretrained.families import Family, respelled, their_tensors
from tfbert.pretrained.weights import POOLER, POSITIONS, Weights, parse_config
from tfbert.runtime.cells import Arrays
from tfbert.runtime.config import BertConfig

_PARTS = (  # BERT's, and theirs
    ("bert", "roberta"),
    ("cls.predictions.transform.dense", "lm_head.dense"),
    ("cls.predictions.transform.LayerNorm", "lm_head.layer_norm"),
    ("cls.predictions", "lm_head"),
)
# Its classifier has a pooler of its own, and reads no other.
_CLASSIFIER = (("classifier", "classifier.out_proj"), ("bert.pooler.dense", "classifier.dense"))


class Roberta(Family):
    title, class_name, has_nsp = "RoBERTa", "Roberta", False

    def read_config(self, source: str, fields: Mapping[str, Any]) -> BertConfig:
        config = parse_config(source, {**fields, "model_type": "bert"}, "gelu_erf")
        positions = config.max_position_embeddings - fields.get("pad_token_id", 1) - 1
        return replace(config, family=fields["model_type"], max_position_embeddings=positions)

    def read_weights(self, source: str, tensors: Weights, config: BertConfig) -> Arrays:
        if "classifier.dense.weight" in tensors:
            tensors = {name: value for name, value in tensors.items() if ".pooler." not in name}
        parts = [each[::-1] for each in (*_CLASSIFIER, *_PARTS)]
        weights = super().read_weights(source, respelled(tensors, parts), config)
        if POSITIONS in weights:
            weights[POSITIONS] = weights[POSITIONS][-config.max_position_embeddings :]
        return weights

    def write_config(self, config: BertConfig, pad_id: int, head_dropout: float) -> dict[str, Any]:
        rows = config.max_position_embeddings + pad_id + 1
        fields = super().write_config(config, pad_id, head_dropout)
        return fields | {"max_position_embeddings": rows}

    def write_weights(self, weights: Weights, head: str, pad_id: int) -> Arrays:
        weights = {**weights, POSITIONS: np.pad(weights[POSITIONS], [(pad_id + 1, 0), (0, 0)])}
        if head == "ForMaskedLM":
            weights = {k: v for k, v in weights.items() if not k.startswith(POOLER)}
        parts = (*_CLASSIFIER, *_PARTS) if head == "ForSequenceClassification" else _PARTS
        return respelled(their_tensors(weights), parts, "roberta." * (head == "Model"))


class XlmRoberta(Roberta):
    """The same, trained on a hundred languages (Conneau et al., 2020)."""

    title, class_name = "XLM-R", "XLMRoberta"
