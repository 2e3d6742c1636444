"""A WordPiece vocabulary and its casing."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tfbert.console import say
from tfbert.errors import TfbertError, listing
from tfbert.outputs import whole_file

VOCAB_FILE = "vocab.txt"
_NEEDED = ("[UNK]", "[CLS]", "[SEP]")


@dataclass(frozen=True)
class Vocabulary:
    tokens: tuple[str, ...]
    do_lower_case: bool

    @cached_property
    def ids(self) -> dict[str, int]:
        return {token: index for index, token in enumerate(self.tokens)}

    @property
    def cls_id(self) -> int:
        return self.ids["[CLS]"]

    @property
    def sep_id(self) -> int:
        return self.ids["[SEP]"]

    @property
    def unknown_id(self) -> int:
        return self.ids["[UNK]"]

    def __len__(self) -> int:
        return len(self.tokens)

    def to_bytes(self) -> bytes:
        return "".join(f"{token}\n" for token in self.tokens).encode()

    def save(self, folder: Path) -> None:
        with whole_file(folder / VOCAB_FILE) as partial:
            partial.write_bytes(self.to_bytes())


def read_vocabulary(path: Path, do_lower_case: bool | None) -> Vocabulary:
    """Reads a token from each line."""
    if not path.is_file():
        raise TfbertError(f"The vocabulary {path} does not exist. Check the path.")
    # Not splitlines(): some vocabularies have U+2028 as a token.
    lines = path.read_bytes().decode("utf-8-sig", "replace").removesuffix("\n").split("\n")
    return make_vocabulary(path, [line.strip() for line in lines], do_lower_case)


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
