"""The status file, through which a job reports to the grid that started it in another process.

Each line is a JSON list of a topic and a message.
"""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Literal

STATUS_VARIABLE = "_TFBERT_STATUS"  # the environment variable that names the file

Topic = Literal["progress", "warning", "error", "saved"]


def write_status(topic: Topic, message: str) -> None:
    """Appends a message to the status file. Does nothing unless a grid started this process."""
    path = os.environ.get(STATUS_VARIABLE)
    if not path:
        return
    # On a full disk the job has a better error to give than this one.
    with suppress(OSError), Path(path).open("a", encoding="utf-8") as file:
        file.write(json.dumps([topic, message]) + "\n")


def read_new_statuses(file: IO[bytes]) -> Iterator[tuple[Topic, str]]:
    """Yields the topic and message of each line that was added since the last call."""
    line = file.readline()
    while line.endswith(b"\n"):
        topic, message = json.loads(line)
        yield topic, message
        line = file.readline()
    # A line that is still being written is left for the next call.
    file.seek(-len(line), os.SEEK_CUR)
