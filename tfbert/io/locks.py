"""Locks an output against other writers, and flushes it to the disk."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tfbert.runtime.errors import TfbertError


@contextmanager
def lock_output(path: Path, name: Path | None = None) -> Iterator[None]:
    """Holds an exclusive lock on a file or a folder, and refuses one that is locked already.

    The lock ends with the process, however that ends. If `path` is temporary, `name` is what the
    error calls it.
    """
    with _open_descriptor(path) as descriptor:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise TfbertError(
                f"Another command is writing {name or path}. Wait for it, or write elsewhere."
            ) from None
        yield


def flush_to_disk(path: Path) -> None:
    """Flushes a file before it is renamed, or a power cut could keep the name without the data."""
    with _open_descriptor(path) as descriptor:
        os.fsync(descriptor)


@contextmanager
def _open_descriptor(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
