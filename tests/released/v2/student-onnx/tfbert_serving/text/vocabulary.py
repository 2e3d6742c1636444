"""A model's tokens: BERT's own WordPiece vocabulary and its casing, or a whole tokenizer.json."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from tfbert_serving.errors import TfbertError
from tfbert_serving.text import tokenizer_file
from tfbert_serving.text.tokenizer_file import BERT_SPECIALS, SpecialIds, WordPieceRules

VOCAB_FILE, TOKENIZER_FILE = "vocab.txt", "tokenizer.json"
NEEDED = ("[UNK]", "[CLS]", "[SEP]")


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
        return tokenizer_file.wordpiece_rules(json.loads(self.spec))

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
    rules = tokenizer_file.wordpiece_rules(fields)
    if rules and rules == WordPieceRules(rules.lowercase, rules.lowercase):
        by_id = {index: token for token, index in fields["model"]["vocab"].items()}
        if set(NEEDED) <= set(by_id.values()):
            tokens = tuple(by_id.get(index, "") for index in range(max(by_id) + 1))
            return Vocabulary(tokens, rules.lowercase)
    tokens, special = tokenizer_file.contents(source, spec := tokenizer_file.as_spec(fields))
    normalizer = tokenizer_file.compiled(spec).normalizer
    return Vocabulary(
        tokens, bool(normalizer and normalizer.normalize_str("A") == "a"), spec, special
    )
