"""From chunks of texts to the outputs of the whole model, for tasks that read the same texts.

The whole model is the encoder with a task's head, in an ensemble with any n-gram model, and within
any hierarchy. Every route to a prediction takes this way: the commands, `load_run`, and an export's
predict.py. An export's graph holds the whole model. Around any other engine, the pipeline forms it.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from .attribution import attribute_by_occlusion
from .cleaning import clean_texts
from .decoder import Columns, Decoder
from .decoder_registry import reads_windows
from .engine import Engine, HiddenVectors, ModelOutputs, WholeModel
from .errors import TfbertError
from .features import build_features
from .hierarchy import reconcile
from .layout import Features
from .out_of_distribution import MIN_ROWS_FOR_RATE
from .task import Task
from .text_reader import InputWarnings, Key, ReadChunk, TextReader
from .texts import Texts, iter_text_chunks
from .tokenizer import Tokenizer
from .trained_task import TrainedTask

_ROWS_EXPLAINED_AT_ONCE = 32
_DELETIONS_PER_ROUND = 32  # that word attribution tries for one text
_DRIFT_SAMPLE_STEP = 10  # under an early exit, one row in so many is checked for drift
_DRIFT_SAMPLE_ROWS = 256  # of a large chunk, so many tell its share of out-of-distribution rows


class PredictedChunk(NamedTuple):
    """Some rows, and one task's outputs for them."""

    task: str
    texts: Texts
    outputs: np.ndarray  # of the whole model
    # Of the encoder and of the n-gram model, where both have read every row.
    member_outputs: tuple[np.ndarray, ...] = ()
    # For each row that was checked: all of them, or a sample.
    is_out_of_distribution: np.ndarray | None = None


def group_by_input(tasks: Sequence[Task]) -> list[list[Task]]:
    """Groups the tasks that read the same tokens, and so can share a pass of the encoder."""
    groups: dict[object, list[Task]] = defaultdict(list)
    for task in tasks:
        key = task.name if reads_windows(task) else (task.text, task.clean)
        groups[key].append(task)
    return list(groups.values())


