"""A job's status file: its progress, saves, warnings and error, for the grid that started it."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Literal

STATUS_VARIABLE = "_TFBERT_STATUS"  # names the file

Topic = Literal["progress", "warning", "error", "saved"]


def note(topic: Topic, message: str) -> None:
    if path := os.environ.get(STATUS_VARIABLE):
        # On a full disk the job has a better error to give than this one.
        with suppress(OSError), Path(path).open("a", encoding="utf-8") as file:
            file.write(json.dumps([topic, message]) + "\n")


def new_notes(file: IO[bytes]) -> Iterator[tuple[Topic, str]]:
    """Those since the last call. A line that is still being written waits for the next."""
    while (line := file.readline()).endswith(b"\n"):
        topic, message = json.loads(line)
        yield topic, message
    file.seek(-len(line), os.SEEK_CUR)
