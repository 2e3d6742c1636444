"""Tags and the entities that they spell. Every scheme of prefixes is turned into BIO."""

import re
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

OUTSIDE = "O"
# E, L and M end or continue an entity, and S and U are one by themselves.
_PREFIXED = re.compile(r"([BIESLUM])(?:[-_](.+))?", re.IGNORECASE)
_SUFFIXED = re.compile(r"(.+)[-_]([BIESLUM])")


class Entity(NamedTuple):
    type: str
    first: int  # word
    end: int  # the word after its last


def has_prefixes(tags: Iterable[str]) -> bool:
    """Most do, so that a slip among them does not make plain tags of all."""
    others = {tag for tag in tags if tag.upper() != OUTSIDE}
    prefixed = [tag for tag in others if _PREFIXED.fullmatch(tag)]
    has_a_start = any(tag[1:] or tag.upper() == "B" for tag in prefixed)
    return has_a_start and 2 * len(prefixed) >= len(others)


@cache
def parted(tag: str) -> tuple[str, str] | None:
    """Its prefix and its type, if it has such."""
    if match := _PREFIXED.fullmatch(tag):
        return match[1].upper(), match[2] or ""
    return (OUTSIDE, "") if tag.upper() == OUTSIDE else None


def with_prefixes(tags: Collection[str]) -> dict[str, str]:
    """Where most are like ORG-B, each one's usual form. Among those, a dash is outside."""
    found = {tag: match for tag in tags if (match := _SUFFIXED.fullmatch(tag))}
    has_a_start = any(match[2] == "B" for match in found.values())
    if has_prefixes(tags) or not has_a_start or 2 * len(found) < len(set(tags) - {OUTSIDE, "-"}):
        return {}
    return {tag: f"{match[2]}-{match[1]}" for tag, match in found.items()} | {"-": OUTSIDE}


def bio_tag(prefix: str, type_: str) -> str:
    return f"{prefix}-{type_}" if type_ else prefix


def as_bio(tags: Iterable[tuple[str, str]]) -> list[str]:
    """As in conlleval, a tag that has nothing to continue begins an entity. So IOB1 is read too."""
    result, open_type = [], None
    for prefix, type_ in tags:
        begins = prefix in "BSU" or type_ != open_type
        result.append(OUTSIDE if prefix == OUTSIDE else bio_tag("B" if begins else "I", type_))
        open_type = type_ if prefix in "BIM" else None
    return result


@cache
def is_bio(classes: tuple[str, ...]) -> bool:
    return has_prefixes(classes)


def has_entities(classes: tuple[str, ...]) -> bool:
    """Parts of speech have none, as no word is outside."""
    return OUTSIDE in classes


def type_of(classes: tuple[str, ...], tag: str) -> str:
    return tag[2:] if is_bio(classes) and tag != OUTSIDE else tag


def entities(classes: tuple[str, ...], tags: Sequence[str]) -> list[Entity]:
    """Plain tags with an O among them make an entity of each run. Without one, of each word."""
    found: list[Entity] = []
    bio, joins = is_bio(classes), has_entities(classes)
    for n, tag in enumerate(tags):
        if tag == OUTSIDE:
            continue
        type_ = tag[2:] if bio else tag
        may_go_on = joins and not (bio and tag.startswith("B"))
        if may_go_on and found and found[-1].end == n and found[-1].type == type_:
            found[-1] = found[-1]._replace(end=n + 1)
        else:
            found.append(Entity(type_, n, n + 1))
    return found


@cache
def inside_of(classes: tuple[str, ...]) -> np.ndarray:
    """(before, after): whether the second tag continues an entity that has the first."""
    if not is_bio(classes):
        return np.eye(len(classes), dtype=bool) & has_entities(classes)
    parts = [parted(tag) or (OUTSIDE, "") for tag in classes]
    return np.array([[a in "BIM" and b in "IELM" and x == y for b, y in parts] for a, x in parts])


@cache
def transitions(classes: tuple[str, ...]) -> np.ndarray:
    """(before, after): 0 where the one tag may follow the other. A text starts as after tag 0."""
    is_free = np.array([not (is_bio(classes) and tag[0] == "I") for tag in classes])
    return np.where(is_free | inside_of(classes), 0, -np.inf).astype(np.float32)


@cache
def continuations(classes: tuple[str, ...]) -> np.ndarray:
    """(a piece's tag, that of a later word within it): 0 where the one continues the other."""
    is_kept = np.diag([not is_bio(classes) or tag == OUTSIDE for tag in classes])
    return np.where(is_kept | inside_of(classes), 0, -20).astype(np.float32)


def best_tags(classes: tuple[str, ...], scores: np.ndarray) -> np.ndarray:
    """The valid sequence with the highest sum of scores, by Viterbi's algorithm."""
    allowed, path = transitions(classes), scores.argmax(axis=1)
    if not allowed[np.r_[0, path][:-1], path].any():
        return path
    totals, sources = allowed[0] + scores[0], []
    for word in scores[1:]:
        options = totals[:, None] + allowed
        sources.append(options.argmax(axis=0))
        totals = options.max(axis=0) + word
    backwards = [totals.argmax()]
    for source in reversed(sources):
        backwards.append(source[backwards[-1]])
    return np.array(backwards[::-1])


def repaired(classes: tuple[str, ...], ids: np.ndarray) -> list[str]:
    """Valid BIO tags with the entities that any tags of the classes spell."""
    tags = [classes[index] for index in ids]
    return as_bio(parted(tag) or (OUTSIDE, "") for tag in tags) if is_bio(classes) else tags
