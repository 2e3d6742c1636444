"""The original BERT tokenizer, in TensorFlow ops so that it can stand in a graph.

tensorflow-text's own BERT tokenizers normalise differently (NFKC, case folding, control
characters as spaces) and so give other ids. Only its WordPiece step is used.
"""

from collections.abc import Sequence

import tensorflow as tf
import tensorflow_text as tf_text

from tfbert.settings.choices import Clean
from tfbert.text.graph.cleanup import clean_up
from tfbert.text.subwords import Subwords
from tfbert.text.tokenizer import Tokenizer, Tokens
from tfbert.text.vocabulary import Vocabulary
from tfbert.text.wordpiece import CJK, MAX_WORD_CHARACTERS
from tfbert.text.words import SPACES

_DELETED = r"[^\P{Cc}\t\n\r]|[\p{Cf}\x{FFFD}]"
_SPACES = r"[^\PZ ]|[\t\n\r]"
_WORDS_BY_THEMSELVES = rf"[\pP[:punct:]{CJK}]"
# Deleted from every text first, so it is free to stand for a word that cannot be spelled.
_UNSPELLABLE = "\ufffd"
_FIRST_STAND_IN = 0xF0000  # of the private characters that stand for added tokens


def fast_tokenizer(vocabulary: Vocabulary, clean: Clean = "none") -> Tokenizer:
    """For many texts. Both of these let other threads run."""
    return (GraphWordPiece if vocabulary.spec is None else Subwords)(vocabulary, clean)


