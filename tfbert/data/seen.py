"""Copies of a text, and the texts that a model has seen, as hashes.

A score on texts that it trained on would flatter.
"""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from pyarrow import ArrowException
from pyarrow.parquet import ParquetFile

from tfbert.io.files import whole_file
from tfbert.runtime.cells import joined_texts, taken
from tfbert.runtime.config import SPLITS, Task, Texts, text_columns
from tfbert.runtime.errors import TfbertError, listing
from tfbert.runtime.tokenizer import CJK, clean_texts, cleaned

_SEEN_VERSION = 2  # version 1 is the same, but has no hashes that keep accents

_ACCENTS = re.compile("[\u0300-\u036f]")
_INVISIBLE = re.compile("[\xad\u200b-\u200f\u2060\ufeff]")  # BERT's tokenizer deletes these
# Flips the bits of a stored hash that keeps accents. Otherwise a model that has seen a word without
# an accent would seem to have seen it with every accent.
_ACCENTS_KEPT = np.int64(0x5BD1_E995_9E37_79B9)
# A space that parts no two words, since a mark or a Chinese character is a word by itself.
_IDLE_SPACE = re.compile(rf" (?:(?=[\W_{CJK}])|(?<=[\W_{CJK}] ))")

# Each text of a trained pair is known by itself too, for a later task that reads only that column.
PART = "part of train"
ROLES = (*SPLITS, PART)
_NO_KEYS = np.zeros(0, np.int64)
_ROWS_AT_ONCE = 8192
_SHORT = 24  # characters


def copy_keys(texts: Sequence[Sequence[str]], keeps_accents: bool = False) -> np.ndarray:
    """Returns a hash for each row. Duplicates, which have the same words and marks, share it.

    Case, spacing and a pair's order do not count, and by default accents do not either. Runs store
    these hashes, so they never change.
    """
    digests = []
    for row in zip(*texts, strict=True):
        normalized = "\n".join(sorted(_normalize(text, keeps_accents) for text in row))
        digests.append(hashlib.blake2b(normalized.encode(errors="replace"), digest_size=8).digest())
    return np.frombuffer(bytearray().join(digests), "<i8")


def _normalize(text: str, keeps_accents: bool) -> str:
    if not text.isascii():
        if keeps_accents:
            text = unicodedata.normalize("NFKC", text)
        else:
            text = _ACCENTS.sub("", unicodedata.normalize("NFKD", text))
        text = _INVISIBLE.sub("", text)
    return _IDLE_SPACE.sub("", " ".join(text.casefold().split()))


def _stored_keys(texts: Texts, keeps_accents: bool) -> np.ndarray:
    """Returns the hashes by which a model remembers these rows."""
    keys = copy_keys(texts, keeps_accents)
    return keys ^ _ACCENTS_KEPT if keeps_accents else keys


def _possible_keys(texts: Texts) -> np.ndarray:
    """Returns both hashes by which a model may remember each row, in the shape (2, rows)."""
    without_accents = copy_keys(texts)
    with_accents = without_accents.copy()
    rows = [n for n, row in enumerate(zip(*texts, strict=True)) if not "".join(row).isascii()]
    with_accents[rows] = copy_keys(taken(texts, rows), keeps_accents=True)
    return np.stack([without_accents, with_accents ^ _ACCENTS_KEPT])


def main_texts(task: Task, texts: Texts) -> Texts:
    """What makes rows copies. One review under two products' names is still one review."""
    if (main := task.main_text) is None:
        return texts
    return [[row[main] if row[main].strip() else " ".join(row) for row in zip(*texts, strict=True)]]


def row_keys(task: Task, texts: Texts) -> np.ndarray:
    """Returns the hash by which the task's rows are duplicates, from their raw texts."""
    deciding = main_texts(task, clean_texts(task, texts))
    return copy_keys(deciding, task.keeps_accents)


def main_column(texts: Texts) -> int | None:
    """That with the most distinct text. A pair has one only if the other is just a few words."""
    sizes = [np.median([len(text) for text in column]) for column in texts]
    if len(texts) < 2 or (len(texts) == 2 and not min(sizes) <= _SHORT < max(sizes) / 2):
        return None
    return int(np.argmax([sum(map(len, set(column))) for column in texts]))


