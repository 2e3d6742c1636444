"""RoBERTa (Liu et al., 2019): BERT whose table of positions starts after its padding id."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tfbert.configs.model import BertConfig
from tfbert.configs.weights import POOLER, POSITIONS, Weights
from tfbert.pretrained.configs import parse_config
from tfbert.pretrained.families import bert

TITLE, CLASS, HAS_NSP = "RoBERTa", "Roberta", False

_PARTS = (  # BERT's, and theirs
    ("bert", "roberta"),
    ("cls.predictions.transform.dense", "lm_head.dense"),
    ("cls.predictions.transform.LayerNorm", "lm_head.layer_norm"),
    ("cls.predictions", "lm_head"),
)
# Its classifier has a pooler of its own, and reads no other.
_CLASSIFIER = (("classifier", "classifier.out_proj"), ("bert.pooler.dense", "classifier.dense"))


def read_config(source: str, fields: Mapping[str, Any]) -> BertConfig:
    config = parse_config(source, {**fields, "model_type": "bert"}, "gelu_erf")
    positions = config.max_position_embeddings - fields.get("pad_token_id", 1) - 1
    return replace(config, family=fields["model_type"], max_position_embeddings=positions)


def read_weights(source: str, tensors: Weights, config: BertConfig) -> dict[str, np.ndarray]:
    if "classifier.dense.weight" in tensors:
        tensors = {name: value for name, value in tensors.items() if ".pooler." not in name}
    parts = [each[::-1] for each in (*_CLASSIFIER, *_PARTS)]
    weights = bert.read_weights(source, bert.respelled(tensors, parts), config)
    if POSITIONS in weights:
        weights[POSITIONS] = weights[POSITIONS][-config.max_position_embeddings :]
    return weights


def write_config(config: BertConfig, pad_id: int, head_dropout: float) -> dict[str, Any]:
    rows = config.max_position_embeddings + pad_id + 1
    return bert.write_config(config, pad_id, head_dropout) | {"max_position_embeddings": rows}


def write_weights(weights: Weights, head: str, pad_id: int) -> dict[str, np.ndarray]:
    weights = {**weights, POSITIONS: np.pad(weights[POSITIONS], [(pad_id + 1, 0), (0, 0)])}
    if head == "ForMaskedLM":
        weights = {name: value for name, value in weights.items() if not name.startswith(POOLER)}
    parts = (*_CLASSIFIER, *_PARTS) if head == "ForSequenceClassification" else _PARTS
    return bert.respelled(bert.their_tensors(weights), parts, "roberta." * (head == "Model"))
