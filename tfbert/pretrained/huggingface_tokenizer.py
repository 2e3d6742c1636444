"""Assembles a Hugging Face model's tokenizer from its files, as Transformers does.

Whichever files it has, a tokenizer first becomes the `fields` of a tokenizer.json. The `options` of
its tokenizer_config.json are then applied to those.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tokenizers

from tfbert.io.json_and_toml import read_json
from tfbert.io.vocabulary_files import (
    build_wordpiece_json,
    make_vocabulary,
    read_tokens,
    read_vocabulary,
)
from tfbert.pretrained.errors import build_no_vocabulary_error
from tfbert.pretrained.hub import (
    fetch_first_file,
    find_tokenizer_file,
    read_optional_tokenizer_json,
)
from tfbert.pretrained.huggingface_config import read_hub_config
from tfbert.runtime.tokenizer_json import is_wordpiece, unsupported_tokenizer_error
from tfbert.runtime.vocabulary import TOKENIZER_FILE, VOCAB_FILE, Vocabulary, parse_tokenizer_json

# Tokenizer classes, without "Tokenizer" and "Fast". An empty name is a model that states no class.
# The vocab.txt of these is for BERT's own WordPiece.
_WORDPIECE_CLASSES = ("", "Bert", "DistilBert", "Electra", "MobileBert", "SqueezeBert", "ConvBert")
# The vocab.json of these is for RoBERTa's byte-level BPE.
_BYTE_LEVEL_CLASSES = ("", "Roberta")
# These split words with code that no file describes, such as MeCab.
_CUSTOM_CODE_CLASSES = ("BertJapanese", "RoFormer", "Phobert", "Bertweet")

# An option's name in tokenizer_config.json, and in the normalizer of tokenizer.json.
_NORMALIZER_OPTIONS = {
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
_ADDED_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


def read_hub_max_length(source: str) -> int | None:
    """Returns how many tokens the model's own tokenizer keeps, if it says so."""
    options = read_optional_tokenizer_json(source, "tokenizer_config.json")
    length = options.get("model_max_length", options.get("max_len"))
    return int(length) if isinstance(length, int | float) else None


def read_hub_vocabulary(source: str, do_lower_case: bool | None) -> Vocabulary:
    """Returns the model's vocabulary. A `do_lower_case` other than None overrides its casing."""
    options = read_optional_tokenizer_json(source, "tokenizer_config.json")
    class_name = options.get("tokenizer_class")
    if not class_name:
        class_name = read_optional_tokenizer_json(source, "config.json").get("tokenizer_class")
    short_class_name = (class_name or "").removesuffix("Fast").removesuffix("Tokenizer")
    brings_own_class = "AutoTokenizer" in str(options.get("auto_map", ""))
    if short_class_name in _CUSTOM_CODE_CLASSES or brings_own_class:
        raise unsupported_tokenizer_error(
            source, f"{class_name} finds its words with code of its own"
        )
    if options.get("do_basic_tokenize") is False or options.get("never_split"):
        raise unsupported_tokenizer_error(source, "it has `never_split`, or no `do_basic_tokenize`")

    path = _fetch_vocabulary_file(source)
    lowercase = options.get("do_lower_case") if do_lower_case is None else do_lower_case
    text_vocabulary = None
    if path.name == TOKENIZER_FILE:
        fields = read_json(path)
    elif path.name == VOCAB_FILE and short_class_name in _WORDPIECE_CLASSES:
        text_vocabulary = make_vocabulary(path, read_tokens(path), lowercase)
        fields = build_wordpiece_json(text_vocabulary)
    elif path.name == "vocab.json" and short_class_name in _BYTE_LEVEL_CLASSES:
        fields = _build_byte_level_fields(path, fetch_first_file(source, "merges.txt"))
    else:
        raise unsupported_tokenizer_error(
            source, f"it is a {class_name}, and has no {TOKENIZER_FILE}"
        )

    _apply_options(fields, options, lowercase)
    fields["added_tokens"] = _collect_added_tokens(source, options, fields)
    vocabulary = parse_tokenizer_json(source, fields).with_casing(do_lower_case)
    is_plain_wordpiece = vocabulary.spec is None
    if not is_plain_wordpiece:
        return vocabulary
    if text_vocabulary is not None:
        return text_vocabulary
    return _restore_repeated_tokens(source, vocabulary)


