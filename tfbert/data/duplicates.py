"""Finds duplicates, by hashing the words and punctuation marks of a text."""

import hashlib
import re
import unicodedata

import numpy as np

from tfbert.runtime.cleaning import clean_texts
from tfbert.runtime.task import Task
from tfbert.runtime.texts import Texts
from tfbert.runtime.words import CJK

_ACCENTS = re.compile("[\u0300-\u036f]")
_INVISIBLE = re.compile("[\xad\u200b-\u200f\u2060\ufeff]")  # BERT's tokenizer deletes these
# A space that separates no two words, since a mark or a Chinese character is a word by itself.
_REDUNDANT_SPACE = re.compile(rf" (?:(?=[\W_{CJK}])|(?<=[\W_{CJK}] ))")
_MAX_SHORT_TEXT_CHARACTERS = 24


def hash_texts(texts: Texts, keeps_accents: bool = False) -> np.ndarray:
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
    return _REDUNDANT_SPACE.sub("", " ".join(text.casefold().split()))


def hash_task_rows(task: Task, texts: Texts) -> np.ndarray:
    """Returns the hash by which the task's rows are duplicates, from their raw texts."""
    main_texts = select_main_texts(task, clean_texts(task, texts))
    return hash_texts(main_texts, task.keeps_accents)


def select_main_texts(task: Task, texts: Texts) -> Texts:
    """Returns the columns that decide whether rows are duplicates: the main one, or else all.

    One review under two products' names is still one review. A row whose main text is blank is
    known by all of its texts.
    """
    main = task.main_text
    if main is None:
        return texts
    rows = zip(*texts, strict=True)
    return [[row[main] if row[main].strip() else " ".join(row) for row in rows]]


def find_main_column(texts: Texts) -> int | None:
    """Returns the index of the column with the most distinct text, or None if none stands out.

    A pair has a main column only if its other column holds just a few words.
    """
    if len(texts) < 2:
        return None
    if len(texts) == 2:
        shorter, longer = sorted(np.median(list(map(len, column))) for column in texts)
        if not shorter <= _MAX_SHORT_TEXT_CHARACTERS < longer / 2:
            return None
    distinct_characters = [sum(map(len, set(column))) for column in texts]
    return int(np.argmax(distinct_characters))
