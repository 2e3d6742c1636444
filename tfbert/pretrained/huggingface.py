"""Reads an encoder in Hugging Face's layout, from the hub or from a folder."""

from functools import partial
from pathlib import Path

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16, which some weight files hold)
from safetensors import SafetensorError
from safetensors.numpy import load_file

from tfbert.io.json_and_toml import read_json
from tfbert.pretrained.checkpoints import read_checkpoint_weights
from tfbert.pretrained.errors import build_damaged_error
from tfbert.pretrained.hub import fetch_first_file
from tfbert.pretrained.huggingface_config import (
    find_family,
    read_hub_config,
    read_hub_config_fields,
)
from tfbert.pretrained.huggingface_tokenizer import read_hub_vocabulary
from tfbert.pretrained.source import ModelSource, RawEncoder
from tfbert.pretrained.torch_file import read_torch_file
from tfbert.runtime.arrays import Arrays
from tfbert.runtime.errors import TfbertError

# In the order of preference. An index lists the shards of a large model.
TRANSFORMERS_WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_CHECKPOINT_INDEX = "bert_model.ckpt.index"  # Google's own repositories may hold only this format


def open_huggingface(name: str) -> ModelSource:
    """Returns the source of a folder, a NAME or a NAME@REVISION. Nothing is fetched yet."""
    return ModelSource(
        vocabulary=partial(read_hub_vocabulary, name),
        encoder=partial(_read_encoder, name),
        config=partial(read_hub_config, name),
        hub_name=name,
    )


def _read_encoder(source: str) -> RawEncoder:
    fields = read_hub_config_fields(source)
    family = find_family(source, fields)
    config = family.read_config(source, fields)

    path = fetch_first_file(source, *TRANSFORMERS_WEIGHT_FILES, _CHECKPOINT_INDEX)
    if path.name == _CHECKPOINT_INDEX:
        fetch_first_file(source, f"{path.stem}.data-00000-of-00001")  # it lands beside the index
        return RawEncoder(config, read_checkpoint_weights(path.with_suffix("")))

    files = _fetch_shards(source, path) if path.suffix == ".json" else [path]
    tensors: Arrays = {}
    for file in files:
        tensors |= _read_tensors(file)
    return RawEncoder(config, family.read_weights(source, tensors, config))


def _fetch_shards(source: str, index: Path) -> list[Path]:
    file_by_weight = read_json(index).get("weight_map")
    if not isinstance(file_by_weight, dict) or not all(map(_is_file_name, file_by_weight.values())):
        raise TfbertError(f"{index} does not name the files beside it. Fetch or copy it again.")
    return [fetch_first_file(source, name) for name in sorted(set(file_by_weight.values()))]


def _is_file_name(name: object) -> bool:
    """Returns whether this is a plain name, which cannot lead out of the model's folder."""
    return Path(str(name)).name == name


def _read_tensors(path: Path) -> Arrays:
    if path.suffix == ".bin":
        return read_torch_file(path)
    try:
        return load_file(path)
    except SafetensorError as error:
        raise build_damaged_error(path, error) from error
