"""What every tokenizer offers."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np

from tfbert_serving.text.vocabulary import Vocabulary

Offsets = tuple[int, int]  # where a token starts and ends, in characters


class Tokens(NamedTuple):
    """Several texts' tokens, end to end, without [CLS] or [SEP]."""

    ids: Any  # (tokens,), int32
    lengths: Any  # (texts,), int32

    def to_list(self) -> list[list[int]]:
        return [self.ids[a:b].tolist() for a, b in pairwise([0, *np.cumsum(self.lengths)])]


class Tokenizer(Protocol):
    """It does a task's clean-up too. Its vocabulary knows the special tokens."""

    @property
    def vocabulary(self) -> Vocabulary: ...

    def __call__(self, texts: Sequence[str]) -> Tokens: ...


class OffsetTokenizer(Tokenizer, Protocol):
    def offsets(self, texts: Sequence[str]) -> list[list[Offsets]]:
        """The place of each token, in its text as that is after any clean-up."""
