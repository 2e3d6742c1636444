"""A SavedModel's clean-up and tokenizer, against those in Python."""

import unicodedata

import tensorflow as tf

from tests import toys
from tests.pretrained.families.models import copied
from tfbert.exports.savedmodel.cleaning import clean_in_graph
from tfbert.exports.savedmodel.tokenizer import GraphWordPiece
from tfbert.models.load import open_model
from tfbert.runtime.cleaning import clean_column
from tfbert.runtime.tokenizer import Tokens, WordPiece, build_tokenizer


def list_characters():
    """Returns Unicode's first two planes, without the caseless letters, which are all alike."""
    characters = map(chr, range(0x20000))
    skipped = ("Lo", "Co", "Cs")
    return [each for each in characters if unicodedata.category(each) not in skipped]


def test_the_graph_cleans_every_character_as_python_does():
    texts = [f"a{each}b &amp;{each}<a b={each}>c<i{each}>&{each};" for each in list_characters()]
    in_graph = clean_in_graph(tf.constant(texts), "html").numpy()
    assert [text.decode() for text in in_graph] == clean_column(texts, "html")


def test_the_graph_tokenizes_every_character_as_python_does():
    """Also those that only one of the two libraries' versions of Unicode knows."""
    texts = [f"tea{each}jam" for each in list_characters()]
    ids, lengths = GraphWordPiece(toys.VOCABULARY)(tf.constant(texts))
    expected = WordPiece(toys.VOCABULARY)(texts)
    assert Tokens(ids.numpy(), lengths.numpy()).to_list() == expected.to_list()


def test_a_nul_hides_nothing_from_a_tokenizer_with_added_tokens():
    vocabulary = open_model(copied("bert-added")).vocabulary
    assert vocabulary.rules.added
    texts = [f"the\0 tea {token}\0 was great" for token in vocabulary.rules.added]
    ids, lengths = GraphWordPiece(vocabulary)(tf.constant(texts))
    expected = build_tokenizer(vocabulary)(texts)
    assert Tokens(ids.numpy(), lengths.numpy()).to_list() == expected.to_list()
