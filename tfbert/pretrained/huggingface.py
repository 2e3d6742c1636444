"""A BERT in Hugging Face's layout, on the hub or in a folder."""

import re
from pathlib import Path

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16, which some weight files hold)
import numpy as np
from huggingface_hub import errors, hf_hub_download
from safetensors import SafetensorError
from safetensors.numpy import load_file

from tfbert.errors import TfbertError, first_line
from tfbert.files import read_json
from tfbert.model.config import Activation
from tfbert.pretrained.bert import Pretrained, assemble, parse_config
from tfbert.text.vocabulary import VOCAB_FILE, Vocabulary, read_vocabulary

_RENAMES = (
    (r"^(bert\.)?(?=embeddings\.|encoder\.|pooler\.)", "bert."),
    (r"\.layer\.(\d+)\.", r".layer_\1."),
    (r"_embeddings\.weight$", "_embeddings"),
    (r"LayerNorm\.weight$", "LayerNorm.gamma"),
    (r"LayerNorm\.bias$", "LayerNorm.beta"),
    (r"\.weight$", ".kernel"),
    (r"\.", "/"),
)


def load(source: str, plain_gelu: Activation, do_lower_case: bool | None) -> Pretrained:
    config = parse_config(source, read_json(_file(source, "config.json")), plain_gelu)
    vocabulary = load_vocabulary(source, do_lower_case)
    path = _file(source, "model.safetensors")
    try:
        tensors = load_file(path)
    except SafetensorError as error:
        raise TfbertError(
            f"{path} is cut short or damaged ({first_line(error)}). Delete it and fetch it again."
        ) from error
    return assemble(source, config, vocabulary, dict(map(_translate, tensors.items())))


def load_vocabulary(source: str, do_lower_case: bool | None) -> Vocabulary:
    path = _file(source, VOCAB_FILE)
    if do_lower_case is None:
        try:
            do_lower_case = read_json(_file(source, "tokenizer_config.json")).get("do_lower_case")
        except TfbertError:
            do_lower_case = None  # the file is optional, and the inference is announced
    return read_vocabulary(path, do_lower_case)


def _translate(item: tuple[str, np.ndarray]) -> tuple[str, np.ndarray]:
    name, value = item
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)
    return name, value.T if name.endswith("/kernel") else value


def _file(source: str, name: str) -> Path:
    if Path(source).is_dir():
        if not (Path(source) / name).is_file():
            raise TfbertError(f"{source} has no {name}. Give --model a whole model's folder.")
        return Path(source) / name
    try:
        return Path(hf_hub_download(source, name))
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise TfbertError(
            f"{source} is neither a folder nor a model that Hugging Face shows you. "
            "Check the name, or run `hf auth login` if the model is private."
        ) from error
    except errors.RemoteEntryNotFoundError as error:
        raise TfbertError(f"{source} has no {name}. Choose another model.") from error
    except Exception as error:  # the HTTP client's own errors come through too
        raise TfbertError(
            f"Could not download {name} of {source} ({first_line(error.__cause__ or error)}). "
            "Check the name and the network, or give --model a folder that holds the model."
        ) from error
