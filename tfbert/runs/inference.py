"""A model's outputs, with dropout off."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from tfbert.console import warn
from tfbert.errors import TfbertError
from tfbert.kinds import kind_of
from tfbert.model.multitask import MultitaskModel
from tfbert.model.randomness import Tensor
from tfbert.runs.folder import Run
from tfbert.runs.memory import if_out_of_memory
from tfbert.settings.choices import EmbeddingPooling
from tfbert.tables.arrays import objects
from tfbert.tasks import Task, Texts
from tfbert.text.coverage import UnknownTokens
from tfbert.text.features import Features, lay_out
from tfbert.text.graph.wordpiece import fast_tokenizer
from tfbert.text.packing import Packed, pack, pad_examples
from tfbert.text.rearrange import prefixed
from tfbert.text.subwords import plain_tokenizer
from tfbert.text.tokenizer import Tokenizer
from tfbert.text.windows import Windows, all_features, all_tokens, by_example, windows_of
from tfbert.threads import prefetch

if keras.backend.backend() != "tensorflow":
    raise TfbertError(
        f"Keras runs on {keras.backend.backend()} here, and tfbert's jobs need TensorFlow. "
        "Set KERAS_BACKEND=tensorflow before Keras is imported."
    )

T = TypeVar("T")
_USUAL_LENGTH = 128
_EXAMPLES_AT_ONCE = 1024  # whose outputs for every token are in memory


def packed_spec(length: int, examples: int) -> Packed:
    """The row count is left open, so a function is traced once, and only compiled for each."""
    tokens = tf.TensorSpec([None, length], tf.int32)
    places = tf.TensorSpec([examples], tf.int32)
    return Packed(tokens, tokens, tokens, tokens, places, places)


class Embedding(NamedTuple):
    """Which of the encoder's own vectors are wanted."""

    pooling: EmbeddingPooling
    layers: tuple[int, ...] | None = None  # None is the last
    for_token_heads: bool = False


class Predictor:
    """Keeps what it compiles, also when its model gets other weights."""

    def __init__(self, model: MultitaskModel, batch_size: int) -> None:
        self.model, self.batch_size = model, batch_size
        self._forward = tf.function(self._outputs, jit_compile=True, autograph=False)

    @if_out_of_memory("Predicting", "Lower --eval_batch_size.")
    def __call__(self, batches: Iterable[Features], wanted: str | Embedding) -> np.ndarray:
        """Each record's outputs for a task, or its vector. No batch may exceed `batch_size`."""
        task = wanted if isinstance(wanted, str) else None
        prefix_id, layout = self.model.config.prefix_id(task), self.model.layout
        spec = packed_spec(layout.max_seq_length, self.batch_size)
        function, outputs = self._forward.get_concrete_function(spec, wanted), []
        for batch in batches:
            for features in self._within_memory(prefixed(batch, prefix_id, layout)):
                packed = Packed(*map(tf.constant, pack(*pad_examples(features, self.batch_size))))
                outputs.append(function(packed, wanted).numpy()[: len(features.input_ids)])
        return np.concatenate(outputs)

    def _within_memory(self, features: Features) -> list[Features]:
        """Attention takes memory by the square of the length, so long texts go in several parts."""
        tokens = self.batch_size * _USUAL_LENGTH
        parts = min(-(-int(features.input_mask.sum()) // tokens), len(features.input_ids))
        return list(map(Features, *(np.array_split(each, max(parts, 1)) for each in features)))

    def batches(self, features: Features) -> Iterator[Features]:
        size, count = self.batch_size, len(features.input_ids)
        return (Features(*(each[n : n + size] for each in features)) for n in range(0, count, size))

    def merged(self, task: Task, texts: Texts, examples: Sequence[Windows]) -> np.ndarray:
        """An output for each example of a task that reads every token."""
        windowing, found = kind_of(task).windowing, list[Any]()
        assert windowing
        for start in range(0, len(examples), _EXAMPLES_AT_ONCE):
            some = examples[start : start + _EXAMPLES_AT_ONCE]
            outputs = by_example(some, self(self.batches(all_features(some)), task.name))
            found += map(partial(windowing.merge, task), texts[-1][start:], some, outputs)
        return objects(found)

    def _outputs(self, packed: Packed, wanted: str | Embedding) -> Tensor:
        if isinstance(wanted, str):
            return self.model(packed, examples={wanted: None})[wanted]
        layers = wanted.layers or [len(self.model.encoder.blocks) - 1]
        vectors = self.model.encoder.embed(packed, wanted.pooling, layers)
        return self.model.encoder.for_token_heads(vectors) if wanted.for_token_heads else vectors


class Pipeline:
    """From texts, prepared as the records were, to a task's outputs or else to embeddings."""

    def __init__(self, run: Run, model: MultitaskModel, task: Task | None, batch_size: int) -> None:
        self._run, self._task, self._predictor = run, task, Predictor(model, batch_size)
        self._has_warned = False

    def __call__(
        self, chunks: Iterable[tuple[T, Texts]], embedding: Embedding | None = None
    ) -> Iterator[tuple[T, np.ndarray]]:
        """Replaces each chunk's texts by their outputs."""
        task, unknown = self._task, UnknownTokens(self._run.vocabulary)
        if task and kind_of(task).windowing:
            yield from self._in_windows(task, chunks, unknown)
        else:
            yield from self._whole(
                task.name if task else embedding or Embedding("mean"), chunks, unknown
            )
        # Once, or a server's log would fill with it.
        for message in () if self._has_warned else unknown.warnings():
            warn(message)
            self._has_warned = True

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return fast_tokenizer(self._run.vocabulary, self._run.clean(self._task))

    def _whole(
        self, wanted: str | Embedding, chunks: Iterable[tuple[T, Texts]], unknown: UnknownTokens
    ) -> Iterator[tuple[T, np.ndarray]]:
        def featurized(chunk: tuple[T, Texts]) -> tuple[T, Features]:
            unknown.add(chunk[1], tokens := list(map(tokenizer, chunk[1])))
            return chunk[0], lay_out(tokens, tokenizer.vocabulary, self._run.layout)[0]

        tokenizer, predictor = self._tokenizer, self._predictor
        for rows, features in prefetch(featurized, chunks):
            if isinstance(wanted, Embedding) and wanted.pooling == "none":
                yield rows, objects(self._by_token(features, wanted))
            else:
                yield rows, predictor(predictor.batches(features), wanted)

    def _by_token(self, features: Features, wanted: Embedding) -> Iterator[pd.DataFrame]:
        """A batch at a time, since most of its vectors are padding."""
        tokens = self._run.vocabulary.tokens
        for batch in self._predictor.batches(features):
            vectors, sizes = self._predictor([batch], wanted), batch.input_mask.sum(axis=1)
            for ids, own, size in zip(batch.input_ids, vectors, sizes, strict=True):
                yield pd.DataFrame(own[:size], [tokens[n] for n in ids[:size]], copy=True)

    def _in_windows(
        self, task: Task, chunks: Iterable[tuple[T, Texts]], unknown: UnknownTokens
    ) -> Iterator[tuple[T, np.ndarray]]:
        def cut(chunk: tuple[T, Texts]) -> tuple[T, Texts, list[Windows]]:
            examples = windows_of(task, tokenizer, chunk[1], self._run.layout.max_seq_length)
            unknown.add(chunk[1][-1:], [all_tokens(examples)])
            return *chunk, examples

        tokenizer = plain_tokenizer(self._run.vocabulary)
        for rows, texts, examples in prefetch(cut, chunks):
            yield rows, self._predictor.merged(task, texts, examples)
