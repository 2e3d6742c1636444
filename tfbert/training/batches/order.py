"""The order in which training reads a task's records."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfbert.data.sampling import make_generator


class Selection(NamedTuple):
    """The examples of some batches, end to end. Both arrays are (batches * batch_size,)."""

    indices: np.ndarray  # of the records
    epochs: np.ndarray  # the epoch that each example belongs to


class ShuffledOrder:
    """An endless sequence of one task's records, shuffled anew in each epoch.

    Batches are cut from that sequence, so one batch may span two epochs.
    """

    def __init__(self, task: str, num_records: int, *, batch_size: int, seed: int) -> None:
        self._task = task
        self._num_records = num_records
        self._batch_size = batch_size
        self._seed = seed
        self._cached_epoch = -1
        self._cached_order = np.zeros(0, np.int64)

    def select(self, batch_numbers: Sequence[int] | np.ndarray) -> Selection:
        """Returns the examples of these batches, whose numbers must ascend."""
        batch_starts = np.asarray(batch_numbers) * self._batch_size
        positions = (batch_starts[:, None] + np.arange(self._batch_size)).ravel()
        epochs, positions_in_epoch = np.divmod(positions, self._num_records)
        indices = []
        for epoch in np.unique(epochs):
            order = self._get_epoch_order(epoch)
            indices.append(order[positions_in_epoch[epochs == epoch]])
        return Selection(np.concatenate(indices), epochs)

    def _get_epoch_order(self, epoch: int) -> np.ndarray:
        if epoch != self._cached_epoch:
            generator = make_generator(self._seed, f"order/{self._task}", epoch)
            self._cached_order = self._shuffle(generator)
            self._cached_epoch = epoch
        return self._cached_order

    def _shuffle(self, generator: np.random.Generator) -> np.ndarray:
        return generator.permutation(self._num_records)


class TemperedOrder(ShuffledOrder):
    """Counters class imbalance: it undersamples the common classes and oversamples the rare ones.

    A class's share of an epoch is proportional to its size to the power 1 / temperature. An epoch
    keeps its length.
    """

    def __init__(
        self, task: str, class_ids: np.ndarray, *, batch_size: int, seed: int, temperature: float
    ) -> None:
        super().__init__(task, len(class_ids), batch_size=batch_size, seed=seed)
        self._records_by_class = [
            np.flatnonzero(class_ids == class_id) for class_id in np.unique(class_ids)
        ]
        class_sizes = np.array([len(records) for records in self._records_by_class])
        weights = class_sizes ** (1 / temperature)
        # Rounding the running total keeps the sum of the counts at the epoch's length.
        running_totals = np.round(np.cumsum(weights) / weights.sum() * len(class_ids)).astype(int)
        self._counts_by_class = np.diff(running_totals, prepend=0)

    def _shuffle(self, generator: np.random.Generator) -> np.ndarray:
        drawn = []
        for records, count in zip(self._records_by_class, self._counts_by_class, strict=True):
            # `resize` cycles, so no record is drawn twice before all of its class are drawn once.
            drawn.append(np.resize(generator.permutation(records), count))
        return generator.permutation(np.concatenate(drawn))