def _fetch_vocabulary_file(source: str) -> Path:
    for name in (TOKENIZER_FILE, VOCAB_FILE, "vocab.json"):
        path = find_tokenizer_file(source, name)
        if path is not None:
            return path
    if find_tokenizer_file(source, "sentencepiece.bpe.model"):
        raise unsupported_tokenizer_error(source, "it has only SentencePiece's file")
    read_hub_config(source)  # raises a better error if the model is no BERT
    raise build_no_vocabulary_error(source)


def _build_byte_level_fields(vocab: Path, merges: Path) -> dict[str, Any]:
    """Builds RoBERTa's tokenizer from its two older files."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE.from_file(str(vocab), str(merges)))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(["<s>", "<pad>", "</s>", "<unk>", "<mask>"])
    ids = tokenizer.get_vocab()
    sep = ("</s>", ids["</s>"])
    cls = ("<s>", ids["<s>"])
    tokenizer.post_processor = tokenizers.processors.RobertaProcessing(sep, cls)
    return json.loads(tokenizer.to_str())


def _apply_options(
    fields: dict[str, Any], options: Mapping[str, Any], lowercase: bool | None
) -> None:
    """Changes the normalizer and the pre-tokenizer in place, where the options override them."""
    normalizer = fields.get("normalizer") or {}
    if is_wordpiece(fields) and "lowercase" in normalizer:
        for option, field in _NORMALIZER_OPTIONS.items():
            if option in options:
                normalizer[field] = options[option]
        if lowercase is not None:
            normalizer["lowercase"] = lowercase

    pre_tokenizer = fields.get("pre_tokenizer") or {}
    if pre_tokenizer.get("type") == "ByteLevel" and "add_prefix_space" in options:
        pre_tokenizer["add_prefix_space"] = bool(options["add_prefix_space"])


def _collect_added_tokens(
    source: str, options: Mapping[str, Any], fields: Mapping[str, Any]
) -> list[dict[str, Any]]:
    """Returns the added tokens of all files. Of two with one id, the newer format's wins."""
    special_tokens_map = read_optional_tokenizer_json(source, "special_tokens_map.json")
    listed_tokens = {**special_tokens_map, **options}.get("additional_special_tokens") or ()
    special_tokens = {token for token in listed_tokens if isinstance(token, str)}

    # The oldest files give only a token's text.
    id_by_text = {}
    vocab = (fields.get("model") or {}).get("vocab")
    if isinstance(vocab, dict):
        id_by_text = {text: vocab[text] for text in special_tokens if text in vocab}
    id_by_text |= read_optional_tokenizer_json(source, "added_tokens.json")

    token_by_id = {}
    for text, token_id in id_by_text.items():
        is_special = text in special_tokens
        token_by_id[token_id] = {
            "content": text,
            "normalized": not is_special,
            "special": is_special,
        }
    for token_id, token in (options.get("added_tokens_decoder") or {}).items():
        token_by_id[int(token_id)] = token
    for token in fields.get("added_tokens") or ():
        token_by_id[token["id"]] = token

    added_tokens = []
    for token_id, token in sorted(token_by_id.items()):
        flags = {flag: bool(token.get(flag)) for flag in _ADDED_TOKEN_FLAGS}
        added_tokens.append({"id": token_id, "content": token["content"], **flags})
    return added_tokens


def _restore_repeated_tokens(source: str, vocabulary: Vocabulary) -> Vocabulary:
    """Reads vocab.txt instead if the ids have gaps: it may repeat a token, and JSON cannot."""
    has_gaps = "" in vocabulary.tokens
    if not has_gaps:
        return vocabulary
    path = find_tokenizer_file(source, VOCAB_FILE)
    if path is None:
        return vocabulary
    return read_vocabulary(path, vocabulary.do_lower_case)
