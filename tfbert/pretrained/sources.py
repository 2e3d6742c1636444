"""What `--model` can name, and which format each name is in."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from tfbert.configs.export_names import EXPORT_FILE, GRAPH_FILE, MODEL_FILE
from tfbert.configs.model import BertConfig
from tfbert.errors import TfbertError, listing
from tfbert.pretrained import checkpoint, hub_tokenizer, huggingface, kerashub
from tfbert.pretrained.bert import Found
from tfbert.pretrained.hub_files import optional_json
from tfbert.settings.choices import Hub
from tfbert.text.vocabulary import Vocabulary

_SHAPES = {
    "tiny": "L-2_H-128_A-2",
    "mini": "L-4_H-256_A-4",
    "small": "L-4_H-512_A-8",
    "medium": "L-8_H-512_A-8",
}
POSITIONS_OF_SIZES = 512
_TFHUB = "https://tfhub.dev/tensorflow"
SIZES: dict[Hub, dict[str, str]] = {
    "huggingface": {size: f"google/bert_uncased_{shape}" for size, shape in _SHAPES.items()}
    | {"base": "google-bert/bert-base-uncased"},
    "tfhub": {size: f"{_TFHUB}/small_bert/bert_en_uncased_{s}/2" for size, s in _SHAPES.items()}
    | {"base": f"{_TFHUB}/bert_en_uncased_L-12_H-768_A-12/4"},
    "kerashub": {size: f"bert_{size}_en_uncased" for size in ("tiny", "small", "medium", "base")},
}


@dataclass(frozen=True)
class ModelSource:
    """A model's parts, so that a tokenizer need not fetch any weights."""

    vocabulary: Callable[[bool | None], Vocabulary]  # takes a casing to override the source's
    encoder: Callable[[], Found]
    config: Callable[[], BertConfig] | None = None  # where it comes apart from the weights
    hub_name: str | None = None  # of one in Hugging Face's layout, whose other files say more

    def positions(self) -> int:
        return (self.config() if self.config else self.encoder()[0]).max_position_embeddings


def is_size(model: str | Path) -> bool:
    return model in SIZES["huggingface"]


def find_source(model: str | Path, hub: Hub, config_file: Path | None = None) -> ModelSource:
    if not is_size(model):
        return _recognise(str(model), config_file)
    if model not in SIZES[hub]:
        raise TfbertError(f"--hub {hub} has no {model}. Drop --hub, or choose another size.")
    source = _recognise(SIZES[hub][str(model)], config_file)

    def encoder() -> Found:
        # Google trained these with the tanh GELU, whatever their converted configs say.
        config, weights = source.encoder()
        return replace(config, hidden_act="gelu_tanh"), weights

    def vocabulary(do_lower_case: bool | None) -> Vocabulary:
        lower = True if do_lower_case is None else do_lower_case
        if source.hub_name:
            return hub_tokenizer.load_plain_vocabulary(source.hub_name, lower)
        return source.vocabulary(lower)

    return replace(source, vocabulary=vocabulary, encoder=encoder)


def checkpoint_source(path: Path, config_file: Path | None) -> ModelSource:
    if (prefix := checkpoint.find_prefix(path)) is None:
        raise TfbertError(
            f"There is no checkpoint at {path}. Give --init_checkpoint a prefix such as "
            "DIR/bert_model.ckpt, which has an .index file. Other formats go to --model."
        )
    return ModelSource(
        partial(checkpoint.load_vocabulary, prefix),
        partial(checkpoint.load_encoder, prefix, config_file),
        partial(checkpoint.load_config, prefix, config_file),
    )


def _recognise(model: str, config_file: Path | None) -> ModelSource:
    if model.startswith("https://huggingface.co/"):
        raise TfbertError(f"{model} is a web page. Give --model the name alone, as OWNER/NAME.")
    # KerasHub would convert a model of Transformers', and give it the tanh GELU.
    if model.startswith("hf://") and "model_type" in optional_json(model[5:], "config.json"):
        model = model[5:]
    path = Path(model)
    # A clone of a Hugging Face repository may hold other formats beside its own.
    has_torch = any((path / name).is_file() for name in huggingface.WEIGHT_FILES[:-1])
    if not has_torch and checkpoint.find_prefix(path):
        return checkpoint_source(path, config_file)
    if config_file is not None:
        raise TfbertError(f"{model} is not a Google checkpoint, so drop --bert_config_file.")
    for name, kind in ((GRAPH_FILE, "a SavedModel"), (MODEL_FILE, "an ONNX")):
        if (path / EXPORT_FILE).is_file() and (path / name).is_file():
            raise TfbertError(
                f"{model} is {kind} export, which is only for serving. "
                "Give --model its run, or an export for Transformers or KerasHub."
            )

    is_handle = model.startswith(("http://", "https://"))
    if is_handle or (not has_torch and (path / GRAPH_FILE).is_file()):
        from tfbert.pretrained import tfhub  # loads TensorFlow

        folder = tfhub.download(model) if is_handle else path
        return ModelSource(
            partial(tfhub.load_vocabulary, folder), partial(tfhub.load_encoder, folder)
        )
    if "://" in model or kerashub.is_preset_folder(path) or _is_preset_name(model):
        return ModelSource(
            partial(kerashub.load_vocabulary, model), partial(kerashub.load_encoder, model)
        )
    _check_huggingface(model)
    return ModelSource(
        partial(hub_tokenizer.load_vocabulary, model),
        partial(huggingface.load_encoder, model),
        partial(huggingface.load_config, model),
        model,
    )


def _is_preset_name(model: str) -> bool:
    return "/" not in model and not Path(model).exists() and kerashub.is_preset_name(model)


def _check_huggingface(model: str) -> None:
    path = Path(model)
    if path.is_file():
        raise TfbertError(f"{model} is a file. Give --model the folder that holds the whole model.")
    if path.is_dir() and not (path / "config.json").is_file():
        raise TfbertError(
            f"{model} holds no model: it has no config.json, {GRAPH_FILE}, checkpoint or "
            "run.json. Give --model the folder that has one."
        )
    if model.startswith(("/", ".")) and not path.exists():
        raise TfbertError(f"{model} does not exist. Check the path given to --model.")
    # The hub's oldest names, such as bert-base-cased, have no owner.
    if not path.is_dir() and "/" not in model and "-" not in model:
        raise TfbertError(
            f"Unknown model {model!r}. Use one of {listing(SIZES['huggingface'])}, a folder, a "
            "Hugging Face name, a TF Hub handle or a KerasHub preset."
        )
