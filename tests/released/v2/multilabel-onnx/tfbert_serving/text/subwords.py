"""Any tokenizer that a tokenizer.json describes, run by the `tokenizers` library."""

import json
import re
from collections.abc import Sequence
from itertools import chain

import numpy as np

from tfbert_serving.settings.choices import Clean
from tfbert_serving.text.cleanup import cleaned
from tfbert_serving.text.tokenizer import Offsets, OffsetTokenizer, Tokens
from tfbert_serving.text.tokenizer_file import compiled, is_wordpiece
from tfbert_serving.text.vocabulary import Vocabulary
from tfbert_serving.text.wordpiece import CJK, WordPiece

# How Unigram and byte-level BPE write the space before a word, and the latter a line break or tab.
_WORD_STARTS = ("▁", "Ġ", "Ċ", "ĉ")
_PART_OF_A_WORD = re.compile(rf"(?![{CJK}])[^\x00-/:-@\[-`{{-\x7f\u2000-\u206f\u3000-\u303f]")


class Subwords:
    def __init__(self, vocabulary: Vocabulary, clean: Clean = "none") -> None:
        self.vocabulary, self._clean = vocabulary, clean
        self._library = compiled(vocabulary.spec or "")

    def __call__(self, texts: Sequence[str]) -> Tokens:
        texts = cleaned(texts, self._clean)
        ids = [e.ids for e in self._library.encode_batch_fast(texts, add_special_tokens=False)]
        lengths = np.fromiter(map(len, ids), np.int32)
        return Tokens(np.fromiter(chain.from_iterable(ids), np.int32), lengths)

    def offsets(self, texts: Sequence[str]) -> list[list[Offsets]]:
        """Without the space that a token holds before its word."""
        texts = cleaned(texts, self._clean)
        found = self._library.encode_batch(texts, add_special_tokens=False)
        return [
            [(end - len(text[start:end].lstrip()), end) for start, end in each.offsets]
            for text, each in zip(texts, found, strict=True)
        ]


def plain_tokenizer(vocabulary: Vocabulary, clean: Clean = "none") -> OffsetTokenizer:
    """The vocabulary's tokenizer that needs no TensorFlow."""
    return (WordPiece if vocabulary.spec is None else Subwords)(vocabulary, clean)


def continues_a_word(vocabulary: Vocabulary) -> np.ndarray:
    """For each token. As in BERT, a punctuation mark or a Chinese character is a word itself."""
    tokens = vocabulary.tokens
    if vocabulary.spec is None or is_wordpiece(json.loads(vocabulary.spec)):
        return np.array([token.startswith("##") for token in tokens])
    return np.array(
        [not t.startswith(_WORD_STARTS) and bool(_PART_OF_A_WORD.match(t)) for t in tokens]
    )


def spelled(vocabulary: Vocabulary, ids: Sequence[int]) -> str:
    """A text that has about these tokens."""
    if vocabulary.rules:
        return " ".join(vocabulary.tokens[index] for index in ids).replace(" ##", "")
    return compiled(vocabulary.spec or "").decode(list(ids))
