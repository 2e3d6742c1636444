"""A BERT in a KerasHub preset, which KerasHub itself fetches and reads."""

from functools import partial
from pathlib import Path
from typing import Any

from tfbert.io.files import make_vocabulary, read_json
from tfbert.pretrained.weights import (
    MLM,
    Found,
    ModelSource,
    damaged,
    no_vocabulary,
    not_a_bert,
    renamed,
    with_heads_merged,
)
from tfbert.runtime.config import BertConfig
from tfbert.runtime.errors import TfbertError, first_line
from tfbert.runtime.vocabulary import Vocabulary

PRESET_CONFIG_NAMES = {  # ours, and BertBackbone's
    "vocab_size": "vocabulary_size",
    "hidden_size": "hidden_dim",
    "num_hidden_layers": "num_layers",
    "num_attention_heads": "num_heads",
    "intermediate_size": "intermediate_dim",
    "max_position_embeddings": "max_sequence_length",
    "type_vocab_size": "num_segments",
    "hidden_dropout_prob": "dropout",
}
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
    (r"^(.*/)?mlm_head/intermediate_dense/", f"{MLM}/transform/dense/"),
    (r"^(.*/)?mlm_head/intermediate_layer_norm/", f"{MLM}/transform/LayerNorm/"),
    (r"^(.*/)?mlm_head/", f"{MLM}/"),
)


def kerashub_models() -> Any:
    import keras_hub  # slow to import, and seldom needed

    return keras_hub.models


def preset_weight_name(weight: Any) -> str:
    return renamed(weight.path, _RENAMES)


def is_preset_name(name: str) -> bool:
    return "_" in name and name in kerashub_models().Backbone.presets


def is_preset_folder(folder: Path) -> bool:
    return (folder / "config.json").is_file() and bool(_class_name(folder / "config.json"))


def preset_source(preset: str) -> ModelSource:
    return ModelSource(partial(_vocabulary, preset), partial(_encoder, preset))


def _encoder(preset: str) -> Found:
    task = Path(preset, "task.json")
    if task.is_file() and _class_name(task) == "BertMaskedLM":
        model = _from_preset("BertMaskedLM", preset)
        backbone = model.backbone
    else:
        model = backbone = _from_preset("BertBackbone", preset)
    config = BertConfig(
        **{ours: getattr(backbone, theirs) for ours, theirs in PRESET_CONFIG_NAMES.items()},
        attention_probs_dropout_prob=backbone.dropout,
    )
    named = {preset_weight_name(weight): weight.numpy() for weight in model.weights}
    return config, {name: with_heads_merged(name, value) for name, value in named.items()}


def _vocabulary(preset: str, do_lower_case: bool | None) -> Vocabulary:
    if Path(preset).is_dir() and not Path(preset, "tokenizer.json").is_file():
        _check_family(preset)
        raise no_vocabulary(preset)
    tokenizer = _from_preset("BertTokenizer", preset)
    stated = tokenizer.lowercase if do_lower_case is None else do_lower_case
    return make_vocabulary(preset, tokenizer.get_vocabulary(), stated)


def _class_name(config_file: Path) -> str:
    return str(read_json(config_file).get("registered_name") or "").split(">")[-1]


def _check_family(preset: str) -> None:
    if Path(preset).is_dir():
        if (name := _class_name(Path(preset, "config.json"))) != "BertBackbone":
            raise not_a_bert(preset, f"it is a {name}")
    elif is_preset_name(preset) and preset not in kerashub_models().BertBackbone.presets:
        raise not_a_bert(preset, "it is a KerasHub preset of another family")


def _from_preset(class_name: str, preset: str) -> Any:
    _check_family(preset)
    try:
        return getattr(kerashub_models(), class_name).from_preset(preset)
    except Exception as error:  # from kagglehub, huggingface_hub, h5py or Keras
        if Path(preset).is_dir():
            raise damaged(f"The preset {preset}", error) from error
        raise TfbertError(
            f"Could not fetch the KerasHub preset {preset} ({first_line(error)}). Check the name "
            "and the network, or give --model a folder that holds the preset."
        ) from error
