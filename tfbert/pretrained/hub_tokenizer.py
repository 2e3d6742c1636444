"""A Hugging Face model's tokenizer, put together from its files as Transformers does it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tokenizers

from tfbert.files import read_json
from tfbert.pretrained.bert import no_vocabulary
from tfbert.pretrained.hub_files import first_file, tokenizer_file, tokenizer_json
from tfbert.pretrained.huggingface import load_config
from tfbert.text.tokenizer_file import is_wordpiece, unfollowable
from tfbert.text.vocabulary import TOKENIZER_FILE, VOCAB_FILE, Vocabulary, from_tokenizer_fields
from tfbert.text.vocabulary_files import (
    make_vocabulary,
    read_tokens,
    read_vocabulary,
    wordpiece_fields,
)

# The classes whose vocab.txt is that of BERT's own WordPiece.
_WORDPIECE = {"", "Bert", "DistilBert", "Electra", "MobileBert", "SqueezeBert", "ConvBert"}
# These find their words with code that no file describes, such as MeCab.
_OWN_CODE = ("BertJapanese", "RoFormer", "Phobert", "Bertweet")
_OF_NORMALIZER = {
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
_OF_ADDED = ("single_word", "lstrip", "rstrip", "normalized", "special")


def load_plain_vocabulary(source: str, do_lower_case: bool | None) -> Vocabulary:
    """Of a model that is known to have BERT's own tokenizer."""
    return read_vocabulary(first_file(source, VOCAB_FILE, TOKENIZER_FILE), do_lower_case)


def load_vocabulary(source: str, do_lower_case: bool | None) -> Vocabulary:
    options = tokenizer_json(source, "tokenizer_config.json")
    name = options.get("tokenizer_class")
    name = name or tokenizer_json(source, "config.json").get("tokenizer_class")
    kind = (name or "").removesuffix("Fast").removesuffix("Tokenizer")
    if kind in _OWN_CODE or "AutoTokenizer" in str(options.get("auto_map", "")):
        raise unfollowable(source, f"{name} finds its words with code of its own")
    if options.get("do_basic_tokenize") is False or options.get("never_split"):
        raise unfollowable(source, "it has `never_split`, or no `do_basic_tokenize`")

    files = (tokenizer_file(source, each) for each in (TOKENIZER_FILE, VOCAB_FILE, "vocab.json"))
    if (path := next(filter(None, files), None)) is None:
        if tokenizer_file(source, "sentencepiece.bpe.model"):
            raise unfollowable(source, "it has only SentencePiece's file")
        load_config(source)  # says so if the reason is that this is no BERT
        raise no_vocabulary(source)
    lower = options.get("do_lower_case") if do_lower_case is None else do_lower_case
    if path.name == TOKENIZER_FILE:
        fields = read_json(path)
    elif path.name == VOCAB_FILE and kind in _WORDPIECE:
        fields = wordpiece_fields(plain := make_vocabulary(path, read_tokens(path), lower))
    elif path.name != VOCAB_FILE and kind in ("", "Roberta"):
        fields = _byte_level(path, first_file(source, "merges.txt"))
    else:
        raise unfollowable(source, f"it is a {name}, and has no {TOKENIZER_FILE}")

    if is_wordpiece(fields) and "lowercase" in (normalizer := fields.get("normalizer") or {}):
        stated = {
            ours: options[theirs] for theirs, ours in _OF_NORMALIZER.items() if theirs in options
        }
        normalizer |= stated | ({} if lower is None else {"lowercase": lower})
    is_byte_level = (fields.get("pre_tokenizer") or {}).get("type") == "ByteLevel"
    if is_byte_level and "add_prefix_space" in options:
        fields["pre_tokenizer"]["add_prefix_space"] = bool(options["add_prefix_space"])
    fields["added_tokens"] = _added_tokens(source, options, fields)
    vocabulary = from_tokenizer_fields(source, fields).with_casing(do_lower_case)
    if vocabulary.spec is None and path.name == VOCAB_FILE:
        return plain
    # A vocab.txt may repeat a token, which a tokenizer.json cannot show.
    has_gaps = vocabulary.spec is None and "" in vocabulary.tokens
    text_file = tokenizer_file(source, VOCAB_FILE) if has_gaps else None
    return read_vocabulary(text_file, vocabulary.do_lower_case) if text_file else vocabulary


def _byte_level(vocab: Path, merges: Path) -> dict[str, Any]:
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE.from_file(str(vocab), str(merges)))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(["<s>", "<pad>", "</s>", "<unk>", "<mask>"])
    sep, cls = ((token, tokenizer.get_vocab()[token]) for token in ("</s>", "<s>"))
    tokenizer.post_processor = tokenizers.processors.RobertaProcessing(sep, cls)
    return json.loads(tokenizer.to_str())


def _added_tokens(
    source: str, options: Mapping[str, Any], fields: Mapping[str, Any]
) -> list[dict[str, Any]]:
    """Those of the tokenizer's own file, and any more that two other files list."""
    markers = tokenizer_json(source, "special_tokens_map.json") | dict(options)
    special = {t for t in markers.get("additional_special_tokens") or () if isinstance(t, str)}
    vocab = (fields.get("model") or {}).get("vocab")
    ids = {token: vocab[token] for token in special if isinstance(vocab, dict) and token in vocab}
    found = {
        index: {"content": token, "normalized": token not in special, "special": token in special}
        for token, index in (ids | tokenizer_json(source, "added_tokens.json")).items()
    }
    found |= {int(n): token for n, token in (options.get("added_tokens_decoder") or {}).items()}
    found |= {token["id"]: token for token in fields.get("added_tokens") or ()}
    return [
        {"id": index, "content": token["content"], **{k: bool(token.get(k)) for k in _OF_ADDED}}
        for index, token in sorted(found.items())
    ]
