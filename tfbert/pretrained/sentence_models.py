"""Reads the steps that sentence-transformers adds to an encoder: pooling, a norm and a prompt."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfbert.pretrained.errors import build_damaged_error
from tfbert.pretrained.hub import find_file, read_optional_json
from tfbert.runtime.choices import Pooling
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.model_config import SentenceModel

_SUPPORTED_MODULES = ("Transformer", "Pooling", "Normalize")
# The library's names for the poolings that tfbert has, in its newer and its older files.
_POOLINGS: dict[str, Pooling] = {
    "mean": "mean",
    "mean_tokens": "mean",
    "cls": "cls",
    "cls_token": "cls",
}


def read_sentence_model(source: str) -> SentenceModel | None:
    """Returns the model's steps, or None if it is not a model of sentence-transformers."""
    module_folders = _read_module_folders(source)
    pooling_folder = module_folders.get("Pooling", "1_Pooling")
    pooling_config = read_optional_json(source, f"{pooling_folder}/config.json")
    if not pooling_config:
        return None
    pooling_mode = _parse_pooling_mode(pooling_config)
    model_config = read_optional_json(source, "config_sentence_transformers.json")
    prompt = _get_default_prompt(source, model_config)

    unsupported = [f"a {name} layer" for name in module_folders if name not in _SUPPORTED_MODULES]
    if pooling_mode not in _POOLINGS:
        unsupported.append(f"the pooling {pooling_mode}")
    if model_config.get("truncate_dim"):
        unsupported.append("a `truncate_dim`")
    if prompt and not pooling_config.get("include_prompt", True):
        unsupported.append("a pooling that skips its prompt")

    encoder_config = read_optional_json(source, "sentence_bert_config.json")
    return SentenceModel(
        pooling=_POOLINGS.get(pooling_mode),
        normalizes="Normalize" in module_folders,
        max_seq_length=encoder_config.get("max_seq_length"),
        lacking=" and ".join(unsupported),
        prompt=prompt,
    )


def _read_module_folders(source: str) -> dict[str, str]:
    """Returns the folder of each module in modules.json, by the module's class name."""
    path = find_file(source, "modules.json")
    if path is None:
        return {}
    try:
        modules = json.loads(path.read_bytes())
        return {module["type"].split(".")[-1]: module["path"] for module in modules}
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise build_damaged_error(path, error) from error


def _parse_pooling_mode(pooling_config: Mapping[str, Any]) -> str:
    """Returns the names of the poolings, joined by "and" if there are several.

    Older files have a flag for each pooling. Newer ones have one name, or a list of names.
    """
    modes = [
        key.removeprefix("pooling_mode_")
        for key, is_on in pooling_config.items()
        if is_on and "_mode_" in key
    ]
    if not modes:
        modes = list(np.ravel(pooling_config.get("pooling_mode", ())))
    return " and ".join(modes)


def _get_default_prompt(source: str, model_config: Mapping[str, Any]) -> str:
    name = model_config.get("default_prompt_name")
    if name is None:
        return ""
    prompt = (model_config.get("prompts") or {}).get(name)
    if not isinstance(prompt, str):
        raise TfbertError(f"{source} has no prompt {name!r}, which it names as its default.")
    return prompt
