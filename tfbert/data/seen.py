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
from tfbert.runtime.config import SPLITS, Task, Texts, text_columns
from tfbert.runtime.errors import TfbertError, listing
from tfbert.runtime.tokenizer import CJK, cleaned

_SEEN_VERSION = 1

# Accents, and the invisible characters that BERT's tokenizer deletes.
_UNSEEN = re.compile("[\u0300-\u036f\xad\u200b-\u200f\u2060\ufeff]")
# A space that parts no two words, since a mark or a Chinese character is a word by itself.
_IDLE_SPACE = re.compile(rf" (?:(?=[\W_{CJK}])|(?<=[\W_{CJK}] ))")

# Each text of a trained pair is known by itself too, for a later task that reads only that column.
PART = "part of train"
ROLES = (*SPLITS, PART)
_NO_KEYS = np.zeros(0, np.int64)
_ROWS_AT_ONCE = 8192
_SHORT = 24  # characters


def copy_keys(texts: Sequence[Sequence[str]]) -> np.ndarray:
    """A hash for each row, shared by copies: rows with the same words and marks.

    Case, accents, spacing and a pair's order do not count. Runs store these, so they never change.
    """
    rows = ("\n".join(sorted(map(_plain, row))) for row in zip(*texts, strict=True))
    digests = (hashlib.blake2b(row.encode(errors="replace"), digest_size=8) for row in rows)
    return np.frombuffer(bytearray().join(each.digest() for each in digests), "<i8")


def _plain(text: str) -> str:
    if not text.isascii():
        text = _UNSEEN.sub("", unicodedata.normalize("NFKD", text))
    return _IDLE_SPACE.sub("", " ".join(text.casefold().split()))


def main_texts(task: Task, texts: Texts) -> Texts:
    """What makes rows copies. One review under two products' names is still one review."""
    if (main := task.main_text) is None:
        return texts
    return [[row[main] if row[main].strip() else " ".join(row) for row in zip(*texts, strict=True)]]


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
                found[is_filled & self._has("train", copy_keys([column]))] = "train"
        keys = copy_keys(texts)
        for role in (PART, "test", "dev", "train"):
            found[self._has(role, keys)] = "train" if role == PART else role
        return found

    def is_trained(self, task: Task, texts: Texts) -> np.ndarray:
        return self.splits_of(task, texts) == "train"

    def _has(self, role: str, keys: np.ndarray) -> np.ndarray:
        if not len(known := self.keys.get(role, _NO_KEYS)):
            return np.zeros(len(keys), bool)
        return known[known.searchsorted(keys).clip(max=len(known) - 1)] == keys


def seen_in(task: Task, split: str, texts: Texts) -> SeenTexts:
    """As they are and without their HTML, since a later task may have another clean-up."""
    marked = [row for row in zip(*texts, strict=True) if any("<" in t or "&" in t for t in row)]
    forms = [texts, [cleaned([row[n] for row in marked], "html") for n in range(len(texts))]]
    keys = {split: np.unique(np.concatenate([copy_keys(main_texts(task, f)) for f in forms]))}
    if split == "train" and texts[1:]:
        keys[PART] = np.unique(copy_keys([[text for form in forms for c in form for text in c]]))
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
