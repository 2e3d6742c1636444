"""Sets up the process for a job, in ways that only a program which owns its process may."""

import atexit
import ctypes
import gc
import os
import platform
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

import tfbert
from tfbert.cli.optional_imports import hide_optional_libraries
from tfbert.settings.base import Settings

_COMMANDS_WITH_TENSORFLOW = ("pretrain", "distill")  # which import it before anything else
_TRAINING_COMMANDS = ("finetune", *_COMMANDS_WITH_TENSORFLOW)
# Imports make a million objects that stay, and at Python's own pace its collections of garbage
# would visit all of them again and again.
_NEW_OBJECTS_BETWEEN_COLLECTIONS = 100_000

# The options of `mallopt`, from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_TOP_PAD = -2
_M_MMAP_MAX = -4
_THREAD_HEAP_BYTES = 64 * 2**20  # glibc gives threads their memory in heaps of this size


def prepare_process() -> None:
    """Sets the environment variables that libraries read on import, and handles SIGTERM."""
    # oneDNN prints a notice, and gains us no speed.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    # Arrow's own memory pool keeps the memory that is freed.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    signal.signal(signal.SIGTERM, _exit_on_signal)
    hide_optional_libraries()
    gc.set_threshold(_NEW_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # the collections at Python's exit would take up to a second


def skip_if_up_to_date(command: str, settings: Settings) -> bool:
    """Reports a folder that is up to date without importing TensorFlow, and tells if it did.

    The other jobs import quickly, and find that out themselves.
    """
    output_dir = getattr(settings, "output_dir", None)
    if command not in _COMMANDS_WITH_TENSORFLOW or not output_dir or not Path(output_dir).exists():
        return False
    from tfbert.jobs.up_to_date import replay_if_up_to_date  # loads pandas

    return replay_if_up_to_date(command, settings)


def import_job(command: str) -> Callable[..., Any]:
    """Imports and returns a command's job."""
    if command in _TRAINING_COMMANDS:
        _make_malloc_keep_memory()
    return getattr(tfbert, command)


def _exit_on_signal(number: int, frame: FrameType | None) -> NoReturn:
    """Exits by an exception, which lets a job remove what it has half written."""
    sys.exit(128 + number)


def _make_malloc_keep_memory() -> None:
    """Stops glibc from handing each training step's buffers back to the kernel.

    Faulting those pages in again takes a tenth of a step of `small`.
    """
    library, _ = platform.libc_ver()
    if library != "glibc":
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)  # a block that is mapped by itself is unmapped when it is freed
    libc.mallopt(_M_TOP_PAD, _THREAD_HEAP_BYTES)  # or else a thread's empty heap is unmapped
    libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
