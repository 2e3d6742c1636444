"""The TFRecord file format, without TensorFlow, whose import takes seconds.

A record is its length (8 bytes), that length's checksum (4), the data, and the data's checksum (4).
"""

import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import google_crc32c

from tfbert.runtime.errors import TfbertError

_LENGTH = struct.Struct("<Q")
_CHECKSUM = struct.Struct("<I")
_HEADER_BYTES = _LENGTH.size + _CHECKSUM.size
_MASK_DELTA = 0xA282EAD8


class StoredRecord(NamedTuple):
    """One record of a file."""

    offset: int  # of its data
    data: bytes


def frame_records(records: Sequence[bytes]) -> bytes:
    """Returns the records as a file holds them."""
    parts: list[bytes] = []
    for data in records:
        length = _LENGTH.pack(len(data))
        parts += (length, _compute_checksum(length), data, _compute_checksum(data))
    return b"".join(parts)


def iter_records(path: Path) -> Iterator[StoredRecord]:
    """Yields a file's records, and refuses one that is damaged."""
    file_size = path.stat().st_size
    offset = 0
    with path.open("rb") as file:
        while header := file.read(_HEADER_BYTES):
            length = header[: _LENGTH.size]
            if header[_LENGTH.size :] != _compute_checksum(length):
                raise make_damage_error(path)
            offset += _HEADER_BYTES
            [size] = _LENGTH.unpack(length)
            data = file.read(min(size, file_size))
            if file.read(_CHECKSUM.size) != _compute_checksum(data):
                raise make_damage_error(path)
            yield StoredRecord(offset, data)
            offset += size + _CHECKSUM.size


def make_damage_error(path: Path) -> TfbertError:
    """Returns the error for a file that cannot be read as TFRecords."""
    return TfbertError(
        f"{path} is cut short, altered or not a TFRecord file. Copy or make the records again."
    )


def _compute_checksum(data: bytes) -> bytes:
    """Returns the CRC-32C, rotated and shifted as TensorFlow stores it."""
    crc = google_crc32c.value(data)
    rotated = crc >> 15 | crc << 17
    return _CHECKSUM.pack((rotated + _MASK_DELTA) & 0xFFFFFFFF)
