"""The original BERT tokenizer, in TensorFlow ops so that it can stand in a graph.

tensorflow-text's own BERT tokenizers normalise differently (NFKC, case folding, control
characters as spaces) and so give other ids. Only its WordPiece step is used.
"""

from collections.abc import Sequence

import tensorflow as tf
import tensorflow_text as tf_text

from tfbert.settings.choices import Clean
from tfbert.text.graph.cleanup import clean_up
from tfbert.text.tokenizer import Tokens
from tfbert.text.vocabulary import Vocabulary
from tfbert.text.wordpiece import CJK, MAX_WORD_CHARACTERS

_DELETED = r"[^\P{Cc}\t\n\r]|[\p{Cf}\x{FFFD}]"
_SPACES = r"[^\PZ ]|[\t\n\r]"
_WORDS_BY_THEMSELVES = rf"[\pP[:punct:]{CJK}]"
# Deleted from every text first, so it is free to stand for a word that cannot be spelled.
_UNSPELLABLE = "\ufffd"


class GraphWordPiece:
    """The faster tokenizer on many texts, since its ops let other threads run."""

    def __init__(self, vocabulary: Vocabulary, clean: Clean = "none") -> None:
        self.vocabulary, self._clean = vocabulary, clean
        # The trie refuses empty and repeated tokens. The last of a repeat wins, as in the original.
        pieces = [
            token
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
        replace, texts = tf.strings.regex_replace, clean_up(texts, self._clean)
        texts = replace(replace(texts, _DELETED, ""), _SPACES, " ")
        if self.vocabulary.do_lower_case:
            # ASCII first: the Unicode pass follows the locale, and Turkish has a dotless i.
            texts = tf.strings.lower(tf.strings.lower(texts), encoding="utf-8")
            texts = replace(tf_text.normalize_utf8(texts, "NFD"), r"\p{Mn}", "")
        texts = replace(texts, _WORDS_BY_THEMSELVES, r" \0 ")
        texts = replace(texts, f"[^ ]{{{MAX_WORD_CHARACTERS + 1},}}", _UNSPELLABLE)
        ids = self._wordpiece.tokenize(tf.strings.split(texts)).merge_dims(1, 2)
        return Tokens(ids.values, tf.cast(ids.row_lengths(), tf.int32))
