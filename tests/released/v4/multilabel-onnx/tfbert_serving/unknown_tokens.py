"""Counts the [UNK] tokens of some texts, and says which model could read them."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from .texts import Texts
from .tokenizer import Tokens
from .vocabulary import Vocabulary

_MIN_SHARE_TO_WARN = 0.05
_MAX_SAMPLE_TEXTS = 200
_MAX_SAMPLE_CHARACTERS = 500  # of each text

_MULTILINGUAL_MODEL = "google-bert/bert-base-multilingual-cased"
_MULTILINGUAL_VOCAB_SIZE = 119_547
# The scripts that its vocabulary spells, by the first word of their letters' Unicode names.
MULTILINGUAL_SCRIPTS = frozenset(
    """
    LATIN GREEK CYRILLIC ARMENIAN GEORGIAN HEBREW ARABIC DEVANAGARI BENGALI GURMUKHI GUJARATI TAMIL
    TELUGU KANNADA MALAYALAM THAI MYANMAR CJK HIRAGANA KATAKANA HANGUL
    """.split()  # noqa: SIM905
)
_SYMBOLS = ""  # stands for a script, where a character is no letter


@dataclass
class UnknownTokens:
    """A running count of [UNK], with a sample of the texts that have any."""

    vocabulary: Vocabulary
    tokens: int = 0
    unknown_tokens: int = 0
    texts: int = 0
    unreadable_texts: int = 0  # of which half or more is [UNK]
    sample: list[str] = field(default_factory=list)

    def add(self, texts: Texts, tokens: Sequence[Tokens]) -> None:
        """Counts some more rows. Both arguments have an item for each text column."""
        for column, (ids, lengths) in zip(texts, tokens, strict=True):
            positions = np.flatnonzero(ids == self.vocabulary.unknown_id)
            rows = lengths.cumsum().searchsorted(positions, "right")
            unknown_by_row = np.bincount(rows, minlength=len(lengths))
            is_unreadable = (2 * unknown_by_row >= lengths) & (lengths > 0)

            self.tokens += len(ids)
            self.unknown_tokens += len(positions)
            self.texts += len(lengths)
            self.unreadable_texts += int(is_unreadable.sum())
            room = _MAX_SAMPLE_TEXTS - len(self.sample)
            for row in np.flatnonzero(unknown_by_row)[:room]:
                self.sample.append(column[row][:_MAX_SAMPLE_CHARACTERS])

    def warnings(self) -> list[str]:
        """Returns a warning with advice if much is [UNK], and otherwise none."""
        token_share = self.unknown_tokens / max(self.tokens, 1)
        text_share = self.unreadable_texts / max(self.texts, 1)
        if max(token_share, text_share) < _MIN_SHARE_TO_WARN:
            return []
        return [
            f"{token_share:.0%} of the tokens are [UNK], which the model cannot read, and "
            f"{self.unreadable_texts:,} of {self.texts:,} texts are mostly that. {self._advise()}"
        ]

    def _advise(self) -> str:
        scripts = Counter(
            _find_script(character)
            for text in self.sample
            for character in text
            if not self._is_in_vocabulary(character)
        )
        if not scripts:
            return "Check the text's encoding, and that it has spaces between its words."
        script, _ = scripts.most_common(1)[0]
        if script == _SYMBOLS:
            return "They are mostly emoji or other symbols. Write out those that matter as words."
        name = "Chinese characters" if script == "CJK" else f"the {script.title()} script"
        if script in MULTILINGUAL_SCRIPTS and len(self.vocabulary) < _MULTILINGUAL_VOCAB_SIZE:
            return f"Use a model that reads {name}: --model {_MULTILINGUAL_MODEL}, or --model auto."
        return f"Use a --model whose vocabulary has {name}."

    def _is_in_vocabulary(self, character: str) -> bool:
        # Control characters, marks and spaces never stand alone as a token.
        if unicodedata.category(character)[0] in "CMZ":
            return True
        if self.vocabulary.do_lower_case:
            character = unicodedata.normalize("NFD", character.lower())[0]
        return character in self.vocabulary.ids


def _find_script(character: str) -> str:
    if not character.isalpha():
        return _SYMBOLS
    return unicodedata.name(character, "unnamed").split()[0]
