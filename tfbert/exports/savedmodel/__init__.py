"""A SavedModel from raw strings to predictions, with all of the preprocessing in its graph.

The graph cannot call Python, so the modules here repeat the runtime's clean-up, tokenizer and
decoders in TensorFlow's ops. Tests hold both to the same results.
"""

from tfbert.exports.savedmodel.writer import write

__all__ = ["write"]

from tfbert.exports.savedmodel.cleaning import clean_in_graph as clean_up  # noqa: F401  # fmt: skip  # MOVED
from tfbert.exports.savedmodel.strings import find_graph_word_offsets as graph_word_offsets  # noqa: F401  # fmt: skip  # MOVED
from tfbert.exports.savedmodel.tokenizer import GraphWordPiece  # noqa: F401  # MOVED
