"""The official way from documents to the texts of records. A text is a span of the corpus."""

import random
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tfbert.records.corpus import Corpus
from tfbert.text.features import Features, Layout
from tfbert.text.vocabulary import Vocabulary


class Spans(NamedTuple):
    """One record's texts, in tokens from the corpus's start. For MLM alone, B is empty."""

    a_start: int
    a_end: int
    b_start: int = 0
    b_end: int = 0
    is_random: int = 0


@dataclass(frozen=True)
class Pairing:
    corpus: Corpus
    others: np.ndarray | None  # distinct documents to draw a random B from; None for MLM alone
    max_seq_length: int
    short_seq_prob: float
    rng: random.Random

    def spans(self, document: int) -> Iterator[Spans]:
        """One pass over a document."""
        rng, bounds = self.rng, self._bounds(document).tolist()
        target = self.max_seq_length - (2 if self.others is None else 3)
        if rng.random() < self.short_seq_prob:
            target = rng.randint(2, target)

        first, last = 0, len(bounds) - 1
        while first < last:
            end = bisect_left(bounds, bounds[first] + target, first + 1, last)
            if self.others is None:
                yield Spans(bounds[first], bounds[end])
                first = end
                continue
            middle = first + 1 + int(rng.random() * (end - first - 1))
            a = bounds[first], bounds[middle]
            if middle < end and rng.random() < 0.5:
                yield Spans(*a, bounds[middle], bounds[end])
                first = end
            else:
                run = self._random_run(self.others, document, target - (a[1] - a[0]))
                is_next = middle < last and self._same(bounds[middle : middle + 2], run[:2])
                yield Spans(*a, run[0], run[-1], not is_next)
                first = middle  # the sentences that A left go back

    def _bounds(self, document: int) -> np.ndarray:
        first, end = self.corpus.document_starts[document : document + 2].tolist()
        return self.corpus.sentence_starts[first : end + 1]

    def _random_run(self, others: np.ndarray, document: int, target: int) -> list[int]:
        """The bounds of some sentences from a document that is no copy of this one."""
        keys, draw = self.corpus.keys, self.rng.random
        while keys[other := others.item(int(draw() * len(others)))] == keys[document]:
            pass
        bounds = self._bounds(other)
        first = int(draw() * (len(bounds) - 1))
        run = bounds[first : first + self.max_seq_length].tolist()
        return run[: bisect_left(run, run[0] + target, 1) + 1]

    def _same(self, one: list[int], other: list[int]) -> bool:
        """Whether two sentences have the same tokens. Another document may quote the next one."""
        size = one[1] - one[0]
        if size != other[1] - other[0]:
            return False
        tokens = self.corpus.read(np.array([one[0], other[0]]), np.array([size, size]))
        return tokens[:size].tobytes() == tokens[size:].tobytes()


def lay_out_spans(
    corpus: Corpus,
    spans: np.ndarray,
    vocabulary: Vocabulary,
    layout: Layout,
    rng: np.random.Generator,
) -> tuple[Features, np.ndarray]:
    """Features for rows of `Spans`, with whether each was truncated."""
    starts, ends = spans[:, [0, 2]], spans[:, [1, 3]]
    lengths = ends - starts
    is_pair = lengths[:, 1] > 0
    room = layout.max_seq_length - 2 - is_pair
    keep_a = np.minimum(lengths[:, 0], np.maximum(room - lengths[:, 1], (room + 1) // 2))
    keep = np.stack([keep_a, np.minimum(lengths[:, 1], room - keep_a)], axis=1)

    if layout.truncation == "random":
        # Each token that has to go is taken from the front or the back, on a coin's toss.
        starts, heads = starts + rng.binomial(lengths - keep, 0.5), keep
    elif layout.truncation == "head+tail":
        heads = keep // 2 if layout.head_length is None else np.minimum(keep, layout.head_length)
    else:
        heads = keep * (layout.truncation == "head")
    tails = keep - heads
    tokens = corpus.read(np.stack([starts, ends - tails], -1), np.stack([heads, tails], -1))

    place = np.arange(layout.max_seq_length)
    first_sep = 1 + keep[:, :1]
    last_sep = first_sep + keep[:, 1:] + is_pair[:, None]
    mask, is_sep = place <= last_sep, (place == first_sep) | (place == last_sep)
    ids = np.where(is_sep, np.int32(vocabulary.ids["[SEP]"]), np.int32(0))
    ids[:, 0] = vocabulary.ids["[CLS]"]
    ids[mask & ~is_sep & (place > 0)] = tokens
    segments = mask & (place > first_sep)
    features = Features(ids, mask.astype(np.int32), segments.astype(np.int32))
    return features, (keep < lengths).any(axis=1)
