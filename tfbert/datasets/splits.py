"""Seeded splits that keep the copies of a text together."""

import hashlib
import re
import unicodedata
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from tfbert.text.wordpiece import CJK

# Accents, and the invisible characters that BERT's tokenizer deletes.
_UNSEEN = re.compile("[\u0300-\u036f\xad\u200b-\u200f\u2060\ufeff]")
# A space that parts no two words, since a mark or a Chinese character is a word by itself.
_IDLE_SPACE = re.compile(rf" (?:(?=[\W_{CJK}])|(?<=[\W_{CJK}] ))")
_MOST_HELD_OUT = 0.5  # of the rows that are still free, to make up for those that are not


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


def assign_splits(
    groups: np.ndarray,
    classes: np.ndarray,
    shares: Mapping[str, float],
    seed: int,
    settled: Sequence[str | None] = (),
) -> np.ndarray:
    """Each row's split. A group stays whole, every class reaches train, and the rest is train.

    Each split gets its share of every class, as nearly as whole groups allow. `settled` has the
    split of each row that has its place already, and None for the others.
    """
    rng = np.random.default_rng(seed)
    _, first_rows, groups, sizes = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    given = np.array(settled or [None] * len(groups), dtype=object)[first_rows]
    # Spread each class's groups evenly over [0, 1), so that any stretch holds all classes fairly.
    drawn = pd.Series(rng.random(len(sizes))).groupby(classes[first_rows])
    position = ((drawn.rank() - rng.random(len(sizes))) / drawn.transform("size")).to_numpy()
    position = position + np.where(given == "train", 1, np.where(pd.isna(given), 0, -1))
    kept_for_train = set(pd.Series(position[groups], groups).groupby(classes).idxmax())

    room = {split: round(share * len(groups)) for split, share in shares.items()}
    # Where most rows are bound to train, dev and test must not take all that is new.
    free = sizes[pd.isna(given)].sum() * max(_MOST_HELD_OUT / (sum(shares.values()) or 1), 1)
    for split, share in shares.items():
        room[split] = min(room[split], sizes[given == split].sum() + round(share * free))
    splits = np.full(len(sizes), "train", dtype=object)
    for group in np.argsort(position, kind="stable"):
        split = given[group] or next((name for name in room if sizes[group] <= room[name]), "train")
        if shares.get(split) and group not in kept_for_train:
            splits[group] = split
            room[split] -= sizes[group]
    return splits[groups]
