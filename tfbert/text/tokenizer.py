"""The original BERT tokenizer, in TensorFlow ops so that it can stand in a graph.

tensorflow-text's own BERT tokenizers normalise differently (NFKC, case folding, control
characters as spaces) and so give other ids. Only its WordPiece step is used.
"""

import tensorflow as tf
import tensorflow_text as tf_text

from tfbert.text.vocabulary import Vocabulary

_MAX_WORD_CHARACTERS = 200
_DELETED = r"[^\P{Cc}\t\n\r]|[\p{Cf}\x{FFFD}]"
_SPACES = r"[^\PZ ]|[\t\n\r]"
_CJK = (
    r"\x{3400}-\x{4DBF}\x{4E00}-\x{9FFF}\x{F900}-\x{FAFF}"
    r"\x{20000}-\x{2A6DF}\x{2A700}-\x{2CEAF}\x{2F800}-\x{2FA1F}"
)
_WORDS_BY_THEMSELVES = rf"[\pP[:punct:]{_CJK}]"
# Deleted from every text first, so it is free to stand for a word that cannot be spelled.
_UNSPELLABLE = "\ufffd"


class Tokenizer:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._do_lower_case = vocabulary.do_lower_case
        # The trie refuses empty and repeated tokens. The last of a repeat wins, as in the original.
        pieces = [
            token
            if token and vocabulary.ids[token] == index and _UNSPELLABLE not in token
            else f"\x01{index}"
            for index, token in enumerate(vocabulary.tokens)
        ]
        self._wordpiece = tf_text.FastWordpieceTokenizer(
            pieces,
            max_bytes_per_word=4 * _MAX_WORD_CHARACTERS + 1,
            token_out_type=tf.int32,
            no_pretokenization=True,
        )

    def __call__(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """Each text's token ids, without [CLS] or [SEP]."""
        replace = tf.strings.regex_replace
        texts = replace(replace(texts, _DELETED, ""), _SPACES, " ")
        if self._do_lower_case:
            # ASCII first: the Unicode pass follows the locale, and Turkish has a dotless i.
            texts = tf.strings.lower(tf.strings.lower(texts), encoding="utf-8")
            texts = replace(tf_text.normalize_utf8(texts, "NFD"), r"\p{Mn}", "")
        texts = replace(texts, _WORDS_BY_THEMSELVES, r" \0 ")
        texts = replace(texts, f"[^ ]{{{_MAX_WORD_CHARACTERS + 1},}}", _UNSPELLABLE)
        return self._wordpiece.tokenize(tf.strings.split(texts)).merge_dims(1, 2)
