"""Which sentences make up each pretraining record: its text A, and for NSP its text B.

A document in Google's format follows Google's rule, where sentences gather until they overflow the
record and the rest is truncated. A document that tfbert has split into sentences loses no token:
the sentence that does not fit starts the next record.
"""

import random
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tfbert.data.pretraining.corpus import Corpus, count_room, cut_long_sentences
from tfbert.runtime.layout import Layout

# Where one record's A and B start and end, in tokens, and whether B is random. For MLM alone, B is
# empty.
Spans = tuple[int, int, int, int, int]


def prepare_corpus(corpus: Corpus, layout: Layout, next_sentence: bool) -> Corpus:
    """Returns the corpus with no sentence too long for the rule that its document follows."""
    asks_for_truncation = layout.truncation != "random"
    if asks_for_truncation:
        return replace(corpus, is_split=np.zeros_like(corpus.is_split))
    room = count_room(layout.max_seq_length, next_sentence)
    # For NSP, any two sentences must fit in a record.
    return cut_long_sentences(corpus, longest=room // 2 if next_sentence else room)


class Pairing:
    """Draws the records of documents. Variables such as `first` and `end` count sentences.

    `others` are distinct documents to draw a random B from, or None for MLM alone. `room` is the
    number of tokens of text that a record holds.
    """

    def __init__(
        self, corpus: Corpus, others: np.ndarray | None, room: int, short_seq_prob: float, seed: int
    ) -> None:
        self._corpus = corpus
        self._room = room
        self._short_seq_prob = short_seq_prob
        self._draw = random.Random(seed).random
        self._true_pairs_owed = 0
        # A memoryview gives up one number several times faster than its array does.
        self._starts = corpus.sentence_starts.data
        self._documents = corpus.document_starts.data
        self._keys = corpus.keys.data
        self._is_split = corpus.is_split.data
        self._others = () if others is None else others.data

    def spans(self, document: int) -> Iterator[Spans]:
        """Returns the records of one pass over a document."""
        target = self._room
        if self._draw() < self._short_seq_prob:
            target = 2 + int(self._draw() * (target - 1))
        if not self._others:
            return self._single_texts(document, target)
        if self._is_split[document]:
            return self._fitting_pairs(document, target)
        return self._overflowing_pairs(document, target)

    def _single_texts(self, document: int, target: int) -> Iterator[Spans]:
        """Yields records for MLM alone."""
        find_end = self._fitting_end if self._is_split[document] else self._overflowing_end
        first = self._documents[document]
        last = self._documents[document + 1]
        while first < last:
            end = find_end(first, last, target)
            yield self._starts[first], self._starts[end], 0, 0, 0
            first = end

    def _overflowing_pairs(self, document: int, target: int) -> Iterator[Spans]:
        """Yields pairs by Google's rule."""
        draw = self._draw
        starts = self._starts
        first = self._documents[document]
        last = self._documents[document + 1]
        while first < last:
            end = self._overflowing_end(first, last, target)
            middle = first + 1 + int(draw() * (end - first - 1))
            if middle < end and draw() < 0.5:
                yield starts[first], starts[middle], starts[middle], starts[end], 0
                first = end
                continue
            b_first, b_last = self._draw_random_sentence(document)
            b_end = self._overflowing_end(b_first, b_last, target - starts[middle] + starts[first])
            is_next = middle < last and self._are_same(middle, b_first)
            yield starts[first], starts[middle], starts[b_first], starts[b_end], not is_next
            first = middle  # the sentences that A left go back

    def _fitting_pairs(self, document: int, target: int) -> Iterator[Spans]:
        """Yields pairs that need no truncation, and of which half are true ones."""
        starts = self._starts
        first = self._documents[document]
        last = self._documents[document + 1]
        while first < last:
            # Two sentences always fit in the record, though perhaps not in a short target.
            end = max(self._fitting_end(first, last, target), min(first + 2, last))
            middle = first + 1 + int(self._draw() * (end - first - 1))
            if self._choose_true_pair(has_next=middle < end):
                yield starts[first], starts[middle], starts[middle], starts[end], 0
                first = end
                continue
            # A random B ends with a whole sentence, as a true one does, or NSP would learn that.
            b_first, b_last = self._draw_random_sentence(document)
            b_least = starts[b_first + 1] - starts[b_first]
            middle = self._fitting_end(first, middle, self._room - b_least)
            a_length = starts[middle] - starts[first]
            b_end = self._fitting_end(b_first, b_last, target - a_length)
            # Only a sentence from a document in Google's format can be too long still.
            b_stop = min(starts[b_end], starts[b_first] + self._room - a_length)
            is_next = middle < last and self._are_same(middle, b_first)
            yield starts[first], starts[middle], starts[b_first], b_stop, not is_next
            first = middle  # the sentences that A left go back

    def _choose_true_pair(self, has_next: bool) -> bool:
        """Tosses a coin, but makes up for each last sentence, which can only get a random B."""
        if not has_next:
            self._true_pairs_owed += 1
            return False
        if self._true_pairs_owed:
            self._true_pairs_owed -= 1
            return True
        return self._draw() < 0.5

    def _overflowing_end(self, first: int, last: int, target: int) -> int:
        """Returns the end of the fewest sentences that reach the target, in tokens."""
        return bisect_left(self._starts, self._starts[first] + target, first + 1, last)

    def _fitting_end(self, first: int, last: int, target: int) -> int:
        """Returns the end of the most sentences that fit in the target, and of one at least."""
        return bisect_right(self._starts, self._starts[first] + target, first + 2, last + 1) - 1

    def _draw_random_sentence(self, document: int) -> tuple[int, int]:
        """Returns a sentence of a document that differs from this one, and that document's end."""
        other = document
        while self._keys[other] == self._keys[document]:
            other = self._others[int(self._draw() * len(self._others))]
        first = self._documents[other]
        last = self._documents[other + 1]
        return first + int(self._draw() * (last - first)), last

    def _are_same(self, one: int, other: int) -> bool:
        """Tells whether two sentences have the same tokens. Another document may quote the next."""
        starts = self._starts
        size = starts[one + 1] - starts[one]
        if size != starts[other + 1] - starts[other]:
            return False
        tokens = self._corpus.read(np.array([starts[one], starts[other]]), np.array([size, size]))
        return tokens[:size].tobytes() == tokens[size:].tobytes()
