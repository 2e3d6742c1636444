"""A model's tokens: BERT's own WordPiece vocabulary and its casing, or a whole tokenizer.json.

The `tokenizers` library runs the latter: BPE, Unigram, or a changed WordPiece.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import tokenizers

from .errors import TfbertError, first_line

BERT_SPECIALS = ("[CLS]", "[SEP]", "[UNK]", "[MASK]", "[PAD]")
_SPECIALS = {*BERT_SPECIALS, "<s>", "</s>", "<unk>", "<mask>", "<pad>"}

VOCAB_FILE, TOKENIZER_FILE = "vocab.txt", "tokenizer.json"
NEEDED = ("[UNK]", "[CLS]", "[SEP]")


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


@dataclass(frozen=True)
class Vocabulary:
    tokens: tuple[str, ...]
    do_lower_case: bool
    spec: str | None = field(default=None, repr=False)  # the tokenizer.json, if it is not BERT's
    stated: SpecialIds | None = None  # by that

    @cached_property
    def ids(self) -> dict[str, int]:
        return {token: index for index, token in enumerate(self.tokens)}

    @cached_property
    def special(self) -> SpecialIds:
        unknown, mask, pad = map(self.ids.get, BERT_SPECIALS[2:])
        return self.stated or SpecialIds(self.ids["[CLS]"], self.ids["[SEP]"], unknown, mask, pad)

    @property
    def cls_id(self) -> int:
        return self.special.cls

    @property
    def sep_id(self) -> int:
        return self.special.sep

    @property
    def unknown_id(self) -> int:
        """-1 if every text can be spelled."""
        return -1 if self.special.unknown is None else self.special.unknown

    @cached_property
    def rules(self) -> WordPieceRules | None:
        """None if it is no WordPiece."""
        if self.spec is None:
            return WordPieceRules(self.do_lower_case, self.do_lower_case)
        return wordpiece_rules(json.loads(self.spec))

    def __len__(self) -> int:
        return len(self.tokens)

    def with_casing(self, do_lower_case: bool | None) -> "Vocabulary":
        if do_lower_case in (None, self.do_lower_case):
            return self
        if self.spec is not None:
            raise TfbertError("This tokenizer has its own casing, so drop --do_lower_case.")
        return replace(self, do_lower_case=not self.do_lower_case)

    @property
    def file_name(self) -> str:
        return VOCAB_FILE if self.spec is None else TOKENIZER_FILE

    def to_bytes(self) -> bytes:
        return (self.spec or "".join(f"{token}\n" for token in self.tokens)).encode()


def from_tokenizer_fields(source: object, fields: Mapping[str, Any]) -> Vocabulary:
    """One that is only BERT's own becomes that, so that it shares records with the others."""
    rules = wordpiece_rules(fields)
    if rules and rules == WordPieceRules(rules.lowercase, rules.lowercase):
        by_id = {index: token for token, index in fields["model"]["vocab"].items()}
        if set(NEEDED) <= set(by_id.values()):
            tokens = tuple(by_id.get(index, "") for index in range(max(by_id) + 1))
            return Vocabulary(tokens, rules.lowercase)
    tokens, special = _spec_contents(source, spec := _as_spec(fields))
    normalizer = compiled_tokenizer(spec).normalizer
    lowers = bool(normalizer and normalizer.normalize_str("A") == "a")
    return Vocabulary(tokens, lowers, spec, special)


def _as_spec(fields: Mapping[str, Any]) -> str:
    """The file's text, without the lengths that someone last used it with."""
    return json.dumps({**fields, "truncation": None, "padding": None}, ensure_ascii=False)


@lru_cache(2)  # a large one takes seconds
def compiled_tokenizer(spec: str) -> tokenizers.Tokenizer:
    """As to BERT's own tokenizer, a typed [SEP] is only text. Any other added token is itself."""
    fields = json.loads(spec)
    for token in fields.get("added_tokens", ()):
        token["special"] = token["content"] in _SPECIALS
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(fields))
    tokenizer.encode_special_tokens = True
    return tokenizer


def _spec_contents(source: object, spec: str) -> tuple[tuple[str, ...], SpecialIds]:
    """Its tokens, by id, and those that frame a text."""
    try:
        tokenizer = compiled_tokenizer(spec)
    except Exception as error:  # the library raises no class of its own
        cause = f"its tokenizer.json is not valid ({first_line(error)})"
        raise unfollowable(source, cause) from error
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
    return model["type"] == "WordPiece" if "type" in model else "max_input_chars_per_word" in model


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
        *(tuple(t["content"] for t in added if t["normalized"] == late) for late in (False, True)),
    )


def unfollowable(source: object, cause: str) -> TfbertError:
    return TfbertError(
        f"tfbert cannot follow the tokenizer of {source}: {cause}. Its ids would be wrong, so "
        "choose another model, or give --vocab_file a tokenizer.json that has the right ones."
    )
