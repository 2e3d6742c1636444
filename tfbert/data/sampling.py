"""Seeded random orders, which depend on nothing but the seed and what they are for."""

import zlib
from typing import TYPE_CHECKING

import numpy as np

from tfbert.data.splitting.stratified import put_one_of_each_class_first
from tfbert.kinds import kind_of
from tfbert.runtime.task import Task

if TYPE_CHECKING:
    from tfbert.data.records.record_set import RecordSet


def make_generator(seed: int, purpose: str, number: int) -> np.random.Generator:
    """Returns an independent stream of random numbers for each purpose and each step or pass."""
    return np.random.default_rng([seed, zlib.crc32(purpose.encode()), number])


def shuffle_train_rows(records: "RecordSet", task: Task, seed: int) -> np.ndarray:
    """Returns the indices of the distinct train rows at random, with one of each class first.

    So any prefix is a sample that has as many classes as it can.
    """
    generator = make_generator(seed, f"fit/{task.name}", 0)
    rows = generator.permutation(records.train_rows(task, deduplicate=True))
    class_ids = kind_of(task).get_class_ids(records.train(task).labels[rows])
    return put_one_of_each_class_first(rows, class_ids)
