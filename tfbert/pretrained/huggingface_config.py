"""Reads the config.json of a model in Hugging Face's layout, which also names its family."""

from collections.abc import Mapping
from typing import Any

from tfbert.io.json_and_toml import read_json
from tfbert.pretrained.errors import build_not_bert_error
from tfbert.pretrained.families import FAMILIES, Family
from tfbert.pretrained.hub import fetch_first_file
from tfbert.runtime.model_config import BertConfig


def read_hub_config_fields(source: str) -> dict[str, Any]:
    """Returns the fields of the model's config.json, as they stand there."""
    return read_json(fetch_first_file(source, "config.json"))


def read_hub_config(source: str) -> BertConfig:
    """Returns the model's config, translated by its family."""
    fields = read_hub_config_fields(source)
    return find_family(source, fields).read_config(source, fields)


def find_family(source: str, fields: Mapping[str, Any]) -> Family:
    """Returns the family that a config.json names. The oldest files name none, and are BERT's."""
    model_type = fields.get("model_type", "bert")
    if str(model_type) not in FAMILIES:
        titles = ", ".join(family.title for family in FAMILIES.values())
        raise build_not_bert_error(source, f"its type is {model_type!r}, and tfbert reads {titles}")
    return FAMILIES[model_type]