@dataclass(frozen=True)
class SeenTexts:
    keys: Mapping[str, np.ndarray] = field(default_factory=dict)  # sorted, by role
    unknown: tuple[str, ...] = ()  # the models whose train texts cannot be told

    @property
    def is_empty(self) -> bool:
        return not any(map(len, self.keys.values()))

    def splits_of(self, task: Task, texts: Texts) -> np.ndarray:
        """The split that each row was in, or None. Train goes first, and then dev."""
        found = np.full(len(texts[0]), None, object)
        if self.is_empty:
            return found
        texts = main_texts(task, [cleaned(column, task.clean) for column in texts])
        if texts[1:]:
            for column in texts:
                is_filled = np.array([bool(text.strip()) for text in column], bool)
                found[is_filled & self._has("train", _possible_keys([column]))] = "train"
        keys = _possible_keys(texts)
        for role in (PART, "test", "dev", "train"):
            found[self._has(role, keys)] = "train" if role == PART else role
        return found

    def is_trained(self, task: Task, texts: Texts) -> np.ndarray:
        return self.splits_of(task, texts) == "train"

    def _has(self, role: str, possible_keys: np.ndarray) -> np.ndarray:
        known = self.keys.get(role, _NO_KEYS)
        if not len(known):
            return np.zeros(possible_keys.shape[1], bool)
        nearest = known[known.searchsorted(possible_keys).clip(max=len(known) - 1)]
        return (nearest == possible_keys).any(axis=0)


def seen_in(task: Task, split: str, texts: Texts) -> SeenTexts:
    """Hashes a split's texts, as they are and without HTML, as a later task may clean them."""
    marked = [row for row in zip(*texts, strict=True) if any("<" in t or "&" in t for t in row)]
    without_html = [cleaned([row[n] for row in marked], "html") for n in range(len(texts))]
    both_forms = joined_texts(texts, without_html)
    keys = {split: np.unique(_stored_keys(main_texts(task, both_forms), task.keeps_accents))}
    if split == "train" and texts[1:]:
        cells = [text for column in both_forms for text in column]
        keys[PART] = np.unique(_stored_keys([cells], task.keeps_accents))
    return SeenTexts(keys)


def all_seen(parts: Iterable[SeenTexts]) -> SeenTexts:
    parts = list(parts)
    keys = {
        role: np.unique(np.concatenate([_NO_KEYS, *(p.keys.get(role, _NO_KEYS) for p in parts)]))
        for role in ROLES
    }
    return SeenTexts(keys, tuple(dict.fromkeys(name for each in parts for name in each.unknown)))


def cannot_be_told(seen: SeenTexts) -> str:
    return (
        f"It cannot be told which texts {listing(seen.unknown)} trained on. If any of them are "
        "scored here, the score is too high."
    )


def save_seen(path: Path, seen: SeenTexts) -> None:
    parts = [pd.DataFrame({"key": seen.keys.get(role, ()), "role": role}) for role in ROLES]
    frame = pd.concat(part.astype({"key": np.int64}) for part in parts)
    frame.attrs = {"format_version": _SEEN_VERSION, "unknown": list(seen.unknown)}
    with whole_file(path) as partial:
        frame.to_parquet(partial, index=False, write_page_checksum=True)


def read_seen(path: Path) -> SeenTexts:
    try:
        frame = pd.read_parquet(path, page_checksum_verification=True)
        version, unknown = frame.attrs["format_version"], tuple(frame.attrs["unknown"])
    except (ArrowException, OSError, KeyError) as error:
        raise TfbertError(f"{path} is cut short or damaged. Copy the run again.") from error
    if version > _SEEN_VERSION:
        raise TfbertError(f"{path} has format version {version}. Upgrade tfbert.")
    return SeenTexts({r: frame["key"][frame["role"] == r].to_numpy() for r in ROLES}, unknown)


def seen_in_records(records: Path, task: Task, split: str) -> Iterator[SeenTexts]:
    with ParquetFile(records / task.name / f"{split}.parquet") as file:
        for batch in file.iter_batches(_ROWS_AT_ONCE, columns=text_columns(len(task.text))):
            yield seen_in(task, split, [column.to_pylist() for column in batch.columns])
