"""From texts, prepared as a run's records were, to a model's outputs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tfbert.settings.choices import EmbeddingPooling
from tfbert.tables.arrays import objects
from tfbert.tasks import Task, Texts
from tfbert.text.coverage import UnknownTokens, cut_warnings
from tfbert.text.features import Features, Layout, lay_out
from tfbert.text.tokenizer import OffsetTokenizer
from tfbert.text.windows import (
    Windows,
    all_features,
    all_tokens,
    by_example,
    question_room,
    windows_of,
)
from tfbert.threads import prefetch

T = TypeVar("T")
_EXAMPLES_AT_ONCE = 256  # whose outputs for every token are in memory


class Embedding(NamedTuple):
    """Which of the encoder's own vectors are wanted."""

    pooling: EmbeddingPooling
    layers: tuple[int, ...] | None = None  # None is the last
    for_token_heads: bool = False


# A model with dropout off. It gives each record's outputs for the named task, or its vectors.
Forward = Callable[[Features, str | Embedding], np.ndarray]
# From a task, a text, its windows and their outputs to one output.
Merge = Callable[[Task, str, Windows, np.ndarray], Any]


class Pipeline:
    """A task that reads every token has a `merge`. `warn` hears once of each of `topics`."""

    def __init__(
        self,
        forward: Forward,
        tokenizer: OffsetTokenizer,
        layout: Layout,
        task: Task | None,
        merge: Merge | None = None,
        warn: Callable[[str], None] | None = None,
        topics: Iterable[str] = ("unknown", "cut"),
    ) -> None:
        self._forward, self._tokenizer, self._layout = forward, tokenizer, layout
        self._task, self._merge, self._warn = task, merge, warn
        self._untold = set(topics if warn else ())

    def __call__(
        self, chunks: Iterable[tuple[T, Texts]], embedding: Embedding | None = None
    ) -> Iterator[tuple[T, np.ndarray]]:
        """Replaces each chunk's texts by their outputs. The next are tokenized meanwhile."""
        task, unknown = self._task, UnknownTokens(self._tokenizer.vocabulary)
        wanted = task.name if task else embedding or Embedding("mean")
        count = unknown.add if "unknown" in self._untold else lambda texts, tokens: None

        room, cut = self._layout.max_seq_length, np.zeros(2, int)  # how many, and of how many
        if task and self._merge:
            room = question_room(task, self._tokenizer.vocabulary, room)

        def prepared(chunk: tuple[T, Texts]) -> tuple[T, Callable[[], np.ndarray]]:
            rows, texts = chunk
            if task and self._merge:
                examples = windows_of(task, self._tokenizer, texts, self._layout.max_seq_length)
                count(texts[-1:], [all_tokens(examples)])
                for questions in texts[:-1]:
                    cut[:] += (self._tokenizer(questions).lengths > room).sum(), len(questions)
                return rows, partial(merged, self._forward, self._merge, task, texts, examples)
            count(texts, tokens := list(map(self._tokenizer, texts)))
            features, is_cut = lay_out(tokens, self._tokenizer.vocabulary, self._layout)
            cut[:] += is_cut.sum(), len(is_cut)
            if isinstance(wanted, Embedding) and wanted.pooling == "none":
                return rows, lambda: objects(self._by_token(features, wanted))
            return rows, partial(self._forward, features, wanted)

        for rows, outputs in prefetch(prepared, chunks):
            yield rows, outputs()
        found = {
            "unknown": unknown.warnings(),
            "cut": cut_warnings(cut[0], cut[1], room, bool(self._merge)),
        }
        for topic, messages in found.items():
            if self._warn and messages and topic in self._untold:
                self._untold.discard(topic)  # or a server's log would fill with it
                self._warn(*messages)

    def _by_token(
        self, features: Features, wanted: Embedding
    ) -> Iterator[tuple[np.ndarray, list[str]]]:
        """Each example's vectors and tokens. Most vectors are padding, so a few at a time."""
        tokens = self._tokenizer.vocabulary.tokens
        for start in range(0, len(features.input_ids), _EXAMPLES_AT_ONCE):
            some = Features(*(each[start : start + _EXAMPLES_AT_ONCE] for each in features))
            vectors, sizes = self._forward(some, wanted), some.input_mask.sum(axis=1)
            for ids, own, size in zip(some.input_ids, vectors, sizes, strict=True):
                yield own[:size].copy(), [tokens[n] for n in ids[:size]]


def merged(
    forward: Forward, merge: Merge, task: Task, texts: Texts, examples: Sequence[Windows]
) -> np.ndarray:
    """An output for each example of a task that reads every token."""
    found: list[Any] = []
    for start in range(0, len(examples), _EXAMPLES_AT_ONCE):
        some = examples[start : start + _EXAMPLES_AT_ONCE]
        outputs = by_example(some, forward(all_features(some), task.name))
        found += map(partial(merge, task), texts[-1][start:], some, outputs)
    return objects(found)
