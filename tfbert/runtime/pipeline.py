"""From chunks of texts to the outputs of a task's whole model.

The whole model is the encoder with the task's head, in an ensemble with any n-gram model. Every
route to a prediction takes this way: the commands, `load_run`, and an export's predict.py.
An export's graph holds the whole model. Around any other engine, the pipeline forms the ensemble.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from .attribution import attribute_by_occlusion
from .cleaning import clean_texts
from .decoder import Columns, Decoder
from .engine import Engine, HiddenVectors, ModelOutputs, WholeModel
from .errors import TfbertError
from .features import build_features
from .layout import Features
from .out_of_distribution import MIN_ROWS_FOR_RATE
from .text_reader import InputWarnings, Key, ReadChunk, TextReader
from .texts import Texts, iter_text_chunks
from .tokenizer import Tokenizer
from .trained_task import TrainedTask
from .window_decoder import WindowDecoder

_ROWS_EXPLAINED_AT_ONCE = 32
_DELETIONS_A_ROUND = 32  # that word attribution tries for one text
_DRIFT_SAMPLE_STEP = 10  # under an early exit, one row in so many is checked for drift


class PredictedChunk(NamedTuple):
    """Some rows, and a model's outputs for them."""

    texts: Texts
    outputs: np.ndarray  # of the whole model
    # Of the encoder and of the n-gram model, where both have read every row.
    member_outputs: tuple[np.ndarray, ...] = ()
    # For each row that was checked: all of them or, under an early exit, a sample.
    is_out_of_distribution: np.ndarray | None = None


