"""Writes a split's serialized records into TFRecord files of about equal size."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import tensorflow as tf

from tfbert.io.files import sha256
from tfbert.runtime.errors import first_line

_MAX_SHARD_RECORDS = 100_000


@dataclass
class _Shard:
    path: Path
    room: int  # how many more records it takes


class ShardWriter:
    """Fills one split's shards, one after the other. A shard is closed as soon as it is full."""

    def __init__(self, folder: Path, split: str, record_count: int) -> None:
        shard_count = math.ceil(record_count / _MAX_SHARD_RECORDS)
        self._unfinished: deque[_Shard] = deque()
        for index in range(shard_count):
            start = index * record_count // shard_count
            end = (index + 1) * record_count // shard_count
            path = folder / f"{split}-{index:05d}-of-{shard_count:05d}.tfrecord"
            self._unfinished.append(_Shard(path, room=end - start))
        self._file: tf.io.TFRecordWriter | None = None
        self.checksums: dict[str, str] = {}  # of the full shards, by name

    def write(self, records: Sequence[bytes]) -> None:
        """Appends the records. A failure to write, as on a full disk, is an `OSError`."""
        try:
            while records:
                room = self._unfinished[0].room
                self._write_to_current_shard(records[:room])
                records = records[room:]
        except tf.errors.OpError as error:
            raise OSError(first_line(error)) from error

    def _write_to_current_shard(self, records: Sequence[bytes]) -> None:
        shard = self._unfinished[0]
        if self._file is None:
            self._file = tf.io.TFRecordWriter(str(shard.path))
        for record in records:
            self._file.write(record)
        shard.room -= len(records)
        if shard.room == 0:
            self._file.close()
            self._file = None
            self.checksums[shard.path.name] = sha256(shard.path)
            self._unfinished.popleft()
