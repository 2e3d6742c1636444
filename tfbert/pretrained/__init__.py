"""What `--model` can name, and which format each name is in. Each format has a file here."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from tfbert.io.files import read_vocabulary
from tfbert.pretrained.hub import first_file, optional_json
from tfbert.pretrained.huggingface import WEIGHT_FILES, hub_source
from tfbert.pretrained.kerashub import is_preset_folder, is_preset_name, preset_source
from tfbert.pretrained.tensorflow import (
    checkpoint_source,
    download_tfhub,
    find_checkpoint,
    tfhub_source,
)
from tfbert.pretrained.weights import Found, ModelSource
from tfbert.runtime.config import EXPORT_FILE, GRAPH_FILE, MODEL_FILE, Hub
from tfbert.runtime.errors import TfbertError, listing
from tfbert.runtime.vocabulary import TOKENIZER_FILE, VOCAB_FILE, Vocabulary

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

_NO_PROSE = re.compile(r"\S*(?:://|@|#|www\.)\S*|<[^>]*>|&\w+;")
_LONG_WORD = re.compile(r"[^\W\d_]{3,}|[^\W\d_\x00-\u024f]+")
_LEAST_KNOWN = 0.6  # of a text's words
# Of the texts. English reviews, tweets and news gave at most 0.1, and other languages over 0.75.
_MUCH_FOREIGN = 0.2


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
            return read_vocabulary(first_file(source.hub_name, VOCAB_FILE, TOKENIZER_FILE), lower)
        return source.vocabulary(lower)

    return replace(source, vocabulary=vocabulary, encoder=encoder)


def _recognise(model: str, config_file: Path | None) -> ModelSource:
    if model.startswith("https://huggingface.co/"):
        raise TfbertError(f"{model} is a web page. Give --model the name alone, as OWNER/NAME.")
    # KerasHub would convert a model of Transformers', and give it the tanh GELU.
    if model.startswith("hf://") and "model_type" in optional_json(model[5:], "config.json"):
        model = model[5:]
    path = Path(model)
    # A clone of a Hugging Face repository may hold other formats beside its own.
    has_torch = any((path / name).is_file() for name in WEIGHT_FILES[:-1])
    if not has_torch and find_checkpoint(path):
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
        return tfhub_source(download_tfhub(model) if is_handle else path)
    is_named = "/" not in model and not path.exists() and is_preset_name(model)
    if "://" in model or is_preset_folder(path) or is_named:
        return preset_source(model)
    _check_huggingface(model)
    return hub_source(model)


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


def needs_multilingual(samples: Iterable[Iterable[str]], english: Vocabulary) -> bool:
    """From some texts of each task."""
    return any(_foreign_share(texts, english) >= _MUCH_FOREIGN for texts in samples)


def _foreign_share(texts: Iterable[str], english: Vocabulary) -> float:
    """The share of the texts in which the vocabulary lacks many words. Names do not count."""
    shares = []
    for text in texts:
        words = _LONG_WORD.findall(unicodedata.normalize("NFC", _NO_PROSE.sub(" ", text)))
        is_known = {word: word.isascii() and word.lower() in english.ids for word in words}
        counted = [is_known[w] for w in words if is_known[w] or not (w.isascii() and w.istitle())]
        shares += [sum(counted) / len(counted)] if counted else []
    return sum(share < _LEAST_KNOWN for share in shares) / max(len(shares), 1)