class GraphWordPiece:
    def __init__(self, vocabulary: Vocabulary, clean: Clean = "none") -> None:
        assert vocabulary.rules, "it is no WordPiece"
        self.vocabulary, self._clean, self._rules = vocabulary, clean, vocabulary.rules
        added = *self._rules.added, *self._rules.added_normalized
        self._stand_ins = {token: chr(_FIRST_STAND_IN + n) for n, token in enumerate(added)}
        # The trie refuses empty and repeated tokens. The last of a repeat wins, as in the original.
        pieces = [
            self._stand_ins.get(token, token)
            if token and vocabulary.ids[token] == index and _UNSPELLABLE not in token
            else f"\x01{index}"
            for index, token in enumerate(vocabulary.tokens)
        ]
        self._wordpiece = tf_text.FastWordpieceTokenizer(
            pieces,
            max_bytes_per_word=4 * MAX_WORD_CHARACTERS + 1,
            token_out_type=tf.int32,
            no_pretokenization=True,
        )
        function = tf.function(self.in_graph, autograph=False)
        self._traced = function.get_concrete_function(tf.TensorSpec([None], tf.string))

    def __call__(self, texts: Sequence[str]) -> Tokens:
        return Tokens(*(each.numpy() for each in self._traced(tf.constant(texts, tf.string))))

    def in_graph(self, texts: tf.Tensor) -> Tokens:
        """From a tensor to tensors."""
        spaced = self._spaced(clean_up(texts, self._clean))
        ids = self._wordpiece.tokenize(tf.strings.split(_shortened(spaced))).merge_dims(1, 2)
        return Tokens(ids.values, tf.cast(ids.row_lengths(), tf.int32))

    def with_offsets(self, text: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """One text's ids, and where each token starts and ends in characters. No clean-up."""
        words = tf.strings.split(self._spaced(text[None])).values
        pieces = self._wordpiece.tokenize(_shortened(words))
        # Without their spaces, the normalized characters are the tokens, end to end.
        sizes = tf.gather(
            [len(t.removeprefix("##").replace(" ", "")) for t in self.vocabulary.tokens],
            pieces.values,
        )
        whole = tf.gather(_length(words), pieces.value_rowids())
        sizes = tf.where(pieces.values == self.vocabulary.unknown_id, whole, sizes)

        characters = tf.strings.unicode_split(text, "UTF-8")
        normalized = self._normalized(characters)
        is_space = normalized == " "
        yields = tf.where(is_space, 0, _length(normalized))
        done, ends = tf.cumsum(yields), tf.cumsum(sizes)
        first = tf.searchsorted(done, ends - sizes, "right")
        last = tf.searchsorted(done, ends - 1, "right")
        # An accent that was dropped stays with its letter.
        stops = tf.cast(tf.where(tf.concat([is_space | (yields > 0), [True]], 0))[:, 0], tf.int32)
        after = tf.gather(stops, tf.searchsorted(stops, last, "right"))
        return pieces.values, tf.stack([first, after], axis=1)

    def _normalized(self, texts: tf.Tensor) -> tf.Tensor:
        replace = tf.strings.regex_replace
        texts = replace(replace(texts, _DELETED, ""), _SPACES, " ")
        if self._rules.lowercase:
            # ASCII first: the Unicode pass follows the locale, and Turkish has a dotless i.
            texts = tf.strings.lower(tf.strings.lower(texts), encoding="utf-8")
        if self._rules.strip_accents:
            texts = replace(tf_text.normalize_utf8(texts, "NFD"), r"\p{Mn}", "")
        return texts

    def _spaced(self, texts: tf.Tensor) -> tf.Tensor:
        """With a space around each word."""
        rules = self._rules
        texts = self._normalized(self._with_stand_ins(texts, rules.added, rules.added))
        with tf.init_scope():
            forms = self._normalized(tf.constant(rules.added_normalized, tf.string)).numpy()
        texts = self._with_stand_ins(texts, rules.added_normalized, [f.decode() for f in forms])
        alone = _WORDS_BY_THEMSELVES if rules.splits_chinese else r"[\pP[:punct:]]"
        return tf.strings.regex_replace(texts, alone, r" \0 ")

    def _with_stand_ins(
        self, texts: tf.Tensor, tokens: Sequence[str], forms: Sequence[str]
    ) -> tf.Tensor:
        """Replaces each token's form by one character that is a word. The longest comes first."""
        if not tokens:
            return texts
        quoted = ("".join(rf"\x{{{ord(c):x}}}" for c in form) for form in sorted(forms, key=len))
        pattern = "|".join(reversed(list(quoted)))
        parts = tf_text.regex_split(texts, pattern, keep_delim_regex_pattern=pattern)
        matches = parts.values[:, None] == tf.constant(forms)
        stand_ins = tf.gather([f" {self._stand_ins[t]} " for t in tokens], tf.argmax(matches, 1))
        values = tf.where(tf.reduce_any(matches, axis=1), stand_ins, parts.values)
        return tf.strings.reduce_join(parts.with_values(values), axis=1)


def word_offsets(text: tf.Tensor) -> tf.Tensor:
    """`text.words.word_offsets`, as a tensor of shape (words, 2)."""
    characters = tf.strings.unicode_split(text, "UTF-8")
    is_space = tf.strings.regex_full_match(characters, f"[{SPACES}]")
    is_alone = tf.strings.regex_full_match(characters, _WORDS_BY_THEMSELVES)
    parts = tf.concat([[True], is_space | is_alone, [True]], 0)
    starts, lasts = (tf.where(~is_space & (is_alone | each)) for each in (parts[:-2], parts[2:]))
    return tf.cast(tf.concat([starts, lasts + 1], axis=1), tf.int32)


def characters_of(text: tf.Tensor, starts: tf.Tensor, ends: tf.Tensor) -> tf.Tensor:
    """Parts of a text. Unlike `substr`, it lets an empty one start at the text's end."""
    characters = tf.strings.unicode_split(text, "UTF-8")
    return tf.strings.reduce_join(tf.gather(characters, tf.ragged.range(starts, ends)), axis=1)


def _length(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.length(texts, unit="UTF8_CHAR")


def _shortened(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.regex_replace(texts, f"[^ ]{{{MAX_WORD_CHARACTERS + 1},}}", _UNSPELLABLE)
