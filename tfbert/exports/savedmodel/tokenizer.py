"""BERT's tokenizer in TensorFlow's ops, with the same ids as `runtime/tokenizer.py`.

tensorflow-text's own BERT tokenizers normalise differently (NFKC, case folding, control characters
as spaces), and so give other ids. Only its WordPiece step is used.
"""

from collections.abc import Sequence

import tensorflow as tf
import tensorflow_text as tf_text

from tfbert.exports.savedmodel.cleaning import clean_in_graph
from tfbert.exports.savedmodel.strings import (
    count_characters,
    spell_categories,
    spell_punctuation,
    split_around,
)
from tfbert.models.tensors import Tensor
from tfbert.runtime.choices import Clean
from tfbert.runtime.tokenizer import MAX_WORD_CHARACTERS, Tokens
from tfbert.runtime.vocabulary import Vocabulary
from tfbert.runtime.words import CJK

# Deleted from every text first, so it is free to stand for a word that must become [UNK].
_UNSPELLABLE = "\ufffd"
_FIRST_PLACEHOLDER = 0xF0000  # of the private characters that stand for added tokens
_MAX_BYTES_PER_CHARACTER = 4


class GraphWordPiece:
    """Tokenizes string tensors by a WordPiece vocabulary, with any tokens that were added to it.

    An added token must never be split. So it is first replaced by a private character, its
    placeholder, which WordPiece knows under the token's id.
    """

    def __init__(self, vocabulary: Vocabulary, clean: Clean = "none") -> None:
        assert vocabulary.rules, "the vocabulary is not WordPiece's"
        self.vocabulary = vocabulary
        self._clean = clean
        self._rules = vocabulary.rules
        added_tokens = (*self._rules.added, *self._rules.added_normalized)
        self._placeholders = {
            token: chr(_FIRST_PLACEHOLDER + index) for index, token in enumerate(added_tokens)
        }
        self._wordpiece = tf_text.FastWordpieceTokenizer(
            self._list_trie_entries(),
            max_bytes_per_word=_MAX_BYTES_PER_CHARACTER * MAX_WORD_CHARACTERS + 1,
            token_out_type=tf.int32,
            no_pretokenization=True,
        )

    def __call__(self, texts: Tensor) -> Tokens:
        """Cleans and tokenizes a vector of texts."""
        spaced = self._space_words(clean_in_graph(texts, self._clean))
        words = tf.strings.split(_replace_overlong_words(spaced))
        ids = self._wordpiece.tokenize(words).merge_dims(1, 2)  # (texts, tokens), ragged
        return Tokens(ids.values, tf.cast(ids.row_lengths(), tf.int32))

    def tokenize_with_offsets(self, text: Tensor) -> tuple[Tensor, Tensor]:
        """Returns one text's ids, and where each token starts and ends. It does no clean-up."""
        words = tf.strings.split(self._space_words(text[None])).values
        ids = self._wordpiece.tokenize(_replace_overlong_words(words))  # (words, tokens), ragged
        return ids.values, self._locate_tokens(text, self._measure_tokens(words, ids))

    def _list_trie_entries(self) -> list[str]:
        """Returns the string that WordPiece is to match for each id.

        The trie refuses empty and repeated tokens, so those get a string that no text has. Of
        repeated tokens the last wins, as in Google's code.
        """
        entries = []
        for token_id, token in enumerate(self.vocabulary.tokens):
            is_usable = token != "" and _UNSPELLABLE not in token
            if is_usable and self.vocabulary.ids[token] == token_id:
                entries.append(self._placeholders.get(token, token))
            else:
                entries.append(f"\x01{token_id}")
        return entries

    def _measure_tokens(self, words: Tensor, ids: tf.RaggedTensor) -> Tensor:
        """Returns how many normalised characters each token covers. [UNK] covers its whole word."""
        lengths_by_id = [
            len(token.removeprefix("##").replace(" ", "")) for token in self.vocabulary.tokens
        ]
        token_lengths = tf.gather(lengths_by_id, ids.values)
        word_lengths = tf.gather(count_characters(words), ids.value_rowids())
        return tf.where(ids.values == self.vocabulary.unknown_id, word_lengths, token_lengths)

    def _locate_tokens(self, text: Tensor, token_lengths: Tensor) -> Tensor:
        """Returns the tokens' offsets in the raw text, of shape (tokens, 2).

        Without their spaces, the normalised characters are the tokens, end to end. So a token is
        found by counting how many of them each raw character becomes.
        """
        normalized = self._normalize(tf.strings.unicode_split(text, "UTF-8"))
        is_space = normalized == " "
        normalized_lengths = tf.where(is_space, 0, count_characters(normalized))
        character_ends = tf.cumsum(normalized_lengths)
        token_ends = tf.cumsum(token_lengths)
        starts = tf.searchsorted(character_ends, token_ends - token_lengths, side="right")
        last_characters = tf.searchsorted(character_ends, token_ends - 1, side="right")

        # An accent that was dropped stays with its letter, so a token ends at the next kept one.
        is_kept = is_space | (normalized_lengths > 0)
        possible_ends = tf.cast(tf.where(tf.concat([is_kept, [True]], 0))[:, 0], tf.int32)
        end_indices = tf.searchsorted(possible_ends, last_characters, side="right")
        # A Hangul syllable may hold several tokens. Only its last takes what is dropped after it.
        ends_inside = token_ends < tf.gather(character_ends, last_characters)
        ends = tf.where(ends_inside, last_characters + 1, tf.gather(possible_ends, end_indices))
        return tf.stack([starts, ends], axis=1)

    def _normalize(self, texts: Tensor) -> Tensor:
        """Deletes control characters, unifies spaces, and lowers case and strips accents if due."""
        # These three control characters are spaces, and BERT deletes the others.
        texts = tf.strings.regex_replace(texts, r"[\t\n\r]", " ")
        texts = tf.strings.regex_replace(texts, rf"[{spell_categories('Cc', 'Cf')}\x{{FFFD}}]", "")
        # Replacing each plain space by itself would only take time.
        other_spaces = spell_categories("Z").removeprefix(r"\x{20}-\x{20}")
        texts = tf.strings.regex_replace(texts, f"[{other_spaces}]", " ")
        if self._rules.lowercase:
            # ASCII first: the Unicode pass follows the locale, and Turkish has a dotless i.
            texts = tf.strings.lower(tf.strings.lower(texts), encoding="utf-8")
        if self._rules.strip_accents:
            texts = tf_text.normalize_utf8(texts, "NFD")
            texts = tf.strings.regex_replace(texts, f"[{spell_categories('Mn')}]", "")
        return texts

    def _space_words(self, texts: Tensor) -> Tensor:
        """Normalises the texts, and puts spaces around each word."""
        rules = self._rules
        # Some added tokens are matched in the raw text, and the others in the normalised one.
        texts = self._insert_placeholders(texts, rules.added, spellings=rules.added)
        texts = self._normalize(texts)
        with tf.init_scope():  # computed now, and not in the graph
            normalized = self._normalize(tf.constant(rules.added_normalized, tf.string)).numpy()
        spellings = [spelling.decode() for spelling in normalized]
        texts = self._insert_placeholders(texts, rules.added_normalized, spellings=spellings)

        chinese = CJK if rules.splits_chinese else ""
        return tf.strings.regex_replace(texts, f"[{spell_punctuation()}{chinese}]", r" \0 ")

    def _insert_placeholders(
        self, texts: Tensor, tokens: Sequence[str], spellings: Sequence[str]
    ) -> Tensor:
        """Replaces each token's spelling by its placeholder, as a word. The longest match wins."""
        if not tokens:
            return texts
        longest_first = sorted(spellings, key=len)[::-1]
        parts = split_around(texts, "|".join(map(_escape, longest_first)))
        matches = parts.values[:, None] == tf.constant(spellings)  # (parts, tokens)
        spaced_placeholders = [f" {self._placeholders[token]} " for token in tokens]
        replacements = tf.gather(spaced_placeholders, tf.argmax(matches, axis=1))
        replaced = tf.where(tf.reduce_any(matches, axis=1), replacements, parts.values)
        return tf.strings.reduce_join(parts.with_values(replaced), axis=1)


def _escape(text: str) -> str:
    """Returns a pattern that matches exactly this text."""
    return "".join(rf"\x{{{ord(character):x}}}" for character in text)


def _replace_overlong_words(texts: Tensor) -> Tensor:
    """BERT gives [UNK] for a word of too many characters, and tensorflow-text counts only bytes."""
    return tf.strings.regex_replace(texts, f"[^ ]{{{MAX_WORD_CHARACTERS + 1},}}", _UNSPELLABLE)
