"""The teachers' labels on disk, a few hundred texts to a file, so that none is paid for twice."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from pyarrow import ArrowException

from tfbert.console import warn
from tfbert.datasets.examples import texts_of
from tfbert.files import slug
from tfbert.outputs import whole_file
from tfbert.records.record_set import RECORDS_FOLDER
from tfbert.tables.arrays import as_array, as_column
from tfbert.tasks import TEXT_COLUMNS, Texts

LABELS_FOLDER = RECORDS_FOLDER / "teacher-labels"
_VERSION = 1


class Shard(NamedTuple):
    texts: Texts
    labels: np.ndarray  # soft ones or, of a task that reads every token, its own as JSON
    seconds: float  # that the teachers took


def shard_folder(task: str, causes: Iterable[bytes]) -> Path:
    """Named after all that its contents depend on, so it is never stale."""
    digest = hashlib.sha256(b"".join(hashlib.sha256(each).digest() for each in causes))
    return LABELS_FOLDER / f"{slug(task)}-v{_VERSION}-{digest.hexdigest()[:16]}"


def shard_file(folder: Path, number: int) -> Path:
    return folder / f"{number:05d}.parquet"


def write_shard(path: Path, shard: Shard) -> None:
    columns = dict(zip(TEXT_COLUMNS, shard.texts, strict=False))
    frame = pd.DataFrame(columns | {"label": as_column(shard.labels)})
    frame.attrs = {"format_version": _VERSION, "seconds": shard.seconds}
    with whole_file(path) as partial:
        frame.to_parquet(partial, index=False, write_page_checksum=True)


def read_shard(path: Path) -> Shard | None:
    if not path.is_file():
        return None
    try:
        frame = pd.read_parquet(path, page_checksum_verification=True)
    except (ArrowException, OSError):
        warn(f"{path} is damaged, so the teacher labels its texts again.")
        return None
    return Shard(texts_of(frame), as_array(frame["label"]), frame.attrs["seconds"])
