"""A frozen encoder's vectors of the train records, read in one random order and kept in memory."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tfbert.data.records.record_set import RecordSet
from tfbert.data.records.row_files import get_texts
from tfbert.data.records.shared_rows import group_by_table
from tfbert.data.sampling import shuffle_train_rows
from tfbert.heads.frozen_encoder import FrozenEncoder
from tfbert.heads.linear_probe.fitting import ProbeRows, select_probe_rows
from tfbert.io.console import progress
from tfbert.kinds import kind_of
from tfbert.models.engines import EngineUse
from tfbert.models.model import Model
from tfbert.runtime.features import featurize
from tfbert.runtime.layout import Features
from tfbert.runtime.task import Task
from tfbert.runtime.task_prefix import add_task_prefix
from tfbert.runtime.texts import iter_text_chunks
from tfbert.runtime.tokenizer import build_tokenizer

PROBE_BATCH = 64  # fixed, so that the vectors, and so the run, do not depend on --eval_batch_size
_BATCHES_AT_ONCE = 64  # where the engine's results do not depend on the batch


class Timing(NamedTuple):
    """How long the encoder took for one call."""

    tokens: int
    seconds: float


class TrainVectors:
    """Embeds a record set's train rows: only as many as are asked for, and none twice."""

    def __init__(
        self, model: Model, records: RecordSet, *, seed: int, use: EngineUse, xla: bool
    ) -> None:
        """If the model's layout is not that of the records, their texts are truncated anew."""
        self._model = model
        self._records = records
        self._seed = seed
        self._encoder = FrozenEncoder(model, use, xla=xla, batch_size=PROBE_BATCH)
        self._batches: dict[str, list[ProbeRows]] = defaultdict(list)  # by task
        self.timings: list[Timing] = []
        # By the records' token ids, where some tasks label the same rows.
        has_shared_rows = len(group_by_table(records)) < len(records.tasks)
        self._known_vectors: dict[bytes, np.ndarray] | None = {} if has_shared_rows else None

    def read(self, task: Task, count: int) -> ProbeRows:
        """Returns the vectors and targets of `count` rows, rounded up to a batch, or else of all.

        In tagging, they are those of these rows' words.
        """
        batch_count = math.ceil(count / PROBE_BATCH)
        rows = shuffle_train_rows(self._records, task, self._seed)[: batch_count * PROBE_BATCH]
        batches = self._batches[task.name]
        unread_rows = rows[len(batches) * PROBE_BATCH :]
        if len(unread_rows):
            batches += self._embed(task, unread_rows)
        return ProbeRows(
            vectors=np.concatenate([batch.vectors for batch in batches[:batch_count]]),
            targets=np.concatenate([batch.targets for batch in batches[:batch_count]]),
        )

    def _embed(self, task: Task, rows: np.ndarray) -> list[ProbeRows]:
        chunk_size = PROBE_BATCH
        if self._encoder.engine.is_batch_invariant:
            chunk_size *= _BATCHES_AT_ONCE
        all_targets = self._records.train(task).labels
        batches = []
        with progress(f"Reading {task.name}", len(rows)) as advance:
            for chunk_rows, features in self._read_features(task, rows, chunk_size):
                features = add_task_prefix(
                    features, self._model.config, task.name, self._model.layout
                )
                if self._known_vectors is None or kind_of(task).per_token:
                    vectors = self._embed_and_time(features, per_token=kind_of(task).per_token)
                else:
                    vectors = self._embed_new_records(features, self._known_vectors)

                targets = all_targets[chunk_rows]
                for start in range(0, len(chunk_rows), PROBE_BATCH):
                    batch = slice(start, start + PROBE_BATCH)
                    batches.append(select_probe_rows(task, vectors[batch], targets[batch]))
                advance(len(chunk_rows), "")
        return batches

    def _embed_and_time(self, features: Features, *, per_token: bool) -> np.ndarray:
        began = time.monotonic()
        vectors = self._encoder.embed(features, per_token=per_token)
        seconds = time.monotonic() - began
        self.timings.append(Timing(int(features.input_mask.sum()), seconds))
        return vectors

    def _embed_new_records(self, features: Features, known: dict[bytes, np.ndarray]) -> np.ndarray:
        """Returns each record's vector, and embeds only those that no other task has read."""
        keys = [ids.tobytes() for ids in features.input_ids]
        new_rows = np.flatnonzero([key not in known for key in keys])
        if len(new_rows):
            vectors = self._embed_and_time(features.select(new_rows), per_token=False)
            known.update(zip((keys[row] for row in new_rows), vectors, strict=True))
        return np.stack([known[key] for key in keys])

    def _read_features(
        self, task: Task, rows: np.ndarray, chunk_size: int
    ) -> Iterator[tuple[np.ndarray, Features]]:
        """Yields the row indices of each chunk, with their features in the model's layout."""
        if self._model.layout == self._records.layout:
            for start in range(0, len(rows), chunk_size):
                chunk_rows = rows[start : start + chunk_size]
                yield chunk_rows, self._records.train(task).read(chunk_rows)
            return
        tokenizer = build_tokenizer(self._records.vocabulary, task.clean)
        texts = get_texts(self._records.rows("train", task, rows))
        for positions, chunk in iter_text_chunks(texts, chunk_size):
            features, _ = featurize(tokenizer, chunk, self._model.layout)
            yield rows[positions], features
