"""Writes a split's serialized records into TFRecord files of about equal size."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tfbert.data.records.framing import frame_records
from tfbert.io.files import sha256

_MAX_SHARD_RECORDS = 100_000


@dataclass
class _Shard:
    path: Path
    room: int  # how many more records it takes


class ShardWriter:
    """Fills one split's shards, one after the other."""

    def __init__(self, folder: Path, split: str, record_count: int) -> None:
        shard_count = math.ceil(record_count / _MAX_SHARD_RECORDS)
        self._unfinished: deque[_Shard] = deque()
        for index in range(shard_count):
            start = index * record_count // shard_count
            end = (index + 1) * record_count // shard_count
            path = folder / f"{split}-{index:05d}-of-{shard_count:05d}.tfrecord"
            self._unfinished.append(_Shard(path, room=end - start))
        self.checksums: dict[str, str] = {}  # of the full shards, by name

    def write(self, records: Sequence[bytes]) -> None:
        """Appends the records."""
        while records:
            shard = self._unfinished[0]
            fitting = records[: shard.room]
            records = records[shard.room :]
            with shard.path.open("ab") as file:
                file.write(frame_records(fitting))
            shard.room -= len(fitting)
            if shard.room == 0:
                self.checksums[shard.path.name] = sha256(shard.path)
                self._unfinished.popleft()
