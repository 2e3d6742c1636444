"""Recognises the format of the model that `--model` names, and picks its reader."""

from dataclasses import replace
from pathlib import Path

from tfbert.io.vocabulary_files import read_vocabulary
from tfbert.pretrained.checkpoints import find_checkpoint, open_checkpoint
from tfbert.pretrained.hub import fetch_first_file, read_optional_json
from tfbert.pretrained.huggingface import TRANSFORMERS_WEIGHT_FILES, open_huggingface
from tfbert.pretrained.kerashub import is_preset_folder, is_preset_name, open_preset
from tfbert.pretrained.named_models import SIZES, is_size
from tfbert.pretrained.source import ModelSource, RawEncoder
from tfbert.pretrained.tfhub import download_tfhub, open_tfhub
from tfbert.runtime.choices import Hub
from tfbert.runtime.errors import TfbertError, listing
from tfbert.runtime.export_names import EXPORT_FILE, ONNX_MODEL_FILE, SAVED_MODEL_FILE
from tfbert.runtime.vocabulary import TOKENIZER_FILE, VOCAB_FILE, Vocabulary


def find_source(model: str | Path, hub: Hub, config_file: Path | None = None) -> ModelSource:
    """Returns the source of a size, a folder, a hub's name, a TF Hub handle or a KerasHub preset.

    `hub` says where a size comes from. `config_file` is only for a Google checkpoint.
    """
    if is_size(model):
        return _open_size(str(model), hub, config_file)
    return _open_any_format(str(model), config_file)


def _open_size(size: str, hub: Hub, config_file: Path | None) -> ModelSource:
    """Opens one of Google's sizes, with the settings that Google trained it with."""
    if size not in SIZES[hub]:
        raise TfbertError(f"--hub {hub} has no {size}. Drop --hub, or choose another size.")
    source = _open_any_format(SIZES[hub][size], config_file)

    def read_encoder() -> RawEncoder:
        # Google trained these with the tanh GELU, whatever their converted configs say.
        config, weights = source.encoder()
        return RawEncoder(replace(config, hidden_act="gelu_tanh"), weights)

    def read_uncased_vocabulary(do_lower_case: bool | None) -> Vocabulary:
        if do_lower_case is None:
            do_lower_case = True
        if source.hub_name:
            path = fetch_first_file(source.hub_name, VOCAB_FILE, TOKENIZER_FILE)
            return read_vocabulary(path, do_lower_case)
        return source.vocabulary(do_lower_case)

    return replace(source, vocabulary=read_uncased_vocabulary, encoder=read_encoder)


def _open_any_format(model: str, config_file: Path | None) -> ModelSource:
    if model.startswith("https://huggingface.co/"):
        raise TfbertError(f"{model} is a web page. Give --model the name alone, as OWNER/NAME.")
    if model.startswith("hf://"):
        # KerasHub would convert a model of Transformers', and give it the tanh GELU.
        repository = model.removeprefix("hf://")
        if "model_type" in read_optional_json(repository, "config.json"):
            model = repository
    path = Path(model)

    # A clone of a Hugging Face repository may hold other formats beside its own, which wins.
    has_transformers_weights = any((path / name).is_file() for name in TRANSFORMERS_WEIGHT_FILES)
    if not has_transformers_weights and find_checkpoint(path):
        return open_checkpoint(path, config_file)
    if config_file is not None:
        raise TfbertError(f"{model} is not a Google checkpoint, so drop --bert_config_file.")
    _check_is_no_serving_export(model)

    if model.startswith(("http://", "https://")):
        return open_tfhub(download_tfhub(model))
    if not has_transformers_weights and (path / SAVED_MODEL_FILE).is_file():
        return open_tfhub(path)

    is_builtin_preset = "/" not in model and not path.exists() and is_preset_name(model)
    if "://" in model or is_preset_folder(path) or is_builtin_preset:
        return open_preset(model)

    _check_could_be_huggingface(model)
    return open_huggingface(model)


def _check_is_no_serving_export(model: str) -> None:
    if not Path(model, EXPORT_FILE).is_file():
        return
    for file, export_type in ((SAVED_MODEL_FILE, "a SavedModel"), (ONNX_MODEL_FILE, "an ONNX")):
        if Path(model, file).is_file():
            raise TfbertError(
                f"{model} is {export_type} export, which is only for serving. "
                "Give --model its run, or an export for Transformers or KerasHub."
            )


def _check_could_be_huggingface(model: str) -> None:
    """Explains a wrong path or a misspelt size, before the hub is asked for it."""
    path = Path(model)
    if path.is_file():
        raise TfbertError(f"{model} is a file. Give --model the folder that holds the whole model.")
    if path.is_dir() and not (path / "config.json").is_file():
        raise TfbertError(
            f"{model} holds no model: it has no config.json, {SAVED_MODEL_FILE}, checkpoint or "
            "run.json. Give --model the folder that has one."
        )
    if model.startswith(("/", ".")) and not path.exists():
        raise TfbertError(f"{model} does not exist. Check the path given to --model.")
    # The hub's oldest names, such as bert-base-cased, have no owner.
    looks_like_hub_name = "/" in model or "-" in model
    if not path.is_dir() and not looks_like_hub_name:
        raise TfbertError(
            f"Unknown model {model!r}. Use one of {listing(SIZES['huggingface'])}, a folder, a "
            "Hugging Face name, a TF Hub handle or a KerasHub preset."
        )
