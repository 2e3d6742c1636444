"""Random choices that depend on the seed and the step alone, so a run can start anywhere."""

import zlib

import numpy as np


def generator(seed: int, purpose: str, number: int) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(purpose.encode()), number])


def dropout_seeds(seed: int, step: int, count: int) -> np.ndarray:
    return generator(seed, "dropout", step).integers(2**31, size=count, dtype=np.int32)


class Order:
    """One task's records without end, in a new order on each pass."""

    def __init__(self, task: str, records: int, batch_size: int, seed: int) -> None:
        self._task, self._records, self._size, self._seed = task, records, batch_size, seed
        self._epoch, self._order = -1, np.zeros(0, np.int64)

    def batch(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        """The indices of a batch's records, and the pass that each belongs to."""
        start = number * self._size
        epochs, places = np.divmod(np.arange(start, start + self._size), self._records)
        indices = [self._pass(epoch)[places[epochs == epoch]] for epoch in np.unique(epochs)]
        return np.concatenate(indices), epochs

    def _pass(self, epoch: int) -> np.ndarray:
        if epoch != self._epoch:
            rng = generator(self._seed, f"order/{self._task}", epoch)
            self._epoch, self._order = epoch, self._shuffled(rng)
        return self._order

    def _shuffled(self, rng: np.random.Generator) -> np.ndarray:
        return rng.permutation(self._records)


class TemperedOrder(Order):
    """Passes of the same length, which leave out some of a common class and repeat a rare one."""

    def __init__(
        self, task: str, labels: np.ndarray, batch_size: int, seed: int, temperature: float
    ) -> None:
        super().__init__(task, len(labels), batch_size, seed)
        self._members = [np.flatnonzero(labels == each) for each in np.unique(labels)]
        odds = np.array(list(map(len, self._members))) ** (1 / temperature)
        ends = np.round(np.cumsum(odds) / odds.sum() * len(labels)).astype(int)
        self._counts = np.diff(ends, prepend=0)

    def _shuffled(self, rng: np.random.Generator) -> np.ndarray:
        # Within a pass, no record comes twice before all of its class have come once.
        drawn = map(np.resize, map(rng.permutation, self._members), self._counts)
        return rng.permutation(np.concatenate(list(drawn)))
