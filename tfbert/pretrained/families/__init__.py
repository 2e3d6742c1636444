"""A file for each family of encoders: how Transformers spells its config and its weights."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from tfbert.configs.model import BertConfig
from tfbert.configs.weights import Weights
from tfbert.pretrained.configs import not_a_bert
from tfbert.pretrained.families import bert, distilbert, modernbert, roberta, xlm_roberta


class Family(Protocol):
    """A module that translates between Transformers' terms and ours.

    In ours, a trained head's last layer is `classifier` or `qa_outputs`, and any layer before that
    is the pooler. A `head` is what follows the family's `CLASS`, such as `Model` or `ForMaskedLM`.
    """

    @property
    def TITLE(self) -> str: ...

    @property
    def CLASS(self) -> str: ...

    @property
    def HAS_NSP(self) -> bool: ...

    def read_config(self, source: str, fields: Mapping[str, Any]) -> BertConfig: ...

    def read_weights(
        self, source: str, tensors: Weights, config: BertConfig
    ) -> dict[str, np.ndarray]: ...

    def write_config(
        self, config: BertConfig, pad_id: int, head_dropout: float
    ) -> dict[str, Any]: ...

    def write_weights(self, weights: Weights, head: str, pad_id: int) -> dict[str, np.ndarray]: ...


FAMILIES: dict[str, Family] = {  # by `model_type`
    "bert": bert,
    "distilbert": distilbert,
    "roberta": roberta,
    "xlm-roberta": xlm_roberta,
    "modernbert": modernbert,
}


def family_of(source: str, fields: Mapping[str, Any]) -> Family:
    """The family that a config.json names. The oldest ones name none."""
    model_type = fields.get("model_type", "bert")
    if str(model_type) not in FAMILIES:
        titles = ", ".join(family.TITLE for family in FAMILIES.values())
        raise not_a_bert(source, f"its type is {model_type!r}, and tfbert reads {titles}")
    return FAMILIES[model_type]