class Pipeline:
    """Predicts for one task. It changes no state but that of its warnings."""

    def __init__(
        self,
        engine: Engine,
        tokenizer: Tokenizer,
        trained: TrainedTask,
        decoder: Decoder,
        warnings: InputWarnings | None = None,
    ) -> None:
        self.trained = trained
        self._task = trained.task
        self._engine = engine
        self._decoder = decoder
        self._vocabulary = tokenizer.vocabulary
        self._whole_model = None
        if isinstance(engine, WholeModel) and not isinstance(decoder, WindowDecoder):
            self._whole_model = engine
        self._reader = TextReader(
            trained.task,
            decoder,
            tokenizer,
            engine.layout,
            ngram_model=trained.ngram_model,
            only_tokenizes=self._whole_model is not None,
            has_ngrams=trained.has_ngram_model,
            warnings=warnings,
        )

    def predict(
        self, chunks: Iterable[tuple[Key, Texts]], *, checks_every_row: bool = False
    ) -> Iterator[tuple[Key, PredictedChunk]]:
        """Yields each chunk's key with its outputs, while the next chunks are tokenized.

        With `checks_every_row`, every text gets the out-of-distribution check, even under an early
        exit.
        """
        rows_before = 0
        for key, chunk in self._reader.read_ahead(chunks):
            count = len(chunk.texts[0])
            is_checked = self._choose_checked_rows(rows_before, count, checks_every_row)
            yield key, self._predict_chunk(chunk, is_checked)
            rows_before += count

    def predict_without_exit(
        self, texts: Texts, *, with_vectors: bool
    ) -> tuple[np.ndarray, HiddenVectors | None]:
        """Returns the outputs with every row encoded, and the encoder's vectors if asked."""
        every_row = np.ones(len(texts[0]), bool)
        result = self._run_model(self._reader.read(texts), every_row, with_vectors=with_vectors)
        return result.without_exit, result.vectors

    def make_extra_columns(
        self, chunk: PredictedChunk, *, explain: bool, unfamiliar: bool
    ) -> Columns:
        """Returns the columns that --explain and --unfamiliar add, if the task can have them."""
        title = self._task.title
        if (explain or unfamiliar) and isinstance(self._decoder, WindowDecoder):
            raise make_no_extra_columns_error(title, explain=explain)
        if unfamiliar and not self.trained.ood_detector:
            raise TfbertError(
                f"The model has no summary of the train texts of the {title}, which "
                "--unfamiliar needs. It is from a hub or an earlier release, or had too few rows. "
                "Fine-tune it."
            )
        columns: Columns = {}
        if explain:
            columns["evidence"] = self.attribute_words(chunk.texts, chunk.outputs)
        if unfamiliar:
            mask = chunk.is_out_of_distribution
            columns["unfamiliar"] = [] if mask is None else mask.tolist()
        return columns

    def attribute_words(
        self, texts: Texts, outputs: np.ndarray, deletions: int = _DELETIONS_A_ROUND
    ) -> list[list[str]]:
        """Returns, for each row, the words that weighed most for its prediction in `outputs`."""
        words = []
        for rows, chunk in iter_text_chunks(
            clean_texts(self._task, texts), _ROWS_EXPLAINED_AT_ONCE
        ):
            words += attribute_by_occlusion(
                partial(self._measure_lost_support, outputs[rows]), chunk, deletions
            )
        return words

    def _measure_lost_support(
        self, outputs: np.ndarray, changed_texts: Texts, source_rows: np.ndarray
    ) -> np.ndarray:
        """Returns how much less each changed text supports the prediction of its source row."""
        no_rows = np.zeros(len(source_rows), bool)
        changed = self._predict_chunk(self._reader.read(changed_texts), is_checked=no_rows).outputs
        original = outputs[source_rows]
        mean_label = self._engine.config.head(self._task.name).center
        before = self._decoder.measure_support(self._task, original, original, mean_label)
        after = self._decoder.measure_support(self._task, changed, original, mean_label)
        return before - after

    def _choose_checked_rows(
        self, rows_before: int, count: int, checks_every_row: bool
    ) -> np.ndarray:
        """Returns a mask of the chunk's rows that get the out-of-distribution check.

        The check needs the encoder, which an early exit is there to skip. So under an early exit
        it takes only a sample, and none until the sample is large enough for a drift warning.
        """
        if not self.trained.ood_detector:
            return np.zeros(count, bool)
        if checks_every_row or not self.trained.has_early_exit:
            return np.ones(count, bool)
        if rows_before + count < MIN_ROWS_FOR_RATE * _DRIFT_SAMPLE_STEP:
            return np.zeros(count, bool)
        return (rows_before + np.arange(count)) % _DRIFT_SAMPLE_STEP == 0

    def _predict_chunk(self, chunk: ReadChunk, is_checked: np.ndarray) -> PredictedChunk:
        """Runs the model on a chunk, and the out-of-distribution check on the rows of the mask."""
        result = self._run_model(chunk, is_checked, with_vectors=bool(is_checked.any()))
        is_out_of_distribution = None
        if self.trained.ood_detector and result.vectors is not None:
            # The threshold was tuned on the ensemble's logits. Those of an early exit give nearly
            # the same probabilities, but lie at another level, so the check must not read them.
            is_out_of_distribution = self.trained.ood_detector.detect(
                features=self._get_records(chunk).select(is_checked),
                vectors=result.vectors[is_checked],
                logits=result.without_exit[is_checked],
            )
        return PredictedChunk(
            chunk.texts, result.outputs, result.member_outputs, is_out_of_distribution
        )

    def _get_records(self, chunk: ReadChunk) -> Features:
        """Returns the records that the encoder has read. A graph keeps its own to itself."""
        if self._whole_model is None:
            return chunk.encoded.features
        records, _ = build_features(chunk.encoded.tokens, self._vocabulary, self._engine.layout)
        return records

    def _run_model(
        self, chunk: ReadChunk, encoded_rows: np.ndarray, *, with_vectors: bool
    ) -> ModelOutputs:
        """Runs the whole model. The rows of the mask are encoded, even if they exit early."""
        name = self._task.name
        if self._whole_model:
            return self._whole_model.predict(
                chunk.encoded.tokens, name, encoded_rows=encoded_rows, with_vectors=with_vectors
            )

        assert not self.trained.has_early_exit, "only a graph takes an early exit"
        vectors = None
        if with_vectors:
            outputs, vectors = self._engine.logits_and_vectors(chunk.encoded.features, name)
        else:
            outputs = self._decoder.compute_outputs(self._task, self._engine.logits, chunk.encoded)
        member_outputs: tuple[np.ndarray, ...] = ()
        if self.trained.ngram_model and chunk.ngram_logits is not None:
            member_outputs = (outputs, chunk.ngram_logits)
            outputs = self.trained.ngram_model.combine_outputs(outputs, chunk.ngram_logits)
        return ModelOutputs(outputs, outputs, member_outputs, vectors)


def make_no_extra_columns_error(task_title: str, *, explain: bool) -> TfbertError:
    """Returns the error for --explain or --unfamiliar where no prediction is of a whole text."""
    flag = "--explain" if explain else "--unfamiliar"
    return TfbertError(
        f"The {task_title} gives no class, labels or number for a whole text, so it "
        f"has no {flag}. Drop it."
    )
