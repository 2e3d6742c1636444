"""An encoder in Hugging Face's layout, on the hub or in a folder."""

import json
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16, which some weight files hold)
import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from tfbert.configs.model import BertConfig, SentenceModel
from tfbert.errors import TfbertError
from tfbert.files import read_json
from tfbert.pretrained import checkpoint
from tfbert.pretrained.bert import Found, damaged
from tfbert.pretrained.families import family_of
from tfbert.pretrained.hub_files import find_file, first_file, optional_json, tokenizer_json
from tfbert.pretrained.torch_file import read_torch_file
from tfbert.settings.choices import Pooling

# In the order of preference. Google's own repositories may hold its checkpoint.
WEIGHT_FILES = (
    *("model.safetensors", "model.safetensors.index.json"),
    *("pytorch_model.bin", "pytorch_model.bin.index.json", "bert_model.ckpt.index"),
)
_POOLINGS: dict[str, Pooling] = {
    "mean": "mean",
    "mean_tokens": "mean",
    "cls": "cls",
    "cls_token": "cls",
}


def load_encoder(source: str) -> Found:
    config, path = load_config(source), first_file(source, *WEIGHT_FILES)
    if path.suffix == ".index":
        first_file(source, f"{path.stem}.data-00000-of-00001")
        return config, checkpoint.read_weights(path.with_suffix(""))
    tensors: dict[str, np.ndarray] = {}
    for file in _shards(source, path) if path.suffix == ".json" else [path]:
        try:
            tensors |= read_torch_file(file) if file.suffix == ".bin" else load_file(file)
        except SafetensorError as error:
            raise damaged(file, error) from error
    return config, family_of(source, load_fields(source)).read_weights(source, tensors, config)


def _shards(source: str, index: Path) -> list[Path]:
    names = read_json(index).get("weight_map")
    if not isinstance(names, dict) or any(Path(str(n)).name != n for n in names.values()):
        raise TfbertError(f"{index} does not name the files beside it. Fetch or copy it again.")
    return [first_file(source, name) for name in sorted(set(names.values()))]


def load_fields(source: str) -> dict[str, Any]:
    return read_json(first_file(source, "config.json"))


def load_config(source: str) -> BertConfig:
    fields = load_fields(source)
    return family_of(source, fields).read_config(source, fields)


def load_max_length(source: str) -> int | None:
    """How many tokens the model's own tokenizer keeps."""
    options = tokenizer_json(source, "tokenizer_config.json")
    length = options.get("model_max_length", options.get("max_len"))
    return int(length) if isinstance(length, int | float) else None


def load_sentence_model(source: str) -> SentenceModel | None:
    path = find_file(source, "modules.json")
    try:
        modules = json.loads(path.read_bytes()) if path else []
        steps = {each["type"].rpartition(".")[2]: each["path"] for each in modules}
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise damaged(path, error) from error
    if not (options := optional_json(source, f"{steps.get('Pooling', '1_Pooling')}/config.json")):
        return None
    named = [k.removeprefix("pooling_mode_") for k, v in options.items() if v and "_mode_" in k]
    mode = " and ".join(named or np.ravel(options.get("pooling_mode", ())))
    own = optional_json(source, "config_sentence_transformers.json")
    prompt = _default_prompt(source, own)
    lacking = [
        f"a {step} layer" for step in steps if step not in ("Transformer", "Pooling", "Normalize")
    ]
    lacking += [] if mode in _POOLINGS else [f"the pooling {mode}"]
    lacking += ["a `truncate_dim`"] if own.get("truncate_dim") else []
    if prompt and not options.get("include_prompt", True):
        lacking.append("a pooling that skips its prompt")
    length = optional_json(source, "sentence_bert_config.json").get("max_seq_length")
    return SentenceModel(
        _POOLINGS.get(mode), "Normalize" in steps, length, " and ".join(lacking), prompt
    )


def _default_prompt(source: str, fields: dict[str, Any]) -> str:
    if (name := fields.get("default_prompt_name")) is None:
        return ""
    if not isinstance(prompt := (fields.get("prompts") or {}).get(name), str):
        raise TfbertError(f"{source} has no prompt {name!r}, which it names as its default.")
    return prompt
