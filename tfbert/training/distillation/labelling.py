"""The teachers label a stream of texts: the labelled rows, the unlabelled ones, and then new ones.

The stream depends only on the seed and the texts, so a longer one goes on where a shorter ended.
"""

import json
import math
import time
from collections.abc import Sequence

import numpy as np
import pandas as pd

from tfbert.console import progress
from tfbert.datasets.new_texts import new_texts
from tfbert.kinds import kind_of
from tfbert.tables.arrays import objects
from tfbert.tasks import Texts
from tfbert.training.batches.order import generator
from tfbert.training.distillation.shards import (
    Shard,
    read_shard,
    shard_file,
    shard_folder,
    write_shard,
)
from tfbert.training.distillation.sources import RealTexts, is_held_out, spelling_keys, taken
from tfbert.training.distillation.teachers import Teacher

_SHARD_TEXTS = 512
_NEW_FOR_EACH_REAL, _LEAST_NEW = 12, 20_000  # beyond these, more new texts add little


class Lesson:
    """One task's stream, and the shards of it that have been labelled."""

    def __init__(self, real: RealTexts, teachers: Sequence[Teacher], seed: int) -> None:
        self.real, self.task, self._seed = real, real.task, seed
        self.teachers = [each for each in teachers if each.teaches(real.task)]
        self.shards: list[Shard] = []
        self.drawn = 0  # texts, before any were left out as copies
        self._kind = kind_of(real.task)
        self._pool = [[*a, *b] for a, b in zip(real.labelled, real.unlabelled, strict=True)]
        keys = spelling_keys(self._pool)
        self._seen, count = set(keys.tolist()), len(real.labels)
        # Only a soft label can be mixed with a row's own, so other kinds keep theirs as it is.
        own = np.flatnonzero(~pd.Index(keys[:count]).duplicated() & bool(self._kind.SOFT_LABELS))
        rng = generator(seed, f"teacher/{real.task.name}", 0)
        self._order = np.r_[rng.permutation(own), count + rng.permutation(len(keys) - count)]
        causes = (
            [each.digest for each in self.teachers],
            real.task.identity,
            real.task.symmetric,
            seed,
            count,
        )
        texts = json.dumps(self._pool).encode()
        self.folder = shard_folder(
            real.task.name, [repr(causes).encode(), texts, real.held_out_digest]
        )

    @property
    def has_enough(self) -> bool:
        return self.drawn >= len(self._order) + max(
            _NEW_FOR_EACH_REAL * len(self._pool[0]), _LEAST_NEW
        )

    @property
    def next_is_stored(self) -> bool:
        return shard_file(self.folder, len(self.shards)).is_file()

    def advance(self) -> None:
        path = shard_file(self.folder, len(self.shards))
        rows = self._order[self.drawn :][:_SHARD_TEXTS]
        if (shard := read_shard(path)) is None:
            began = time.monotonic()
            texts = taken(self._pool, rows) if len(rows) else self._new()
            shard = Shard(texts, self._labels(texts), time.monotonic() - began)
            write_shard(path, shard)
        self._seen.update(spelling_keys(shard.texts).tolist())
        self.shards.append(shard)
        self.drawn += len(rows) or _SHARD_TEXTS

    def _new(self) -> Texts:
        seed = f"{self._seed}/{self.task.name}/{len(self.shards)}"
        texts = new_texts(self.task, self._pool, _SHARD_TEXTS, seed, bool(self._kind.windowing))
        keys = spelling_keys(texts)
        is_old = pd.Index(keys).duplicated() | [key in self._seen for key in keys.tolist()]
        return taken(texts, np.flatnonzero(~is_old & ~is_held_out(texts, self.real.held_out)))

    def _labels(self, texts: Texts) -> np.ndarray:
        if not texts[0]:
            return np.zeros(0)
        outputs = [each.outputs(self.task, texts) for each in self.teachers]
        if soft := self._kind.SOFT_LABELS:
            return np.array(list(map(soft.of_outputs, outputs)), np.float32).mean(axis=0)
        tasks = [each.task_for(self.task) for each in self.teachers]
        windowing = self._kind.windowing
        assert windowing
        return objects(
            json.dumps(windowing.consensus(text, list(zip(tasks, own, strict=True))))
            for text, *own in zip(texts[-1], *outputs, strict=True)
        )


def label(lessons: Sequence[Lesson], most: int | None, seconds: float) -> float:
    """Goes on to `most` texts or else, with what is stored counted in, for so many seconds.

    Tasks get equally many texts, so a small one gets more new ones.
    Returns the seconds that the labels have cost.
    """
    taught, spent = [each for each in lessons if each.teachers], 0.0
    title = "Labelling" if most else "Seconds of labelling"
    with progress(title, most or math.ceil(seconds)) as advance:
        while True:
            lesson = min(taught, key=lambda each: (each.has_enough, each.drawn))
            drawn = sum(each.drawn for each in taught)
            is_late = spent >= seconds and not lesson.next_is_stored
            if lesson.drawn and (drawn >= most if most else lesson.has_enough or is_late):
                return spent
            before = lesson.drawn if most else int(spent)
            lesson.advance()
            spent += lesson.shards[-1].seconds
            advance((lesson.drawn if most else int(spent)) - before, f"{drawn:,} texts")