class Pipeline:
    """Predicts for one group of `group_by_input`. It changes no state but that of its warnings."""

    def __init__(
        self,
        engine: Engine,
        tokenizer: Tokenizer,
        trained_tasks: Sequence[TrainedTask],
        *,
        get_decoder: Callable[[Task], Decoder],
        relatives: Sequence[TrainedTask] = (),
        warnings: InputWarnings | None = None,
    ) -> None:
        """`relatives` are these tasks and all that they are decided with, in the model's order."""
        self.trained_tasks = {trained.name: trained for trained in trained_tasks}
        self._relatives = [
            self.trained_tasks.get(trained.name, trained) for trained in relatives or trained_tasks
        ]
        self.decoders = {trained.name: get_decoder(trained.task) for trained in trained_tasks}
        self._engine = engine
        self._vocabulary = tokenizer.vocabulary
        self._first_task = trained_tasks[0].task
        first_decoder = self.decoders[self._first_task.name]
        self._has_windows = reads_windows(self._first_task)
        self._whole_model = None
        if isinstance(engine, WholeModel) and not self._has_windows:
            self._whole_model = engine
        self._reader = TextReader(
            self._first_task,
            first_decoder,
            tokenizer,
            engine.layout,
            ngram_models={
                each.name: each.ngram_model for each in self._relatives if each.ngram_model
            },
            only_tokenizes=self._whole_model is not None,
            has_ngrams=any(trained.has_ngram_model for trained in trained_tasks),
            warnings=warnings,
        )

    def predict_tasks(
        self, chunks: Iterable[tuple[Key, Texts]], *, checks_every_row: bool = False
    ) -> Iterator[tuple[Key, dict[str, PredictedChunk]]]:
        """Yields each chunk's key with its outputs by task, while the next chunks are tokenized.

        With `checks_every_row`, every text gets the out-of-distribution check, and not a sample.
        """
        rows_before = 0
        for key, chunk in self._reader.read_ahead(chunks):
            count = len(chunk.texts[0])
            checked_rows = {}
            for name, trained in self.trained_tasks.items():
                is_checked = _choose_checked_rows(trained, rows_before, count, checks_every_row)
                if is_checked.any():
                    checked_rows[name] = is_checked
            yield key, self._predict_chunk(chunk, checked_rows)
            rows_before += count

    def predict(self, chunks: Iterable[tuple[Key, Texts]]) -> Iterator[tuple[Key, PredictedChunk]]:
        """Does what `predict_tasks` does, for a pipeline that has one task."""
        for key, by_task in self.predict_tasks(chunks):
            [chunk] = by_task.values()
            yield key, chunk

    def predict_without_exit(
        self, texts: Texts, *, with_vectors: bool
    ) -> tuple[np.ndarray, HiddenVectors | None]:
        """Returns the outputs of the only task's own ensemble, and any vectors, for every row."""
        [name] = self.trained_tasks
        every_row = np.ones(len(texts[0]), bool)
        results = self._run_model(
            self._reader.read(texts), every_row, with_vectors=[name] if with_vectors else []
        )
        return results[name].without_exit, results[name].vectors

    def make_extra_columns(
        self, chunk: PredictedChunk, *, explain: bool, unfamiliar: bool
    ) -> Columns:
        """Returns the columns that --explain and --unfamiliar add, if the task can have them."""
        trained = self.trained_tasks[chunk.task]
        title = trained.task.title
        if (explain or unfamiliar) and self._has_windows:
            raise make_no_extra_columns_error(title, explain=explain)
        if unfamiliar and not trained.ood_detector:
            raise TfbertError(
                f"The model has no out-of-distribution detector for the {title}, which "
                "--unfamiliar needs. It is from a hub or an earlier release, or had too few rows. "
                "Fine-tune it."
            )
        columns: Columns = {}
        if explain:
            columns["evidence"] = self.attribute_words(chunk.texts, chunk.outputs, task=chunk.task)
        if unfamiliar:
            mask = chunk.is_out_of_distribution
            columns["unfamiliar"] = [] if mask is None else mask.tolist()
        return columns

    def attribute_words(
        self,
        texts: Texts,
        outputs: np.ndarray,
        deletions: int = _DELETIONS_PER_ROUND,
        *,
        task: str | None = None,
    ) -> list[list[str]]:
        """Returns, for each row, the words that weighed most for its prediction in `outputs`.

        `task` is by default the first.
        """
        own_task = self.trained_tasks[task].task if task else self._first_task
        words = []
        for rows, chunk in iter_text_chunks(clean_texts(own_task, texts), _ROWS_EXPLAINED_AT_ONCE):
            measure = partial(self._measure_lost_support, own_task, outputs[rows])
            words += attribute_by_occlusion(measure, chunk, deletions)
        return words

    def _measure_lost_support(
        self, task: Task, outputs: np.ndarray, changed_texts: Texts, source_rows: np.ndarray
    ) -> np.ndarray:
        """Returns how much less each changed text supports the prediction of its source row."""
        by_task = self._predict_chunk(self._reader.read(changed_texts), checked_rows={})
        original = outputs[source_rows]
        decoder = self.decoders[task.name]
        mean_label = self._engine.config.head(task.name).center
        before = decoder.measure_support(task, original, original, mean_label)
        after = decoder.measure_support(task, by_task[task.name].outputs, original, mean_label)
        return before - after

    def _predict_chunk(
        self, chunk: ReadChunk, checked_rows: Mapping[str, np.ndarray]
    ) -> dict[str, PredictedChunk]:
        """Runs the model on a chunk, and a task's out-of-distribution check on its mask's rows."""
        encoded_rows = np.zeros(len(chunk.texts[0]), bool)
        for is_checked in checked_rows.values():
            encoded_rows |= is_checked
        results = self._run_model(chunk, encoded_rows, with_vectors=list(checked_rows))
        records = self._get_records(chunk) if checked_rows else None

        predicted = {}
        for name, trained in self.trained_tasks.items():
            result = results[name]
            is_out_of_distribution = None
            if trained.ood_detector and records and result.vectors is not None:
                # The threshold was tuned on the ensemble's logits. Those of an early exit or of a
                # hierarchy lie at another level, so the check must not read them.
                is_checked = checked_rows[name]
                is_out_of_distribution = trained.ood_detector.detect(
                    features=records.select(is_checked),
                    vectors=result.vectors[is_checked],
                    logits=result.without_exit[is_checked],
                )
            predicted[name] = PredictedChunk(
                name, chunk.texts, result.outputs, result.member_outputs, is_out_of_distribution
            )
        return predicted

    def _get_records(self, chunk: ReadChunk) -> Features:
        """Returns the records that the encoder has read. A graph keeps its own to itself."""
        if self._whole_model is None:
            return chunk.encoded.features
        records, _ = build_features(chunk.encoded.tokens, self._vocabulary, self._engine.layout)
        return records

    def _run_model(
        self, chunk: ReadChunk, encoded_rows: np.ndarray, *, with_vectors: Collection[str]
    ) -> dict[str, ModelOutputs]:
        """Runs the whole model. The rows of the mask are encoded, even if they exit early."""
        if self._whole_model:
            return self._whole_model.predict(
                chunk.encoded.tokens,
                list(self.trained_tasks),
                encoded_rows=encoded_rows,
                with_vectors=with_vectors,
            )
        if self._has_windows:
            task = self._first_task
            decoder = self.decoders[task.name]
            outputs = decoder.compute_outputs(task, self._engine.logits, chunk.encoded)
            return {task.name: ModelOutputs(outputs, outputs)}
        return self._form_whole_model(chunk, with_vectors)

    def _form_whole_model(
        self, chunk: ReadChunk, with_vectors: Collection[str]
    ) -> dict[str, ModelOutputs]:
        """Runs the heads, joins each with its n-gram model, and applies any hierarchy."""
        names = [trained.name for trained in self._relatives]
        heads = self._engine.run_heads(chunk.encoded.features, names, with_vectors=with_vectors)
        results = {}
        for trained in self._relatives:
            assert not trained.has_early_exit, "only a graph takes an early exit"
            outputs, vectors = heads[trained.name]
            member_outputs: tuple[np.ndarray, ...] = ()
            if trained.ngram_model:
                member_outputs = (outputs, chunk.ngram_logits[trained.name])
                outputs = trained.ngram_model.combine_outputs(*member_outputs)
            results[trained.name] = ModelOutputs(outputs, outputs, member_outputs, vectors)

        tasks = [trained.task for trained in self._relatives]
        reconciled = reconcile(tasks, {name: result.outputs for name, result in results.items()})
        return {name: results[name]._replace(outputs=reconciled[name]) for name in results}


def _choose_checked_rows(
    trained: TrainedTask, rows_before: int, count: int, checks_every_row: bool
) -> np.ndarray:
    """Returns a mask of a chunk's rows that get the task's out-of-distribution check.

    A drift warning needs only a sample of a large chunk. The check needs the encoder, which an
    early exit is there to skip, so there it takes no rows until its sample is large enough.
    """
    if not trained.ood_detector:
        return np.zeros(count, bool)
    if checks_every_row:
        return np.ones(count, bool)
    if not trained.has_early_exit:
        step = max(count // _DRIFT_SAMPLE_ROWS, 1)
    elif rows_before + count >= MIN_ROWS_FOR_RATE * _DRIFT_SAMPLE_STEP:
        step = _DRIFT_SAMPLE_STEP
    else:
        return np.zeros(count, bool)
    return (rows_before + np.arange(count)) % step == 0


def make_no_extra_columns_error(task_title: str, *, explain: bool) -> TfbertError:
    """Returns the error for --explain or --unfamiliar where no prediction is of a whole text."""
    flag = "--explain" if explain else "--unfamiliar"
    return TfbertError(
        f"The {task_title} gives no class, labels or number for a whole text, so it "
        f"has no {flag}. Drop it."
    )
