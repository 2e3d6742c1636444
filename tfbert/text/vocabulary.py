"""A model's tokens: BERT's own WordPiece vocabulary and its casing, or a whole tokenizer.json."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from tfbert.console import say
from tfbert.errors import TfbertError, listing
from tfbert.files import read_json
from tfbert.outputs import whole_file
from tfbert.text import tokenizer_file
from tfbert.text.tokenizer_file import BERT_SPECIALS, SpecialIds, WordPieceRules

VOCAB_FILE, TOKENIZER_FILE = "vocab.txt", "tokenizer.json"
_NEEDED = ("[UNK]", "[CLS]", "[SEP]")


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

    def save(self, folder: Path) -> None:
        with whole_file(folder / self.file_name) as partial:
            partial.write_bytes(self.to_bytes())


def vocabulary_file(folder: Path) -> Path:
    """That of a record set or a run."""
    has_spec = (folder / TOKENIZER_FILE).is_file() and not (folder / VOCAB_FILE).is_file()
    return folder / (TOKENIZER_FILE if has_spec else VOCAB_FILE)


def read_vocabulary(path: Path, do_lower_case: bool | None) -> Vocabulary:
    """Reads a tokenizer.json, or else a token from each line."""
    if not path.is_file():
        raise TfbertError(f"The vocabulary {path} does not exist. Check the path.")
    if path.suffix == ".json":
        return from_tokenizer_fields(path, read_json(path)).with_casing(do_lower_case)
    return make_vocabulary(path, read_tokens(path), do_lower_case)


def read_tokens(path: Path) -> list[str]:
    # Not splitlines(): some vocabularies have U+2028 as a token.
    lines = path.read_bytes().decode("utf-8-sig", "replace").removesuffix("\n").split("\n")
    return [line.strip() for line in lines]


def from_tokenizer_fields(source: object, fields: Mapping[str, Any]) -> Vocabulary:
    """One that is only BERT's own becomes that, so that it shares records with the others."""
    rules = tokenizer_file.wordpiece_rules(fields)
    if rules and rules == WordPieceRules(rules.lowercase, rules.lowercase):
        by_id = {index: token for token, index in fields["model"]["vocab"].items()}
        if set(_NEEDED) <= set(by_id.values()):
            tokens = tuple(by_id.get(index, "") for index in range(max(by_id) + 1))
            return Vocabulary(tokens, rules.lowercase)
    tokens, special = tokenizer_file.contents(source, spec := tokenizer_file.as_spec(fields))
    normalizer = tokenizer_file.compiled(spec).normalizer
    return Vocabulary(
        tokens, bool(normalizer and normalizer.normalize_str("A") == "a"), spec, special
    )


def make_vocabulary(
    source: object, tokens: Sequence[str], do_lower_case: bool | None
) -> Vocabulary:
    """Casing that is not given is inferred, and announced."""
    if missing := [token for token in _NEEDED if token not in tokens]:
        raise TfbertError(
            f"{source} is not a BERT vocabulary: it lacks {listing(missing)}. "
            "Use the vocab.txt that came with the model."
        )
    if do_lower_case is None:
        do_lower_case = not any(re.fullmatch(r"[A-Z][A-Za-z]*", token) for token in tokens)
        verdict = "no capitals, so text is" if do_lower_case else "capitals, so text is not"
        say(f"The casing is not stated. The vocabulary has {verdict} lower-cased.")
    return Vocabulary(tuple(tokens), do_lower_case)
