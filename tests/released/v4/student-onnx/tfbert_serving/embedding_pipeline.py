"""From chunks of texts to the encoder's embeddings."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from .decoder import Decoder
from .engine import EmbeddingSpec, Engine
from .layout import Features
from .task import Task
from .text_reader import InputWarnings, TextReader
from .texts import Texts
from .tokenizer import Tokenizer

_UNPOOLED_ROWS_AT_ONCE = 256  # whose padded vectors for every token are in memory together


class TokenVectors(NamedTuple):
    """One text's tokens, and a vector for each."""

    tokens: list[str]
    vectors: np.ndarray  # [tokens, hidden]


class EmbeddingPipeline:
    """Tokenizes texts and embeds them. It needs no task."""

    def __init__(
        self, engine: Engine, tokenizer: Tokenizer, warnings: InputWarnings | None = None
    ) -> None:
        self._engine = engine
        self._tokens = tokenizer.vocabulary.tokens
        self._reader = TextReader(
            Task("embedding"), Decoder(), tokenizer, engine.layout, warnings=warnings
        )

    def embed(self, chunks: Iterable[Texts], spec: EmbeddingSpec) -> Iterator[np.ndarray]:
        """Yields the pooled vectors of each chunk, as [rows, hidden]."""
        for features in self._featurize(chunks):
            yield self._engine.embed(features, spec)

    def embed_tokens(
        self, chunks: Iterable[Texts], layers: tuple[int, ...] | None
    ) -> Iterator[TokenVectors]:
        """Yields the tokens of each row with their vectors, without the padding."""
        spec = EmbeddingSpec("none", layers)
        for features in self._featurize(chunks):
            for start in range(0, len(features.input_ids), _UNPOOLED_ROWS_AT_ONCE):
                rows = slice(start, start + _UNPOOLED_ROWS_AT_ONCE)
                batch = features.select(rows)
                padded_vectors = self._engine.embed(batch, spec)
                for row, length in enumerate(batch.input_mask.sum(axis=1)):
                    tokens = [self._tokens[token_id] for token_id in batch.input_ids[row, :length]]
                    yield TokenVectors(tokens, padded_vectors[row, :length].copy())

    def _featurize(self, chunks: Iterable[Texts]) -> Iterator[Features]:
        for _, chunk in self._reader.read_ahead(enumerate(chunks)):
            yield chunk.encoded.features
