"""A BERT in Hugging Face's layout, on the hub or in a folder."""

from pathlib import Path

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16, which some weight files hold)
from huggingface_hub import errors, hf_hub_download
from safetensors import SafetensorError
from safetensors.numpy import load_file

from tfbert.configs.model import BertConfig
from tfbert.console import warn
from tfbert.errors import TfbertError, first_line
from tfbert.files import read_json
from tfbert.pretrained import checkpoint
from tfbert.pretrained.bert import Found, damaged, no_vocabulary
from tfbert.pretrained.configs import not_a_bert
from tfbert.pretrained.families import family_of
from tfbert.pretrained.torch_file import read_torch_file
from tfbert.settings.choices import Pooling
from tfbert.text.vocabulary import VOCAB_FILE, Vocabulary, make_vocabulary, read_vocabulary

# In the order of preference. Google's own repositories may hold its checkpoint.
_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin", "bert_model.ckpt.index")


class _AbsentError(TfbertError):
    """The source lacks a file or, without the network, the cache does."""


def load_encoder(source: str) -> Found:
    fields = read_json(_file(source, "config.json"))
    family = family_of(source, fields)
    config, path = family.read_config(source, fields), _file(source, *_WEIGHT_FILES)
    if path.suffix == ".index":
        _file(source, f"{path.stem}.data-00000-of-00001")
        return config, checkpoint.read_weights(path.with_suffix(""))
    try:
        tensors = read_torch_file(path) if path.suffix == ".bin" else load_file(path)
    except SafetensorError as error:
        raise damaged(path, error) from error

    return config, family.read_weights(source, tensors)


def load_vocabulary(source: str, do_lower_case: bool | None) -> Vocabulary:
    try:
        path = _file(source, VOCAB_FILE, "tokenizer.json")
    except _AbsentError as error:
        if isinstance(error.__cause__, errors.LocalEntryNotFoundError):
            raise
        load_config(source)  # says so if the reason is that this is no BERT
        raise no_vocabulary(source) from error

    if do_lower_case is None and (options := _optional(source, "tokenizer_config.json")):
        do_lower_case = _stated_casing(source, read_json(options), "do_lower_case")
    if path.name == VOCAB_FILE:
        return read_vocabulary(path, do_lower_case)
    tokenizer = read_json(path)
    if not isinstance(ids := tokenizer.get("model", {}).get("vocab"), dict) or "[UNK]" not in ids:
        raise not_a_bert(source, "its tokenizer is not WordPiece")
    if do_lower_case is None:
        do_lower_case = _stated_casing(source, tokenizer.get("normalizer") or {}, "lowercase")
    tokens = {index: token for token, index in ids.items()}
    return make_vocabulary(path, [tokens.get(i, "") for i in range(max(tokens) + 1)], do_lower_case)


def load_config(source: str) -> BertConfig:
    fields = read_json(_file(source, "config.json"))
    return family_of(source, fields).read_config(source, fields)


def load_pooling(source: str) -> Pooling | None:
    """What sentence-transformers reads from the model, if it is one of theirs."""
    try:
        options = read_json(_file(source, "1_Pooling/config.json"))
    except TfbertError:  # it is only for a hint, which must not stop a run
        return None
    is_mean = options.get("pooling_mode_mean_tokens") or options.get("pooling_mode") == "mean"
    return "mean" if is_mean else None


def _stated_casing(source: str, options: dict[str, bool | None], key: str) -> bool | None:
    do_lower_case = options.get(key)
    splits_chinese = options.get("tokenize_chinese_chars", options.get("handle_chinese_chars"))
    if options.get("strip_accents") not in (None, do_lower_case) or splits_chinese is False:
        warn(
            f"{source} treats accents or Chinese characters otherwise than BERT's own tokenizer, "
            "which tfbert uses. Texts that hold them get other ids than in Transformers."
        )
    return do_lower_case


def _optional(source: str, name: str) -> Path | None:
    try:
        return _file(source, name)
    except _AbsentError:
        return None


def _file(source: str, *names: str) -> Path:
    """The first of these files that the source has. No later one is downloaded."""
    unreachable = None
    for name in names:
        try:
            path = Path(source, name) if Path(source).is_dir() else _download(source, name)
        except errors.RemoteEntryNotFoundError:
            continue
        except errors.LocalEntryNotFoundError as error:
            unreachable = unreachable or error
            continue
        if path.is_file():
            return path
    if unreachable is None:
        raise _AbsentError(f"{source} has no {' or '.join(names)}. Give --model a whole model.")
    raise _AbsentError(
        f"{source} is no folder, its {names[0]} is not cached, and Hugging Face could not be "
        f"reached or refused it ({first_line(unreachable.__cause__ or unreachable)}). Check the "
        "name, the network and HF_HUB_OFFLINE, or give --model a folder that holds the model."
    ) from unreachable


def _download(source: str, name: str) -> Path:
    try:
        return Path(hf_hub_download(source, name))
    except errors.EntryNotFoundError:
        raise
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise TfbertError(
            f"{source} is neither a folder nor a model that Hugging Face shows you. "
            "Check the name, or run `hf auth login` if the model is private."
        ) from error
    except Exception as error:  # the HTTP client's own errors come through too
        raise TfbertError(
            f"Could not download {name} of {source} ({first_line(error)}). "
            "Check the network and try again, or give --model a folder that holds the model."
        ) from error
