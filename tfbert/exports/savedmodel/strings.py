"""Operations on the characters and the words of string tensors. Offsets count characters."""

import sys
import unicodedata
from functools import cache
from itertools import groupby

import tensorflow as tf

from tfbert.models.tensors import Tensor
from tfbert.runtime.words import SPACES, UNSPACED

_SEPARATOR = b"\xff"  # no text in UTF-8 has this byte


def spell_categories(*prefixes: str) -> str:
    """Spells out Unicode categories, such as "P" or "Mn", for a character class of a pattern.

    TensorFlow knows another version of Unicode than Python does, so with its own `\\p{...}` it
    would read the newest characters otherwise than the run.
    """
    return "".join(
        rf"\x{{{first:x}}}-\x{{{last:x}}}"
        for category, first, last in _list_category_ranges()
        if category.startswith(prefixes)
    )


def spell_punctuation() -> str:
    """Spells out what BERT takes for punctuation, which includes all of ASCII's symbols."""
    return f"{spell_categories('P')}[:punct:]"


def split_around(texts: Tensor, pattern: str) -> tf.RaggedTensor:
    """Splits each text into the pattern's matches and what stands between them.

    tensorflow-text's `regex_split` would drop all that follows a NUL.
    """
    marked = tf.strings.regex_replace(texts, pattern, _SEPARATOR + rb"\0" + _SEPARATOR)
    return tf.strings.split(marked, _SEPARATOR)


def count_characters(texts: Tensor) -> Tensor:
    """Returns each text's length in characters."""
    return tf.strings.length(texts, unit="UTF8_CHAR")


def slice_characters(text: Tensor, starts: Tensor, ends: Tensor) -> Tensor:
    """Returns parts of one text. Unlike `substr`, it lets an empty one start at the text's end."""
    characters = tf.strings.unicode_split(text, "UTF-8")
    return tf.strings.reduce_join(tf.gather(characters, tf.ragged.range(starts, ends)), axis=1)


def find_graph_word_offsets(text: Tensor) -> Tensor:
    """Returns one text's `find_word_offsets`, as a tensor of shape (words, 2)."""
    characters = tf.strings.unicode_split(text, "UTF-8")
    is_space = tf.strings.regex_full_match(characters, f"[{SPACES}]")
    stands_alone = tf.strings.regex_full_match(characters, f"[{spell_punctuation()}{UNSPACED}]")

    separates = tf.concat([[True], is_space | stands_alone, [True]], 0)  # as do the text's ends
    follows_separator = separates[:-2]
    precedes_separator = separates[2:]
    first_characters = tf.where(~is_space & (stands_alone | follows_separator))
    last_characters = tf.where(~is_space & (stands_alone | precedes_separator))
    return tf.cast(tf.concat([first_characters, last_characters + 1], axis=1), tf.int32)


@cache
def _list_category_ranges() -> list[tuple[str, int, int]]:
    """Lists the runs of code points that share a Unicode category, with their first and last."""
    categories = map(unicodedata.category, map(chr, range(sys.maxunicode + 1)))
    ranges = []
    first = 0
    for category, members in groupby(categories):
        count = len(list(members))
        ranges.append((category, first, first + count - 1))
        first += count
    return ranges
