"""Finds the identifiers in texts that must not reach the n-gram table of a run or an export.

A tokenizer cuts a card number, an e-mail address or a key into pieces. Whoever holds the pairs of
neighbouring pieces can chain them together again.
"""

import re
from collections import defaultdict
from collections.abc import Sequence

# An identifier in more rows than this is no one person's, and may well predict the label, as a
# product's code does.
_MAX_ROWS_OF_PRIVATE = 3
_MIN_IDENTIFIER_LENGTH = 6  # characters

# Only ASCII and digits, because in a script without spaces a whole sentence would be one word.
_CHARACTER = r"[!-~\d]"
_WORD_WITH_DIGIT = rf"[!-/:-~]*+\d{_CHARACTER}*+"
_EMAIL_ADDRESS = r"(?<!\S)[^\s@]++@\S++"
_DIGIT_GROUPS = rf"{_WORD_WITH_DIGIT}(?:[\W_]++{_WORD_WITH_DIGIT})*+"
_LONG_WORD = rf"{_CHARACTER}{{16,}}+"  # a key need not have a digit
# Each alternative starts where a word starts and never backtracks, so a search takes linear time.
_IDENTIFIER = re.compile(rf"(?<!{_CHARACTER})(?:{_EMAIL_ADDRESS}|{_DIGIT_GROUPS}|{_LONG_WORD})")


def remove_rare_identifiers(texts: Sequence[str], row_ids: Sequence[int]) -> dict[int, str]:
    """Removes each long number, e-mail address and key that stands in up to three rows.

    `row_ids` has the row that each text belongs to. The result holds only the texts that changed,
    by their index.
    """
    texts_by_identifier: dict[str, list[int]] = defaultdict(list)
    for index, text in enumerate(texts):
        for identifier in _IDENTIFIER.findall(text):
            if len(identifier) >= _MIN_IDENTIFIER_LENGTH:
                texts_by_identifier[identifier].append(index)

    rare_identifiers = set()
    affected_texts = set()
    for identifier, indices in texts_by_identifier.items():
        rows = {row_ids[index] for index in indices}
        if len(rows) <= _MAX_ROWS_OF_PRIVATE:
            rare_identifiers.add(identifier)
            affected_texts.update(indices)

    def blank_if_rare(match: re.Match[str]) -> str:
        return " " if match[0] in rare_identifiers else match[0]

    return {index: _IDENTIFIER.sub(blank_if_rare, texts[index]) for index in affected_texts}
