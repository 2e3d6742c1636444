"""The shape of a record, which is what a model reads for one example."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .choices import Truncation
from .vocabulary import Vocabulary

# A NumPy array or a tensor. A function with an `ops` argument takes NumPy, `keras.ops` or
# `OnnxOps` there, so that records, the Keras model and every export follow one rule.
Array = Any


@dataclass(frozen=True)
class Layout:
    """How long a record is, and which tokens of a longer text are kept."""

    max_seq_length: int
    truncation: Truncation
    # For head+tail, how many tokens come from a text's start. None is half of those that it keeps.
    head_length: int | None = None
    # The last two come from the tokenizer.
    separators: int = 1  # how many [SEP] tokens stand between the texts of a pair
    sep_id: int | None = None  # set only if segment ids do not mark the second text

    def for_vocabulary(self, vocabulary: Vocabulary) -> "Layout":
        """Returns the layout with this vocabulary's way of separating the texts of a pair."""
        special = vocabulary.special
        sep_id = None if special.second_segment else special.sep
        return replace(self, separators=special.separators, sep_id=sep_id)


class Features(NamedTuple):
    """BERT's three inputs, each of shape (examples, max_seq_length)."""

    input_ids: Array
    input_mask: Array
    segment_ids: Array

    def select(self, rows: Any) -> "Features":
        """Returns the examples that an index, a slice, a mask or an array of indices picks."""
        return Features(*(array[rows] for array in self))
