"""How much of some texts a model gets to read: what is [UNK], and what is cut off."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tfbert.tasks import Texts
from tfbert.text.tokenizer import Tokens
from tfbert.text.vocabulary import Vocabulary

_MUCH_UNKNOWN, _MUCH_CUT, _MOST_ROWS = 0.05, 1 / 3, 0.95
_SAMPLE_TEXTS, _SAMPLE_CHARACTERS = 200, 500
_MULTILINGUAL, _MULTILINGUAL_TOKENS = "google-bert/bert-base-multilingual-cased", 119_547
# The first words of Unicode's names for the letters that its vocabulary spells.
MULTILINGUAL_SCRIPTS = frozenset(
    {
        *("LATIN", "GREEK", "CYRILLIC", "ARMENIAN", "GEORGIAN", "HEBREW", "ARABIC", "DEVANAGARI"),
        *("BENGALI", "GURMUKHI", "GUJARATI", "TAMIL", "TELUGU", "KANNADA", "MALAYALAM", "THAI"),
        *("MYANMAR", "CJK", "HIRAGANA", "KATAKANA", "HANGUL"),
    }
)


@dataclass
class UnknownTokens:
    """A running count of [UNK]."""

    vocabulary: Vocabulary
    tokens: int = 0
    unknown: int = 0
    texts: int = 0
    unread: int = 0  # texts of which half or more is unknown
    sample: list[str] = field(default_factory=list)

    def add(self, texts: Texts, tokens: Sequence[Tokens]) -> None:
        for column, (ids, lengths) in zip(texts, tokens, strict=True):
            places = np.flatnonzero(ids == self.vocabulary.unknown_id)
            unknown = np.bincount(
                lengths.cumsum().searchsorted(places, "right"), None, len(lengths)
            )
            self.tokens += len(ids)
            self.unknown += len(places)
            self.texts += len(lengths)
            self.unread += int(((2 * unknown >= lengths) & (lengths > 0)).sum())
            room = _SAMPLE_TEXTS - len(self.sample)
            self.sample += [column[n][:_SAMPLE_CHARACTERS] for n in np.flatnonzero(unknown)[:room]]

    def warnings(self) -> list[str]:
        share = self.unknown / max(self.tokens, 1)
        if max(share, self.unread / max(self.texts, 1)) < _MUCH_UNKNOWN:
            return []
        return [
            f"{share:.0%} of the tokens are [UNK], which the model cannot read, and "
            f"{self.unread:,} of {self.texts:,} texts are mostly that. {self._cure()}"
        ]

    def _cure(self) -> str:
        unspelled = (c for text in self.sample for c in text if not self._is_spelled(c))
        scripts = Counter(
            unicodedata.name(c, "unnamed").split()[0] if c.isalpha() else "" for c in unspelled
        )
        if not scripts:
            return "Check the text's encoding, and that it has spaces between its words."
        if not (script := scripts.most_common(1)[0][0]):
            return "They are mostly emoji or other symbols. Write out those that matter as words."
        name = "Chinese characters" if script == "CJK" else f"the {script.title()} script"
        if script in MULTILINGUAL_SCRIPTS and len(self.vocabulary) < _MULTILINGUAL_TOKENS:
            return f"Use a model that reads {name}: --model {_MULTILINGUAL}, or --model auto."
        return f"Use a --model whose vocabulary has {name}."

    def _is_spelled(self, character: str) -> bool:
        if unicodedata.category(character)[0] in "CMZ":  # these never stand alone
            return True
        if self.vocabulary.do_lower_case:
            character = unicodedata.normalize("NFD", character.lower())[0]
        return character in self.vocabulary.ids


def cut_warnings(cut: int, total: int, length: int, are_questions: bool = False) -> list[str]:
    noun, limit = (
        ("questions", "max_query_length") if are_questions else ("texts", "max_seq_length")
    )
    message = f"Cut {cut:,} of {total:,} {noun} to the {length} tokens that the model reads."
    return [f"{message} With a higher {limit}, it would read more."] if cut else []


def truncation_warnings(needed: np.ndarray, length: int, positions: int | None) -> list[str]:
    """`needed` is the length that each record would have in full."""
    if (share := float(np.mean(needed > length))) <= _MUCH_CUT:
        return []
    enough = -(-int(np.quantile(needed, _MOST_ROWS, method="higher")) // 8) * 8
    cut = f"{share:.0%} of the rows are cut to {length} tokens."
    if positions is None or enough <= positions:
        return [f"{cut} --max_seq_length {enough} would fit {np.mean(needed <= enough):.0%} whole."]
    if length < positions:
        whole = np.mean(needed <= positions)
        return [
            f"{cut} --max_seq_length {positions}, the model's most, would fit {whole:.0%} whole."
        ]
    return [f"{cut} That is the model's most, and they need {enough:,}. Consider splitting them."]
