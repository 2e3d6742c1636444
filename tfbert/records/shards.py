"""Writing a split's TFRecord files."""

from collections.abc import Sequence
from pathlib import Path

import tensorflow as tf

from tfbert.errors import first_line
from tfbert.files import sha256

_SHARD_RECORDS = 100_000


def _shard_sizes(records: int) -> list[int]:
    count = -(-records // _SHARD_RECORDS)
    return [(n + 1) * records // count - n * records // count for n in range(count)]


class ShardWriter:
    """Fills one split's shards, one after the other."""

    def __init__(self, folder: Path, split: str, records: int) -> None:
        sizes = _shard_sizes(records)
        self._room = {
            folder / f"{split}-{n:05d}-of-{len(sizes):05d}.tfrecord": size
            for n, size in enumerate(sizes)
        }
        self._file: tf.io.TFRecordWriter | None = None
        self.checksums: dict[str, str] = {}  # of the full shards, by name

    def write(self, records: Sequence[bytes]) -> None:
        try:
            self._write(records)
        except tf.errors.OpError as error:  # as on a full disk
            raise OSError(first_line(error)) from error

    def _write(self, records: Sequence[bytes]) -> None:
        while records:
            path, room = next(iter(self._room.items()))
            self._file = self._file or tf.io.TFRecordWriter(str(path))
            for record in records[:room]:
                self._file.write(record)
            self._room[path], records = room - len(records), records[room:]
            if self._room[path] <= 0:
                self._file.close()
                self._file, self.checksums[path.name] = None, sha256(path)
                del self._room[path]
