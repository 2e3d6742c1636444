"""What an engine offers. An engine runs the encoder and its heads, with dropout off.

There are two: `OnnxEngine` in this package, and `KerasEngine` in `tfbert.models`.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from .choices import EmbeddingPooling
from .layout import Features, Layout
from .model_config import ModelConfig
from .tokenizer import Tokens


class EmbeddingSpec(NamedTuple):
    """Which of the encoder's own vectors to return."""

    pooling: EmbeddingPooling
    layers: tuple[int, ...] | None = None  # None is the last layer
    for_token_heads: bool = False  # after any transform that precedes a head on every token


@dataclass(frozen=True)
class HiddenVectors:
    """Two vectors for each row, from the pass that gave its logits. Both are [rows, hidden]."""

    below_last: np.ndarray  # the mean of the tokens that the last layer reads
    head_input: np.ndarray  # what the task's head reads

    def __len__(self) -> int:
        return len(self.head_input)

    def __getitem__(self, rows: slice | np.ndarray) -> "HiddenVectors":
        return HiddenVectors(self.below_last[rows], self.head_input[rows])

    @staticmethod
    def split(columns: np.ndarray) -> "HiddenVectors":
        """Separates a graph's output of [rows, 2 * hidden]."""
        return HiddenVectors(*np.split(columns, 2, axis=1))

    @staticmethod
    def concatenate(parts: Sequence["HiddenVectors"]) -> "HiddenVectors":
        return HiddenVectors(
            below_last=np.concatenate([part.below_last for part in parts]),
            head_input=np.concatenate([part.head_input for part in parts]),
        )


class HeadOutputs(NamedTuple):
    """What the encoder and one task's head make of some records."""

    outputs: np.ndarray
    vectors: HiddenVectors | None  # if they were asked for


class Engine(Protocol):
    """Every method takes padded features, and returns a row for each of their records."""

    config: ModelConfig
    layout: Layout
    is_batch_invariant: bool  # whether a record's result is the same, to the bit, in any batch

    def logits(self, features: Features, task: str) -> np.ndarray:
        """Returns a head's outputs: [records, outputs] or [records, length, outputs]."""

    def run_heads(
        self, features: Features, tasks: Sequence[str], *, with_vectors: Collection[str] = ()
    ) -> dict[str, HeadOutputs]:
        """Runs heads that read a whole text, on one pass of the encoder for each task prefix.

        `with_vectors` names the tasks whose vectors are wanted too.
        """

    def embed(self, features: Features, spec: EmbeddingSpec) -> np.ndarray:
        """Returns the encoder's vectors: [records, hidden] or [records, length, hidden]."""


class ModelOutputs(NamedTuple):
    """What a task's whole model gives for some rows."""

    outputs: np.ndarray
    # The task's own ensemble's, before any hierarchy. Under an early exit, these and the vectors
    # are valid only for encoded rows.
    without_exit: np.ndarray
    # Of the encoder and of the n-gram model, where both have read every row.
    member_outputs: tuple[np.ndarray, ...] = ()
    vectors: HiddenVectors | None = None


@runtime_checkable
class WholeModel(Protocol):
    """An engine that also runs the n-gram models and any early exits, as an export's graph does."""

    def predict(
        self,
        texts: Sequence[Tokens],
        tasks: Sequence[str],
        *,
        encoded_rows: np.ndarray,
        with_vectors: Collection[str],
    ) -> dict[str, ModelOutputs]:
        """Runs the whole model on examples. Those of the mask are encoded, even if they exit."""
