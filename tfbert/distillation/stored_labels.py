"""The teachers' labels on disk, a few hundred texts to a file, so that none is paid for twice."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from pyarrow import ArrowException

from tfbert.data.records.manifest import RECORDS_FOLDER
from tfbert.data.records.row_files import get_texts, key_by_column
from tfbert.distillation.real_texts import RealTexts
from tfbert.io.cache_keys import spell_cache_key
from tfbert.io.console import warn
from tfbert.io.files import slugify
from tfbert.io.output_file import atomic_file
from tfbert.runtime.arrays import array_to_column, column_to_array
from tfbert.runtime.texts import Texts, concatenate_texts

LABELS_FOLDER = RECORDS_FOLDER / "teacher-labels"
_FORMAT_VERSION = 1


class Shard(NamedTuple):
    """The contents of one file."""

    texts: Texts
    labels: np.ndarray  # soft labels or, for tags and answers, ordinary ones as JSON
    seconds: float  # that the teachers took
    vectors: np.ndarray | None = None  # of the first teacher, in float16, if the student is pruned


def name_labels_folder(real: RealTexts, teacher_digests: Sequence[str], seed: int) -> Path:
    """Returns a task's folder, which is named after all that its labels depend on.

    So no stored label is ever stale.
    """
    task = real.task
    key = (list(teacher_digests), task.identity, task.symmetric, seed, len(real.labels))
    texts = concatenate_texts(real.labelled, real.unlabelled)
    digest = hashlib.sha256()
    for part in (spell_cache_key(key).encode(), json.dumps(texts).encode(), real.held_out.digest):
        digest.update(hashlib.sha256(part).digest())
    return LABELS_FOLDER / f"{slugify(task.name)}-v{_FORMAT_VERSION}-{digest.hexdigest()[:16]}"


def locate_shard(folder: Path, number: int) -> Path:
    """Returns the path of a folder's shard. They count from 0."""
    return folder / f"{number:05d}.parquet"


def write_shard(path: Path, shard: Shard) -> None:
    """Writes a shard, whole or not at all."""
    frame = pd.DataFrame(key_by_column(shard.texts) | {"label": array_to_column(shard.labels)})
    if shard.vectors is not None:
        frame["vector"] = [vector.astype("<f2").tobytes() for vector in shard.vectors]
    frame.attrs = {"format_version": _FORMAT_VERSION, "seconds": shard.seconds}
    with atomic_file(path) as partial:
        frame.to_parquet(partial, index=False, write_page_checksum=True)


def read_shard(path: Path) -> Shard | None:
    """Returns a stored shard, or None if it is missing or damaged."""
    if not path.is_file():
        return None
    try:
        frame = pd.read_parquet(path, page_checksum_verification=True)
    except (ArrowException, OSError):
        warn(f"{path} is damaged, so the teacher labels its texts again.")
        return None
    vectors = None
    if "vector" in frame:
        vectors = np.frombuffer(b"".join(frame["vector"]), "<f2").reshape(len(frame), -1)
    return Shard(get_texts(frame), column_to_array(frame["label"]), frame.attrs["seconds"], vectors)
