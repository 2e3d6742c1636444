"""A SavedModel from raw strings to predictions, with all of the preprocessing in its graph.

The graph cannot call Python, so the modules here repeat the runtime's clean-up, tokenizer and
decoders in TensorFlow's ops. Tests hold both to the same results.
"""

from tfbert.exports.savedmodel.writer import write

__all__ = ["write"]
