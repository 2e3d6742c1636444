"""How a task type gets from texts to records, and from a head's outputs to predictions.

The classes in `kinds/` extend the decoders with all that only training and scoring need.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .decisions import clip_to_label_range
from .features import build_features, check_room
from .layout import Features, Layout
from .task import Task
from .texts import Texts
from .tokenizer import Tokenizer, Tokens
from .truncation import compute_full_lengths
from .vocabulary import Vocabulary
from .windows import Windows

Column = Sequence[Any] | np.ndarray  # an array holds float64
Columns = dict[str, Column]  # a table, by its headings

# An engine's `logits`: from features and a task's name to the outputs of each record.
Forward = Callable[[Features, str], np.ndarray]

_NO_RECORDS = Features._make(np.zeros((3, 0, 0), np.int32))


class TruncationCount(NamedTuple):
    """How many texts lost tokens, and of how many."""

    truncated: int
    total: int


class TruncationLimit(NamedTuple):
    """What a decoder may truncate, and to how many tokens."""

    noun: str  # in the plural, for messages
    length: int


class Encoded(NamedTuple):
    """Some examples, as a model reads them."""

    features: Features  # a row for each record
    full_lengths: np.ndarray  # that the records would have without truncation
    texts: Texts = ()  # all columns or, where there are windows, the one that they cover
    tokens: Sequence[Tokens] = ()  # of those columns, before any truncation
    truncation_count: TruncationCount = TruncationCount(0, 0)
    windows: Sequence[Windows] = ()  # of each example, where it has several records


class Decoder:
    """Decodes regression, and is the base of all other decoders.

    An example is one record, and its prediction is the head's one output.
    """

    def encode(self, task: Task, tokenizer: Tokenizer, texts: Texts, layout: Layout) -> Encoded:
        """Tokenizes the examples, and lays them out as records."""
        tokenized = tokenize_examples(tokenizer, texts, layout)
        features, _ = build_features(tokenized.tokens, tokenizer.vocabulary, layout)
        return tokenized._replace(features=features)

    def get_truncation_limit(
        self, task: Task, vocabulary: Vocabulary, layout: Layout
    ) -> TruncationLimit:
        """Returns what `encode` may truncate, and to how many tokens."""
        return TruncationLimit("texts", layout.max_seq_length)

    def compute_outputs(self, task: Task, forward: Forward, encoded: Encoded) -> np.ndarray:
        """Runs the encoder and the head, and returns one output for each example."""
        return forward(encoded.features, task.name)

    def decide(self, task: Task, outputs: np.ndarray) -> np.ndarray:
        """Returns the predictions in the form that the metrics compare with labels."""
        if task.label_range:
            # In float64, since the nearest float32 to an end of the range may lie outside it.
            return clip_to_label_range(task, outputs[:, 0].astype(np.float64))
        return outputs[:, 0]

    def decode_columns(self, task: Task, outputs: np.ndarray) -> Columns:
        """Returns the columns that users get: `prediction`, and any that belong to it."""
        return {"prediction": self.decide(task, outputs).tolist()}

    def measure_support(
        self, task: Task, outputs: np.ndarray, original: np.ndarray, mean_label: float
    ) -> np.ndarray:
        """Returns how strongly each row of outputs backs the prediction of its `original` outputs.

        Word attribution compares this with and without a word. A number is backed by outputs that
        lie further to its side of the mean label.
        """
        return outputs[:, 0] * np.sign(original[:, 0] - mean_label)


def tokenize_examples(tokenizer: Tokenizer, texts: Texts, layout: Layout) -> Encoded:
    """Tokenizes examples of one record each, and leaves it to the caller to lay those out."""
    check_room(len(texts), layout)
    tokens = [tokenizer(column) for column in texts]
    full_lengths = compute_full_lengths(tokens, layout)
    return Encoded(
        _NO_RECORDS,
        full_lengths=full_lengths,
        texts=texts,
        tokens=tokens,
        truncation_count=count_truncated(full_lengths > layout.max_seq_length),
    )


def list_cells(column: Column) -> Sequence[Any]:
    """Returns a column's cells as Python's own values."""
    return column.tolist() if isinstance(column, np.ndarray) else column


def count_truncated(is_truncated: np.ndarray) -> TruncationCount:
    """Counts the truncated texts in a mask that has an entry for each text."""
    return TruncationCount(truncated=int(is_truncated.sum()), total=len(is_truncated))
