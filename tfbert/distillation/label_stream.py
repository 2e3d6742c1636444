"""One task's stream of texts for the teachers: the real texts, and then augmented ones.

The stream depends only on the seed and the texts, so a longer one goes on where a shorter ended.
"""

import time
from collections.abc import Sequence

import numpy as np
import pandas as pd

from tfbert.data.sampling import make_generator
from tfbert.distillation.augmentation import augment_texts
from tfbert.distillation.real_texts import RealTexts, hash_spellings
from tfbert.distillation.soft_labels import combine_teachers
from tfbert.distillation.stored_labels import (
    Shard,
    locate_shard,
    name_labels_folder,
    read_shard,
    write_shard,
)
from tfbert.distillation.teacher import Teacher
from tfbert.kinds import kind_of
from tfbert.models.run.comparison import TextCounts
from tfbert.runtime.texts import Texts, concatenate_texts, select_texts

_SHARD_TEXTS = 512
# Beyond the larger of these two, more augmented texts add little.
_ENOUGH_AUGMENTED_PER_REAL_TEXT = 12
_ENOUGH_AUGMENTED_TEXTS = 20_000


class LabelStream:
    """A task's stream, and the shards of it that have been labelled so far."""

    def __init__(self, real: RealTexts, teachers: Sequence[Teacher], seed: int) -> None:
        self.real = real
        self.task = real.task
        self.teachers = [teacher for teacher in teachers if teacher.teaches(real.task)]
        self.folder = name_labels_folder(real, [teacher.digest for teacher in self.teachers], seed)
        self.shards: list[Shard] = []
        self.drawn_count = 0  # of texts, with the augmented ones that were then left out
        self._seed = seed
        self.real_texts = concatenate_texts(real.labelled, real.unlabelled)
        real_hashes = hash_spellings(self.real_texts)
        self._seen_hashes = set(real_hashes.tolist())
        self._real_order = self._shuffle_real_rows(real_hashes)

    @property
    def has_enough(self) -> bool:
        """Whether more texts would add little."""
        real_count = len(self.real_texts[0])
        augmented = max(_ENOUGH_AUGMENTED_PER_REAL_TEXT * real_count, _ENOUGH_AUGMENTED_TEXTS)
        return self.drawn_count >= len(self._real_order) + augmented

    @property
    def is_next_shard_stored(self) -> bool:
        """Whether `advance` would need no teacher."""
        return locate_shard(self.folder, len(self.shards)).is_file()

    def advance(self) -> Shard:
        """Adds the next shard and returns it. It is read from disk, or else labelled and stored."""
        path = locate_shard(self.folder, len(self.shards))
        real_rows = self._real_order[self.drawn_count : self.drawn_count + _SHARD_TEXTS]
        is_real = len(real_rows) > 0
        shard = read_shard(path)
        if shard is None:
            began = time.monotonic()
            texts = select_texts(self.real_texts, real_rows) if is_real else self._augment()
            labels, vectors = self._ask_teachers(texts)
            shard = Shard(texts, labels, seconds=time.monotonic() - began, vectors=vectors)
            write_shard(path, shard)
        self._seen_hashes.update(hash_spellings(shard.texts).tolist())
        self.shards.append(shard)
        self.drawn_count += len(real_rows) if is_real else _SHARD_TEXTS
        return shard

    def gather_texts(self) -> Texts:
        """Returns all texts that the teachers have labelled so far."""
        no_texts: Texts = [[] for _ in self.real_texts]
        return concatenate_texts(no_texts, *(shard.texts for shard in self._list_filled_shards()))

    def gather_labels(self) -> np.ndarray:
        """Returns the teachers' label for each of those texts."""
        labels = [shard.labels for shard in self._list_filled_shards()]
        return np.concatenate(labels) if labels else np.zeros(0)

    def gather_vectors(self) -> np.ndarray | None:
        """Returns the first teacher's vector for each of those texts, if it gives any."""
        vectors = [shard.vectors for shard in self.shards if shard.vectors is not None]
        return np.concatenate(vectors) if vectors else None

    def count_texts(self) -> TextCounts:
        """Counts what the student learns from. It has every labelled row, even one not reached."""
        hashes = hash_spellings(self.gather_texts())
        labelled = int(np.isin(hashes, hash_spellings(self.real.labelled)).sum())
        unlabelled = int(np.isin(hashes, hash_spellings(self.real.unlabelled)).sum())
        augmented = len(hashes) - labelled - unlabelled
        return TextCounts(labelled=len(self.real.labels), unlabelled=unlabelled, new=augmented)

    def _list_filled_shards(self) -> list[Shard]:
        return [shard for shard in self.shards if len(shard.labels)]

    def _shuffle_real_rows(self, real_hashes: np.ndarray) -> np.ndarray:
        """Returns the real rows in the order of their labelling, with the labelled ones first."""
        labelled_count = len(self.real.labels)
        if kind_of(self.task).has_windows:
            # Only a soft label can be mixed with a row's true label, so these rows need no teacher.
            labelled_rows = np.zeros(0, int)
        else:
            labelled_rows = np.flatnonzero(~pd.Index(real_hashes[:labelled_count]).duplicated())
        rng = make_generator(self._seed, f"teacher/{self.task.name}", 0)
        labelled_order = rng.permutation(labelled_rows)
        unlabelled_order = labelled_count + rng.permutation(len(real_hashes) - labelled_count)
        return np.concatenate([labelled_order, unlabelled_order])

    def _augment(self) -> Texts:
        """Returns the next shard's augmented texts, without any that is known or held out."""
        texts = augment_texts(
            self.task,
            self.real_texts,
            count=_SHARD_TEXTS,
            seed=f"{self._seed}/{self.task.name}/{len(self.shards)}",
            keeps_long_texts=kind_of(self.task).has_windows,
        )
        hashes = hash_spellings(texts)
        is_seen = np.array([value in self._seen_hashes for value in hashes.tolist()])
        is_dropped = is_seen | pd.Index(hashes).duplicated() | self.real.held_out.mark(texts)
        return select_texts(texts, np.flatnonzero(~is_dropped))

    def _ask_teachers(self, texts: Texts) -> tuple[np.ndarray, np.ndarray | None]:
        """Returns the labels that the teachers give together, and any vectors of the first."""
        if not texts[0]:
            return np.zeros(0), None
        predictions = [teacher.label(self.task, texts) for teacher in self.teachers]
        outputs = [
            (teacher.get_aligned_task(self.task), prediction.outputs)
            for teacher, prediction in zip(self.teachers, predictions, strict=True)
        ]
        vectors = predictions[0].vectors
        if vectors is not None:
            vectors = vectors.astype(np.float16)
        return combine_teachers(self.task, texts, outputs), vectors
