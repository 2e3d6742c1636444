"""Interprets a tokenizer.json: whether it is BERT's WordPiece, and how it frames a text.

`fields` is such a file as parsed JSON, and a `spec` is its text.
"""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import tokenizers

from .errors import TfbertError, first_line

BERT_SPECIAL_TOKENS = ("[CLS]", "[SEP]", "[UNK]", "[MASK]", "[PAD]")
_ROBERTA_SPECIAL_TOKENS = ("<s>", "</s>", "<unk>", "<mask>", "<pad>")
_SPECIAL_TOKENS = {*BERT_SPECIAL_TOKENS, *_ROBERTA_SPECIAL_TOKENS}


class SpecialIds(NamedTuple):
    """The ids of a tokenizer's special tokens, and how it lays out a pair of texts."""

    cls: int
    sep: int
    unknown: int | None
    mask: int | None
    pad: int | None
    separators: int = 1  # how many `sep` tokens stand between the texts of a pair
    second_segment: int = 1  # the segment id of a pair's second text


class WordPieceRules(NamedTuple):
    """The options in which a WordPiece tokenizer may differ from BERT's own."""

    lowercase: bool
    strip_accents: bool
    splits_chinese: bool = True
    # Added tokens are matched first, wherever they stand: as typed, or after normalization.
    added: tuple[str, ...] = ()
    added_normalized: tuple[str, ...] = ()

    @classmethod
    def for_bert(cls, lowercase: bool) -> "WordPieceRules":
        """Returns the rules of Google's tokenizer, which strips accents when it lower-cases."""
        return cls(lowercase=lowercase, strip_accents=lowercase)


def is_wordpiece(fields: Mapping[str, Any]) -> bool:
    """Returns whether the tokenizer's model is WordPiece, whatever its other steps are."""
    model = fields.get("model") or {}
    if "type" in model:
        return model["type"] == "WordPiece"
    return "max_input_chars_per_word" in model  # older files do not name the type


def read_wordpiece_rules(fields: Mapping[str, Any]) -> WordPieceRules | None:
    """Returns the tokenizer's rules, or None if it differs from BERT's in any other way."""
    added_tokens = [
        token
        for token in fields.get("added_tokens") or ()
        if token["content"] not in BERT_SPECIAL_TOKENS
    ]
    if not _has_bert_steps(fields):
        return None
    if any(
        token.get("single_word") or token["content"] in _SPECIAL_TOKENS for token in added_tokens
    ):
        return None

    normalizer = fields["normalizer"]
    lowercase = normalizer.get("lowercase", True)
    strip_accents = normalizer.get("strip_accents")
    return WordPieceRules(
        lowercase=lowercase,
        strip_accents=lowercase if strip_accents is None else strip_accents,
        splits_chinese=normalizer.get("handle_chinese_chars", True),
        added=tuple(token["content"] for token in added_tokens if not token["normalized"]),
        added_normalized=tuple(token["content"] for token in added_tokens if token["normalized"]),
    )


def _has_bert_steps(fields: Mapping[str, Any]) -> bool:
    """Returns whether the model, the normalizer and the pre-tokenizer are all BERT's."""
    model = fields.get("model") or {}
    normalizer = fields.get("normalizer") or {"type": None}
    pre_tokenizer = fields.get("pre_tokenizer", {"type": "BertPreTokenizer"}) or {}
    return (
        is_wordpiece(fields)
        and model.get("continuing_subword_prefix", "##") == "##"
        and model.get("unk_token", "[UNK]") == "[UNK]"
        and normalizer.get("type", "BertNormalizer") == "BertNormalizer"
        and normalizer.get("clean_text", True)
        and pre_tokenizer.get("type") == "BertPreTokenizer"
    )


@lru_cache(2)  # a large one takes seconds to compile
def compile_tokenizer(spec: str) -> tokenizers.Tokenizer:
    """Builds the `tokenizers` library's tokenizer from the text of a tokenizer.json.

    As in BERT's own tokenizer, a special token that is typed in a text, such as [SEP], is only
    text. Any other added token is matched as itself.
    """
    fields = json.loads(spec)
    for token in fields.get("added_tokens", ()):
        token["special"] = token["content"] in _SPECIAL_TOKENS
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(fields))
    tokenizer.encode_special_tokens = True
    return tokenizer


def compile_or_refuse(source: object, spec: str) -> tokenizers.Tokenizer:
    """Compiles a tokenizer.json from a user's model, and names `source` if it is not valid."""
    try:
        return compile_tokenizer(spec)
    except Exception as error:  # the library raises no class of its own
        cause = f"its tokenizer.json is not valid ({first_line(error)})"
        raise unsupported_tokenizer_error(source, cause) from error


def find_special_ids(
    source: object, tokenizer: tokenizers.Tokenizer, ids: Mapping[str, int]
) -> SpecialIds:
    """Learns how a tokenizer frames its input, by encoding a sample text and a sample pair.

    `ids` is its vocabulary. A tokenizer that frames them otherwise than BERT or RoBERTa is refused.
    """
    text = tokenizer.encode("a", add_special_tokens=False).ids
    single = tokenizer.encode("a")
    pair = tokenizer.encode("a", "a")
    if not _has_supported_frame(text, single, pair):
        layout = " ".join(pair.tokens)
        cause = f"it lays out a pair as {layout!r}, and not as BERT or RoBERTa does"
        raise unsupported_tokenizer_error(source, cause)
    return SpecialIds(
        cls=single.ids[0],
        sep=single.ids[-1],
        unknown=ids.get("<unk>", ids.get("[UNK]")),
        mask=ids.get("<mask>", ids.get("[MASK]")),
        pad=ids.get("<pad>", ids.get("[PAD]")),
        separators=len(pair.ids) - len(single.ids) - len(text),
        second_segment=pair.type_ids[-1],
    )


def _has_supported_frame(
    text: list[int], single: tokenizers.Encoding, pair: tokenizers.Encoding
) -> bool:
    """Checks for `cls text sep`, and for `cls text sep text sep` with one or two middle `sep`."""
    if not text or single.ids[1:-1] != text:
        return False
    sep = single.ids[-1]
    bert_pair = [*single.ids, *text, sep]
    roberta_pair = [*single.ids, sep, *text, sep]
    if pair.ids not in (bert_pair, roberta_pair):
        return False
    second_length = len(pair.ids) - len(single.ids)
    return pair.type_ids == [0] * len(single.ids) + [pair.type_ids[-1]] * second_length


def unsupported_tokenizer_error(source: object, cause: str) -> TfbertError:
    """Returns the error for a tokenizer whose ids tfbert cannot reproduce."""
    return TfbertError(
        f"tfbert cannot follow the tokenizer of {source}: {cause}. Its ids would be wrong, so "
        "choose another model, or give --vocab_file a tokenizer.json that has the right ones."
    )
