"""Reads a BERT in a KerasHub preset, which KerasHub itself fetches and loads."""

from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from tfbert.io.json_and_toml import read_json
from tfbert.io.vocabulary_files import make_vocabulary
from tfbert.pretrained.conversion import apply_renames, merge_attention_heads
from tfbert.pretrained.errors import (
    build_damaged_error,
    build_no_vocabulary_error,
    build_not_bert_error,
)
from tfbert.pretrained.names import MLM_SCOPE
from tfbert.pretrained.source import ModelSource, RawEncoder
from tfbert.runtime.errors import TfbertError, first_line
from tfbert.runtime.model_config import BertConfig
from tfbert.runtime.vocabulary import Vocabulary

# The fields of `BertConfig`, and what KerasHub's `BertBackbone` calls them.
PRESET_CONFIG_NAMES = {
    "vocab_size": "vocabulary_size",
    "hidden_size": "hidden_dim",
    "num_hidden_layers": "num_layers",
    "num_attention_heads": "num_heads",
    "intermediate_size": "intermediate_dim",
    "max_position_embeddings": "max_sequence_length",
    "type_vocab_size": "num_segments",
    "hidden_dropout_prob": "dropout",
}
# From the paths of KerasHub's variables, under any outer scope, to our names.
_RENAMES = (
    (r"^(.*/)?token_embedding/embeddings$", "bert/embeddings/word_embeddings"),
    (r"^(.*/)?position_embedding/embeddings$", "bert/embeddings/position_embeddings"),
    (r"^(.*/)?segment_embedding/embeddings$", "bert/embeddings/token_type_embeddings"),
    (r"^(.*/)?embeddings_layer_norm/", "bert/embeddings/LayerNorm/"),
    (r"^(.*/)?transformer_layer_", "bert/encoder/layer_"),
    (r"/self_attention_layer/attention_output/", "/attention/output/dense/"),
    (r"/self_attention_layer/", "/attention/self/"),
    (r"/self_attention_layer_norm/", "/attention/output/LayerNorm/"),
    (r"/feedforward_(intermediate|output)_dense/", r"/\1/dense/"),
    (r"/feedforward_layer_norm/", "/output/LayerNorm/"),
    (r"^(.*/)?pooled_dense/", "bert/pooler/dense/"),
    (r"^(.*/)?mlm_head/intermediate_dense/", f"{MLM_SCOPE}/transform/dense/"),
    (r"^(.*/)?mlm_head/intermediate_layer_norm/", f"{MLM_SCOPE}/transform/LayerNorm/"),
    (r"^(.*/)?mlm_head/", f"{MLM_SCOPE}/"),
)


def open_preset(preset: str) -> ModelSource:
    """Returns the source of a preset's name, URL or folder. Nothing is fetched yet."""
    return ModelSource(
        vocabulary=partial(_read_vocabulary, preset),
        encoder=partial(_read_encoder, preset),
    )


def is_preset_name(name: str) -> bool:
    """Returns whether KerasHub has a built-in preset of this name, of any family."""
    if "_" not in name:  # every preset's name has one, so this saves the slow import
        return False
    return name in import_kerashub_models().Backbone.presets


def is_preset_folder(folder: Path) -> bool:
    """Returns whether a folder's config.json is one that Keras wrote."""
    config_file = folder / "config.json"
    return config_file.is_file() and _read_class_name(config_file) != ""


def import_kerashub_models() -> ModuleType:
    """Returns `keras_hub.models`, which is slow to import and seldom needed."""
    import keras_hub

    return keras_hub.models


def get_preset_weight_name(weight: Any) -> str:
    """Returns our name for a variable of a KerasHub model."""
    return apply_renames(weight.path, _RENAMES)


def _read_encoder(preset: str) -> RawEncoder:
    task_file = Path(preset, "task.json")
    has_mlm_head = task_file.is_file() and _read_class_name(task_file) == "BertMaskedLM"
    model = _load_from_preset("BertMaskedLM" if has_mlm_head else "BertBackbone", preset)
    backbone = model.backbone if has_mlm_head else model

    fields = {ours: getattr(backbone, theirs) for ours, theirs in PRESET_CONFIG_NAMES.items()}
    config = BertConfig(**fields, attention_probs_dropout_prob=backbone.dropout)
    weights = {get_preset_weight_name(weight): weight.numpy() for weight in model.weights}
    return RawEncoder(config, merge_attention_heads(weights))


def _read_vocabulary(preset: str, do_lower_case: bool | None) -> Vocabulary:
    if Path(preset).is_dir() and not Path(preset, "tokenizer.json").is_file():
        _check_is_bert(preset)
        raise build_no_vocabulary_error(preset)
    tokenizer = _load_from_preset("BertTokenizer", preset)
    if do_lower_case is None:
        do_lower_case = tokenizer.lowercase
    return make_vocabulary(preset, tokenizer.get_vocabulary(), do_lower_case)


def _load_from_preset(class_name: str, preset: str) -> Any:
    """Loads the preset as an object of one of KerasHub's classes."""
    _check_is_bert(preset)
    try:
        preset_class = getattr(import_kerashub_models(), class_name)
        return preset_class.from_preset(preset)
    except Exception as error:  # from kagglehub, huggingface_hub, h5py or Keras
        if Path(preset).is_dir():
            raise build_damaged_error(f"The preset {preset}", error) from error
        raise TfbertError(
            f"Could not fetch the KerasHub preset {preset} ({first_line(error)}). Check the name "
            "and the network, or give --model a folder that holds the preset."
        ) from error


def _check_is_bert(preset: str) -> None:
    if Path(preset).is_dir():
        class_name = _read_class_name(Path(preset, "config.json"))
        if class_name != "BertBackbone":
            raise build_not_bert_error(preset, f"it is a {class_name}")
    elif is_preset_name(preset) and preset not in import_kerashub_models().BertBackbone.presets:
        raise build_not_bert_error(preset, "it is a KerasHub preset of another family")


def _read_class_name(config_file: Path) -> str:
    """Returns the class that a Keras config registers, as in "keras_hub>BertBackbone", or ""."""
    registered_name = read_json(config_file).get("registered_name") or ""
    return str(registered_name).split(">")[-1]
