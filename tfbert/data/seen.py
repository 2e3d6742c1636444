"""The texts that a model has seen, kept as hashes.

A score on texts that the model trained on would be too high, so every run remembers its own texts
and those of the runs before it.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from pyarrow import ArrowException
from pyarrow.parquet import ParquetFile

from tfbert.data.duplicates import hash_texts, select_main_texts
from tfbert.data.records.row_files import name_row_file
from tfbert.io.output_file import atomic_file
from tfbert.runtime.choices import SPLITS
from tfbert.runtime.cleaning import clean_column, clean_texts
from tfbert.runtime.errors import TfbertError, listing
from tfbert.runtime.task import Task
from tfbert.runtime.texts import Texts, concatenate_texts, name_text_columns, select_texts

_FORMAT_VERSION = 2  # version 1 is the same, but has no hashes that keep accents

# Flips the bits of a stored hash that keeps accents. Otherwise a model that has seen a word without
# an accent would seem to have seen it with every accent.
_ACCENTS_KEPT = np.int64(0x5BD1_E995_9E37_79B9)

# Each text of a trained pair is known by itself too, for a later task that reads only that column.
_PART_OF_TRAIN = "part of train"
_ROLES = (*SPLITS, _PART_OF_TRAIN)
_NO_KEYS = np.zeros(0, np.int64)
_BATCH_ROWS = 8192


@dataclass(frozen=True)
class SeenTexts:
    """The hashes of the texts that one or more models have seen."""

    keys: Mapping[str, np.ndarray] = field(default_factory=dict)  # sorted, by split or other role
    unknown: tuple[str, ...] = ()  # the names of the models whose train texts are not known

    @property
    def is_empty(self) -> bool:
        """Whether no text is known."""
        return all(len(keys) == 0 for keys in self.keys.values())

    def splits_of(self, task: Task, texts: Texts) -> np.ndarray:
        """Returns the split in which each row was seen, or None.

        For a row that was in several splits, train takes precedence, and then dev.
        """
        splits = np.full(len(texts[0]), None, object)
        if self.is_empty:
            return splits
        texts = select_main_texts(task, clean_texts(task, texts))

        # Each assignment overrides those before it.
        if len(texts) > 1:
            for column in texts:
                is_filled = np.array([bool(text.strip()) for text in column], bool)
                splits[is_filled & self._contains("train", _hash_both_ways([column]))] = "train"
        keys = _hash_both_ways(texts)
        splits[self._contains(_PART_OF_TRAIN, keys)] = "train"
        for split in ("test", "dev", "train"):
            splits[self._contains(split, keys)] = split
        return splits

    def is_trained(self, task: Task, texts: Texts) -> np.ndarray:
        """Marks the rows that a model has trained on."""
        return self.splits_of(task, texts) == "train"

    def _contains(self, role: str, possible_keys: np.ndarray) -> np.ndarray:
        known = self.keys.get(role, _NO_KEYS)
        if len(known) == 0:
            return np.zeros(possible_keys.shape[1], bool)
        nearest = known[known.searchsorted(possible_keys).clip(max=len(known) - 1)]
        return (nearest == possible_keys).any(axis=0)


def _hash_both_ways(texts: Texts) -> np.ndarray:
    """Returns both hashes by which a model may remember each row, in the shape (2, rows)."""
    without_accents = hash_texts(texts)
    with_accents = without_accents.copy()
    rows = zip(*texts, strict=True)
    non_ascii = [index for index, row in enumerate(rows) if not "".join(row).isascii()]
    with_accents[non_ascii] = hash_texts(select_texts(texts, non_ascii), keeps_accents=True)
    return np.stack([without_accents, with_accents ^ _ACCENTS_KEPT])


def _hash_for_storage(texts: Texts, keeps_accents: bool) -> np.ndarray:
    """Returns the distinct hashes by which a model remembers these rows, sorted."""
    keys = hash_texts(texts, keeps_accents)
    if keeps_accents:
        keys = keys ^ _ACCENTS_KEPT
    return np.unique(keys)


def remember_texts(task: Task, split: str, texts: Texts) -> SeenTexts:
    """Hashes a split's texts, as they are and without HTML, as a later task may clean them."""
    html_rows = [index for index, row in enumerate(zip(*texts, strict=True)) if _may_be_html(row)]
    without_html = [clean_column(column, "html") for column in select_texts(texts, html_rows)]
    both_forms = concatenate_texts(texts, without_html)
    keys = {split: _hash_for_storage(select_main_texts(task, both_forms), task.keeps_accents)}
    if split == "train" and len(texts) > 1:
        single_texts = [text for column in both_forms for text in column]
        keys[_PART_OF_TRAIN] = _hash_for_storage([single_texts], task.keeps_accents)
    return SeenTexts(keys)


def _may_be_html(row: Iterable[str]) -> bool:
    return any("<" in text or "&" in text for text in row)


def remember_stored_texts(records: Path, task: Task, split: str) -> Iterator[SeenTexts]:
    """Yields the hashes of a split's texts in a record set, a batch at a time."""
    columns = name_text_columns(len(task.text))
    with ParquetFile(records / task.name / name_row_file(split)) as file:
        for batch in file.iter_batches(_BATCH_ROWS, columns=columns):
            yield remember_texts(task, split, [column.to_pylist() for column in batch.columns])


def merge_seen(parts: Iterable[SeenTexts]) -> SeenTexts:
    """Returns the union of several sets of seen texts."""
    parts = list(parts)
    keys = {}
    for role in _ROLES:
        keys_of_parts = [part.keys.get(role, _NO_KEYS) for part in parts]
        keys[role] = np.unique(np.concatenate([_NO_KEYS, *keys_of_parts]))
    unknown = dict.fromkeys(name for part in parts for name in part.unknown)
    return SeenTexts(keys, unknown=tuple(unknown))


def describe_unknown_texts(seen: SeenTexts) -> str:
    """Returns the warning that some models' train texts are not known."""
    return (
        f"It cannot be told which texts {listing(seen.unknown)} trained on. If any of them are "
        "scored here, the score is too high."
    )


def save_seen(path: Path, seen: SeenTexts) -> None:
    """Writes the hashes to a Parquet file."""
    parts = [pd.DataFrame({"key": seen.keys.get(role, ()), "role": role}) for role in _ROLES]
    frame = pd.concat(part.astype({"key": np.int64}) for part in parts)
    # pandas stores `attrs` as the file's metadata.
    frame.attrs = {"format_version": _FORMAT_VERSION, "unknown": list(seen.unknown)}
    with atomic_file(path) as partial:
        frame.to_parquet(partial, index=False, write_page_checksum=True)


def read_seen(path: Path) -> SeenTexts:
    """Reads the file that `save_seen` wrote, and refuses one that is damaged."""
    try:
        frame = pd.read_parquet(path, page_checksum_verification=True)
        version = frame.attrs["format_version"]
        unknown = tuple(frame.attrs["unknown"])
    except (ArrowException, OSError, KeyError) as error:
        raise TfbertError(f"{path} is cut short or damaged. Copy the run again.") from error
    if version > _FORMAT_VERSION:
        raise TfbertError(f"{path} has format version {version}. Upgrade tfbert.")
    keys = {role: frame["key"][frame["role"] == role].to_numpy() for role in _ROLES}
    return SeenTexts(keys, unknown)
