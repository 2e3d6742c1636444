"""A model's tokens: BERT's own WordPiece vocabulary with its casing, or a whole tokenizer.json.

A tokenizer.json may describe BPE, Unigram or a changed WordPiece.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from .errors import TfbertError
from .tokenizer_json import (
    SpecialIds,
    WordPieceRules,
    compile_or_refuse,
    find_special_ids,
    read_wordpiece_rules,
)

VOCAB_FILE = "vocab.txt"
TOKENIZER_FILE = "tokenizer.json"
REQUIRED_TOKENS = ("[UNK]", "[CLS]", "[SEP]")  # of BERT's own vocabulary


@dataclass(frozen=True)
class Vocabulary:
    """A model's tokens, and all else that is needed to build its tokenizer."""

    tokens: tuple[str, ...]  # by id
    do_lower_case: bool
    # For any tokenizer but BERT's own: the text of its tokenizer.json, and its special ids.
    spec: str | None = field(default=None, repr=False)
    stated: SpecialIds | None = None

    def __len__(self) -> int:
        return len(self.tokens)

    @cached_property
    def ids(self) -> dict[str, int]:
        """The id of each token."""
        return {token: index for index, token in enumerate(self.tokens)}

    @cached_property
    def special(self) -> SpecialIds:
        """The ids of the special tokens: those that a tokenizer.json states, or else BERT's."""
        if self.stated is not None:
            return self.stated
        return SpecialIds(
            cls=self.ids["[CLS]"],
            sep=self.ids["[SEP]"],
            unknown=self.ids.get("[UNK]"),
            mask=self.ids.get("[MASK]"),
            pad=self.ids.get("[PAD]"),
        )

    @property
    def cls_id(self) -> int:
        """The id of the token that starts a record."""
        return self.special.cls

    @property
    def sep_id(self) -> int:
        """The id of the token that ends a text."""
        return self.special.sep

    @property
    def unknown_id(self) -> int:
        """The id of the unknown token, or -1 if the tokenizer can spell every text."""
        return -1 if self.special.unknown is None else self.special.unknown

    @cached_property
    def rules(self) -> WordPieceRules | None:
        """The tokenizer's WordPiece options, or None if it is no WordPiece like BERT's."""
        if self.spec is None:
            return WordPieceRules.for_bert(self.do_lower_case)
        return read_wordpiece_rules(json.loads(self.spec))

    def with_casing(self, do_lower_case: bool | None) -> "Vocabulary":
        """Returns the vocabulary with this casing, or unchanged for None."""
        if do_lower_case is None or do_lower_case == self.do_lower_case:
            return self
        if self.spec is not None:
            raise TfbertError("This tokenizer has its own casing, so drop --do_lower_case.")
        return replace(self, do_lower_case=do_lower_case)

    @property
    def file_name(self) -> str:
        """The name of the file in which a record set or a run stores the vocabulary."""
        return VOCAB_FILE if self.spec is None else TOKENIZER_FILE

    def to_bytes(self) -> bytes:
        """Returns the contents of the vocabulary's file."""
        if self.spec:
            return self.spec.encode()
        return "".join(f"{token}\n" for token in self.tokens).encode()


def parse_tokenizer_json(source: object, fields: Mapping[str, Any]) -> Vocabulary:
    """Returns the vocabulary of a parsed tokenizer.json. `source` names it in errors.

    A file that only describes BERT's own tokenizer gives the same vocabulary as a vocab.txt, so
    that models in either form can share records.
    """
    rules = read_wordpiece_rules(fields)
    if rules is not None and rules == WordPieceRules.for_bert(rules.lowercase):
        tokens = _order_by_id(fields["model"]["vocab"])
        if set(REQUIRED_TOKENS).issubset(tokens):
            return Vocabulary(tokens, do_lower_case=rules.lowercase)

    # The file also holds the lengths that someone last used it with, which must not apply here.
    spec = json.dumps({**fields, "truncation": None, "padding": None}, ensure_ascii=False)
    tokenizer = compile_or_refuse(source, spec)
    ids = tokenizer.get_vocab()
    special_ids = find_special_ids(source, tokenizer, ids)
    normalizer = tokenizer.normalizer
    do_lower_case = bool(normalizer and normalizer.normalize_str("A") == "a")
    return Vocabulary(_order_by_id(ids), do_lower_case, spec=spec, stated=special_ids)


def _order_by_id(ids: Mapping[str, int]) -> tuple[str, ...]:
    """Returns the token of each id. An id that no token has gets the empty string."""
    token_by_id = {index: token for token, index in ids.items()}
    size = max(token_by_id, default=-1) + 1
    return tuple(token_by_id.get(index, "") for index in range(size))
