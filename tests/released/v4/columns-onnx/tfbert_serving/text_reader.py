"""Turns chunks of texts into a model's inputs, and warns about what the model cannot read."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple, TypeVar

import numpy as np

from .decoder import Decoder, Encoded, tokenize_examples
from .layout import Layout
from .ngram_model import NgramModel
from .task import Task
from .texts import Texts
from .threads import prefetch
from .tokenizer import Tokenizer
from .unknown_tokens import UnknownTokens

Key = TypeVar("Key")  # whatever a caller knows a chunk by, such as its row numbers


class ReadChunk(NamedTuple):
    """Some rows, ready for the encoder."""

    texts: Texts
    encoded: Encoded
    ngram_logits: dict[str, np.ndarray]  # by task, for each of the reader's n-gram models


class InputWarnings:
    """Passes on only the first warning of each sort, or a server's log would fill with them."""

    def __init__(self, warn: Callable[[str], None], *, of_unknown_tokens: bool = True) -> None:
        self._warn = warn
        self.awaits_unknown_tokens = of_unknown_tokens
        self._awaits_truncation = True

    def report_unknown_tokens(self, message: str) -> None:
        if self.awaits_unknown_tokens:
            self.awaits_unknown_tokens = False
            self._warn(message)

    def report_truncation(self, message: str) -> None:
        if self._awaits_truncation:
            self._awaits_truncation = False
            self._warn(message)


class TextReader:
    """Does all of a prediction's work that comes before the encoder."""

    def __init__(
        self,
        task: Task,
        decoder: Decoder,
        tokenizer: Tokenizer,
        layout: Layout,
        *,
        ngram_models: Mapping[str, NgramModel] | None = None,
        has_ngrams: bool = False,
        only_tokenizes: bool = False,
        warnings: InputWarnings | None = None,
    ) -> None:
        """`has_ngrams` words a warning. A graph that holds the whole model needs only tokens."""
        self._has_ngrams = has_ngrams
        self._only_tokenizes = only_tokenizes
        self._task = task
        self._decoder = decoder
        self._tokenizer = tokenizer
        self._layout = layout
        self._ngram_models = ngram_models or {}
        self._warnings = warnings

    def read(self, texts: Texts) -> ReadChunk:
        """Tokenizes and truncates some rows, and runs any n-gram models on them."""
        if self._only_tokenizes:
            return ReadChunk(texts, tokenize_examples(self._tokenizer, texts, self._layout), {})
        encoded = self._decoder.encode(self._task, self._tokenizer, texts, self._layout)
        ngram_logits = {task: model(encoded.tokens) for task, model in self._ngram_models.items()}
        return ReadChunk(texts, encoded, ngram_logits)

    def read_ahead(self, chunks: Iterable[tuple[Key, Texts]]) -> Iterator[tuple[Key, ReadChunk]]:
        """Yields each chunk while another thread reads the next. Any warnings follow the last."""
        unknown_tokens = UnknownTokens(self._tokenizer.vocabulary)

        def read_and_count(keyed_texts: tuple[Key, Texts]) -> tuple[Key, ReadChunk]:
            key, texts = keyed_texts
            chunk = self.read(texts)
            if self._warnings and self._warnings.awaits_unknown_tokens:
                unknown_tokens.add(chunk.encoded.texts, chunk.encoded.tokens)
            return key, chunk

        truncated = 0
        total = 0
        for key, chunk in prefetch(read_and_count, chunks):
            chunk_truncated, chunk_total = chunk.encoded.truncation_count
            truncated += chunk_truncated
            total += chunk_total
            yield key, chunk

        if not self._warnings:
            return
        for message in unknown_tokens.warnings():
            self._warnings.report_unknown_tokens(message)
        if truncated:
            vocabulary = self._tokenizer.vocabulary
            noun, length = self._decoder.get_truncation_limit(self._task, vocabulary, self._layout)
            message = describe_truncation(truncated, total, noun, length, self._has_ngrams)
            self._warnings.report_truncation(message)


def describe_truncation(
    truncated: int, total: int, noun: str, length: int, has_ngrams: bool
) -> str:
    """Returns the warning that some texts or questions were cut to `length` tokens."""
    setting = "max_query_length" if noun == "questions" else "max_seq_length"
    opening = f"Cut {truncated:,} of {total:,} {noun} to the {length} tokens"
    if has_ngrams:
        return (
            f"{opening} that the encoder reads. The n-gram model reads all. "
            f"With a higher {setting}, the encoder would read more."
        )
    return f"{opening} that the model reads. With a higher {setting}, it would read more."
