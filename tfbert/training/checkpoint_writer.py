"""Writes a run's checkpoints on another thread, so that a GPU need not wait for the disk."""

from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from pathlib import Path
from typing import Self

from tfbert.io.remote import upload_outputs
from tfbert.training.checkpoint import Checkpoint, save_checkpoint


class CheckpointWriter:
    """Saves and uploads one checkpoint at a time, in order.

    The error of a write in the background is raised by the next call of any method. No write
    outlives the `with` block, after which the run's folder may be unlocked or removed.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="checkpoint")
        self._pending: Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._thread:
            self.wait()

    def write(self, checkpoint: Checkpoint) -> None:
        """Returns once the checkpoint is saved."""
        self.wait()
        self._save_and_upload(checkpoint)

    def write_in_background(self, checkpoint: Checkpoint) -> None:
        """Starts saving a checkpoint, none of whose arrays or lists may change afterwards."""
        self.wait()
        job_context = copy_context()  # it has the URLs to upload to, and where messages go
        self._pending = self._thread.submit(job_context.run, self._save_and_upload, checkpoint)

    def raise_any_error(self) -> None:
        """Raises the error of a write that has failed, and waits for none."""
        if self._pending and self._pending.done():
            self.wait()

    def wait(self) -> None:
        """Waits for any write that is under way."""
        pending = self._pending
        self._pending = None
        if pending:
            pending.result()

    def _save_and_upload(self, checkpoint: Checkpoint) -> None:
        save_checkpoint(self._path, checkpoint)
        upload_outputs()
