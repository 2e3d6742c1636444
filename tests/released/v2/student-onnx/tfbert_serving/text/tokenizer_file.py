"""A tokenizer.json, which the `tokenizers` library runs: BPE, Unigram, or a changed WordPiece."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import tokenizers

from tfbert_serving.errors import TfbertError, first_line

BERT_SPECIALS = ("[CLS]", "[SEP]", "[UNK]", "[MASK]", "[PAD]")
_SPECIALS = {*BERT_SPECIALS, "<s>", "</s>", "<unk>", "<mask>", "<pad>"}


class SpecialIds(NamedTuple):
    cls: int
    sep: int
    unknown: int | None
    mask: int | None
    pad: int | None
    separators: int = 1  # between the texts of a pair
    second_segment: int = 1  # the segment id of a pair's second text


class WordPieceRules(NamedTuple):
    """Where a WordPiece tokenizer may differ from BERT's own."""

    lowercase: bool
    strip_accents: bool
    splits_chinese: bool = True
    # Tokens that are matched first, wherever they stand: as typed, and after lower-casing.
    added: tuple[str, ...] = ()
    added_normalized: tuple[str, ...] = ()


def as_spec(fields: Mapping[str, Any]) -> str:
    """The file's text, without the lengths that someone last used it with."""
    return json.dumps({**fields, "truncation": None, "padding": None}, ensure_ascii=False)


@lru_cache(2)  # a large one takes seconds
def compiled(spec: str) -> tokenizers.Tokenizer:
    """As to BERT's own tokenizer, a typed [SEP] is only text. Any other added token is itself."""
    fields = json.loads(spec)
    for token in fields.get("added_tokens", ()):
        token["special"] = token["content"] in _SPECIALS
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(fields))
    tokenizer.encode_special_tokens = True
    return tokenizer


def contents(source: object, spec: str) -> tuple[tuple[str, ...], SpecialIds]:
    """Its tokens, by id, and those that frame a text."""
    try:
        tokenizer = compiled(spec)
    except Exception as error:  # the library raises no class of its own
        raise unfollowable(
            source, f"its tokenizer.json is not valid ({first_line(error)})"
        ) from error
    ids = tokenizer.get_vocab()
    by_id = {index: token for token, index in ids.items()}
    single, pair = tokenizer.encode("a"), tokenizer.encode("a", "a")
    cls, *text, sep = single.ids if len(single.ids) > 2 else (-1, -1, -1)
    separators = len(pair.ids) - 2 * len(text) - 2
    second = pair.type_ids[-1] if pair.ids else 0
    segments = [0] * len(single.ids) + [second] * (len(pair.ids) - len(single.ids))
    is_framed = text == tokenizer.encode("a", add_special_tokens=False).ids
    has_our_pairs = pair.ids == [cls, *text, *[sep] * separators, *text, sep]
    if not (is_framed and has_our_pairs and separators in (1, 2) and pair.type_ids == segments):
        cause = f"it lays out a pair as {' '.join(pair.tokens)!r}, and not as BERT or RoBERTa does"
        raise unfollowable(source, cause)
    unknown, mask, pad = (
        ids.get(f"<{name}>", ids.get(f"[{name.upper()}]")) for name in ("unk", "mask", "pad")
    )
    tokens = tuple(by_id.get(index, "") for index in range(max(by_id) + 1))
    return tokens, SpecialIds(cls, sep, unknown, mask, pad, separators, second)


def is_wordpiece(fields: Mapping[str, Any]) -> bool:
    model = fields.get("model") or {}
    return (
        model.get("type", "WordPiece" if "max_input_chars_per_word" in model else "") == "WordPiece"
    )


def wordpiece_rules(fields: Mapping[str, Any]) -> WordPieceRules | None:
    """None if it is not BERT's tokenizer with at most these changes."""
    model, normalizer = fields.get("model") or {}, fields.get("normalizer") or {"type": None}
    splitter = fields.get("pre_tokenizer", {"type": "BertPreTokenizer"}) or {}
    added = [t for t in fields.get("added_tokens") or () if t["content"] not in BERT_SPECIALS]
    if not (
        is_wordpiece(fields)
        and model.get("continuing_subword_prefix", "##") == "##"
        and model.get("unk_token", "[UNK]") == "[UNK]"
        and normalizer.get("type", "BertNormalizer") == "BertNormalizer"
        and normalizer.get("clean_text", True)
        and splitter.get("type") == "BertPreTokenizer"
        and not any(token.get("single_word") or token["content"] in _SPECIALS for token in added)
    ):
        return None
    lowercase, strip_accents = normalizer.get("lowercase", True), normalizer.get("strip_accents")
    return WordPieceRules(
        lowercase,
        lowercase if strip_accents is None else strip_accents,
        normalizer.get("handle_chinese_chars", True),
        *(tuple(t["content"] for t in added if t["normalized"] == own) for own in (False, True)),
    )


def unfollowable(source: object, cause: str) -> TfbertError:
    return TfbertError(
        f"tfbert cannot follow the tokenizer of {source}: {cause}. Its ids would be wrong, so "
        "choose another model, or give --vocab_file a tokenizer.json that has the right ones."
    )
