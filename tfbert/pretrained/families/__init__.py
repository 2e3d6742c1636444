"""A file for each family of encoders: how Transformers spells its config and its weights."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from tfbert.configs.model import BertConfig
from tfbert.configs.weights import Weights
from tfbert.pretrained.configs import not_a_bert
from tfbert.pretrained.families import bert


class Family(Protocol):
    """A module that translates between Transformers' terms and ours."""

    def read_config(self, source: str, fields: Mapping[str, Any]) -> BertConfig: ...

    def read_weights(self, source: str, tensors: Weights) -> dict[str, np.ndarray]: ...

    def write_config(self, config: BertConfig) -> dict[str, Any]: ...

    def write_weights(self, weights: Weights) -> dict[str, np.ndarray]: ...


FAMILIES: dict[str, Family] = {"bert": bert}  # by `model_type`


def family_of(source: str, fields: Mapping[str, Any]) -> Family:
    """The family that a config.json names. The oldest ones name none."""
    model_type = fields.get("model_type", "bert")
    if str(model_type) not in FAMILIES:
        raise not_a_bert(source, f"its type is {model_type!r}")
    return FAMILIES[model_type]
