"""The official way from documents to the texts of records. A text is a span of the corpus."""

import random
from bisect import bisect_left
from collections.abc import Iterator

import numpy as np

from tfbert.records.corpus import Corpus
from tfbert.text.features import Features, Layout, head_lengths, kept_lengths, lay_out
from tfbert.text.tokenizer import Tokens
from tfbert.text.vocabulary import Vocabulary

# Where one record's A and B start and end, in tokens, and whether B is random. For MLM alone, B is
# empty.
Spans = tuple[int, int, int, int, int]


class Pairing:
    """`others` are distinct documents to draw a random B from, or None for MLM alone."""

    def __init__(
        self, corpus: Corpus, others: np.ndarray | None, length: int, short_prob: float, seed: int
    ) -> None:
        self._corpus, self._short_prob, self._draw = corpus, short_prob, random.Random(seed).random
        self._room = length - (2 if others is None else 3)
        # A memoryview gives up one number several times faster than its array does.
        self._starts, self._documents = corpus.sentence_starts.data, corpus.document_starts.data
        self._keys, self._others = corpus.keys.data, () if others is None else others.data

    def spans(self, document: int) -> Iterator[Spans]:
        """One pass over a document."""
        draw, starts, target = self._draw, self._starts, self._room
        if draw() < self._short_prob:
            target = 2 + int(draw() * (target - 1))

        first, last = self._documents[document], self._documents[document + 1]
        while first < last:
            end = bisect_left(starts, starts[first] + target, first + 1, last)
            if not self._others:
                yield starts[first], starts[end], 0, 0, 0
                first = end
                continue
            middle = first + 1 + int(draw() * (end - first - 1))
            if middle < end and draw() < 0.5:
                yield starts[first], starts[middle], starts[middle], starts[end], 0
                first = end
            else:
                b, b_end = self._random_run(document, target - (starts[middle] - starts[first]))
                is_next = middle < last and self._same(middle, b)
                yield starts[first], starts[middle], starts[b], starts[b_end], not is_next
                first = middle  # the sentences that A left go back

    def _random_run(self, document: int, target: int) -> tuple[int, int]:
        """Where some sentences start and end, in a document that is no copy of this one."""
        keys, others, draw = self._keys, self._others, self._draw
        while keys[other := others[int(draw() * len(others))]] == keys[document]:
            pass
        first, last = self._documents[other], self._documents[other + 1]
        first += int(draw() * (last - first))
        return first, bisect_left(self._starts, self._starts[first] + target, first + 1, last)

    def _same(self, one: int, other: int) -> bool:
        """Whether two sentences have the same tokens. Another document may quote the next one."""
        starts = self._starts
        size = starts[one + 1] - starts[one]
        if size != starts[other + 1] - starts[other]:
            return False
        tokens = self._corpus.read(np.array([starts[one], starts[other]]), np.array([size, size]))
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
    keep = np.stack(kept_lengths(lengths[:, 0], lengths[:, 1], layout), axis=1)
    if layout.truncation == "random":
        # Each token that has to go is taken from the front or the back, on a coin's toss.
        starts, heads = starts + rng.binomial(lengths - keep, 0.5), keep
    else:
        heads = head_lengths(keep, layout)
    tails = keep - heads
    # Only the tokens that stay are read.
    runs, sizes = np.stack([starts, ends - tails], -1), np.stack([heads, tails], -1)
    texts = [Tokens(corpus.read(runs[:, n], sizes[:, n]), np.int32(keep[:, n])) for n in (0, 1)]
    return lay_out(texts, vocabulary, layout)[0], (keep < lengths).any(axis=1)
