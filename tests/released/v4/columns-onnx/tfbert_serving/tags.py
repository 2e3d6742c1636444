"""Tagging schemes, and the entities that a sequence of tags spells.

Every scheme of prefixes (IOB1, BIO, BIOES, BILOU and BMES) is converted to BIO. Tags without
prefixes, such as parts of speech, are called plain. `classes` is the tuple of a task's tags.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

OUTSIDE = "O"

# B begins an entity, I and M continue it, E and L end it, and S and U are an entity of one word.
_STARTING_PREFIXES = "BSU"
_CONTINUING_PREFIXES = "IELM"
_UNFINISHED_PREFIXES = "BIM"  # after which the entity may go on

_PREFIXED_TAG = re.compile(r"([BIESLUM])(?:[-_](.+))?", re.IGNORECASE)  # B-ORG, or a bare B
_SUFFIXED_TAG = re.compile(r"(.+)[-_]([BIESLUM])")  # ORG-B

# The score of a word's tag, if it does not continue the tag of the token that holds the word.
_DISCONTINUITY_SCORE = -20


class Entity(NamedTuple):
    """An entity, with its place in words."""

    type: str
    first: int  # the index of its first word
    end: int  # the index of the word after its last


def has_prefixes(tags: Iterable[str]) -> bool:
    """Returns whether tags follow a scheme such as BIO.

    Half of the distinct tags are enough, so that a typing slip does not make all of them plain.
    """
    entity_tags = {tag for tag in tags if tag.upper() != OUTSIDE}
    prefixed = [tag for tag in entity_tags if _PREFIXED_TAG.fullmatch(tag)]
    # Single letters without a B among them, such as S, M and L, are plain tags.
    can_start_entity = any(len(tag) > 1 or tag.upper() == "B" for tag in prefixed)
    return can_start_entity and 2 * len(prefixed) >= len(entity_tags)


@cache
def is_bio(classes: tuple[str, ...]) -> bool:
    """Returns whether a task's tags have prefixes. Unlike `has_prefixes`, it is cached."""
    return has_prefixes(classes)


def has_entities(classes: tuple[str, ...]) -> bool:
    """Returns whether tags mark entities. Parts of speech do not, as no word is outside."""
    return OUTSIDE in classes


@cache
def split_tag(tag: str) -> tuple[str, str] | None:
    """Returns a tag's prefix and entity type, such as ("B", "ORG"), or None for a plain tag."""
    match = _PREFIXED_TAG.fullmatch(tag)
    if match:
        return match[1].upper(), match[2] or ""
    if tag.upper() == OUTSIDE:
        return OUTSIDE, ""
    return None


def _split_tag_or_outside(tag: str) -> tuple[str, str]:
    return split_tag(tag) or (OUTSIDE, "")


def join_tag(prefix: str, entity_type: str) -> str:
    """Returns the tag with this prefix and entity type. The type may be empty."""
    return f"{prefix}-{entity_type}" if entity_type else prefix


def get_entity_type(classes: tuple[str, ...], tag: str) -> str:
    """Returns a tag without its BIO prefix. A plain tag is its own type."""
    return tag[2:] if is_bio(classes) and tag != OUTSIDE else tag


def map_suffixed_tags(tags: Collection[str]) -> dict[str, str]:
    """Returns the prefixed form of each tag if most are written like ORG-B, and else nothing.

    In that scheme, a dash marks a word outside all entities.
    """
    prefixed_forms = {}
    has_beginning = False
    for tag in tags:
        match = _SUFFIXED_TAG.fullmatch(tag)
        if match:
            entity_type, prefix = match.groups()
            prefixed_forms[tag] = join_tag(prefix, entity_type)
            if prefix == "B":
                has_beginning = True
    entity_tags = set(tags) - {OUTSIDE, "-"}
    most_are_suffixed = 2 * len(prefixed_forms) >= len(entity_tags)
    if has_beginning and most_are_suffixed and not has_prefixes(tags):
        return prefixed_forms | {"-": OUTSIDE}
    return {}


def convert_to_bio(tags: Iterable[tuple[str, str]]) -> list[str]:
    """Returns the BIO tags for a sequence of (prefix, entity type) in any scheme.

    As in conlleval, a tag that has nothing to continue begins an entity. So IOB1 is read too.
    """
    bio_tags = []
    open_type = None
    for prefix, entity_type in tags:
        if prefix == OUTSIDE:
            bio_tags.append(OUTSIDE)
        elif prefix in _STARTING_PREFIXES or entity_type != open_type:
            bio_tags.append(join_tag("B", entity_type))
        else:
            bio_tags.append(join_tag("I", entity_type))
        open_type = entity_type if prefix in _UNFINISHED_PREFIXES else None
    return bio_tags


def decode_tag_ids(classes: tuple[str, ...], ids: np.ndarray) -> list[str]:
    """Returns the tags with these ids. Prefixed tags become valid BIO with the same entities."""
    tags = [classes[index] for index in ids]
    if not is_bio(classes):
        return tags
    return convert_to_bio(_split_tag_or_outside(tag) for tag in tags)


def find_entities(classes: tuple[str, ...], tags: Sequence[str]) -> list[Entity]:
    """Returns the entities that a sequence of BIO or plain tags spells.

    If plain tags include O, each run of one tag is an entity. Without O, each word is one.
    """
    uses_bio = is_bio(classes)
    joins_words = has_entities(classes)
    entities: list[Entity] = []
    for index, tag in enumerate(tags):
        if tag == OUTSIDE:
            continue
        entity_type = tag[2:] if uses_bio else tag
        begins_entity = uses_bio and tag.startswith("B")
        if joins_words and entities and not begins_entity:
            previous = entities[-1]
            if previous.end == index and previous.type == entity_type:
                entities[-1] = previous._replace(end=index + 1)
                continue
        entities.append(Entity(entity_type, first=index, end=index + 1))
    return entities


@cache
def build_continuation_mask(classes: tuple[str, ...]) -> np.ndarray:
    """Returns whether one tag continues the entity of another, indexed by (earlier, later)."""
    if not is_bio(classes):
        return np.eye(len(classes), dtype=bool) & has_entities(classes)
    parts = [_split_tag_or_outside(tag) for tag in classes]
    mask = []
    for earlier_prefix, earlier_type in parts:
        is_open = earlier_prefix in _UNFINISHED_PREFIXES
        row = [
            is_open and later_prefix in _CONTINUING_PREFIXES and later_type == earlier_type
            for later_prefix, later_type in parts
        ]
        mask.append(row)
    return np.array(mask)


@cache
def build_transition_scores(classes: tuple[str, ...]) -> np.ndarray:
    """Returns 0 where one tag may follow another and -inf elsewhere, indexed by (earlier, later).

    The first word of a text counts as following the tag with id 0.
    """
    needs_open_entity = np.array([is_bio(classes) and tag[0] == "I" for tag in classes], bool)
    is_allowed = ~needs_open_entity | build_continuation_mask(classes)
    return np.where(is_allowed, 0, -np.inf).astype(np.float32)


@cache
def build_within_token_scores(classes: tuple[str, ...]) -> np.ndarray:
    """Returns the scores for a word that has no token of its own, but lies within an earlier one.

    They are indexed by (the token's tag, the word's tag), and are 0 where the word's tag continues
    the token's. O continues O, and a plain tag continues itself.
    """
    continues_itself = np.diag([not is_bio(classes) or tag == OUTSIDE for tag in classes])
    continues = continues_itself | build_continuation_mask(classes)
    return np.where(continues, 0, _DISCONTINUITY_SCORE).astype(np.float32)


def find_best_tags(classes: tuple[str, ...], scores: np.ndarray) -> np.ndarray:
    """Returns the valid sequence of tag ids with the highest total score, by Viterbi's algorithm.

    `scores` is (words, tags).
    """
    transitions = build_transition_scores(classes)

    # Usually the best tags of the single words already form a valid sequence.
    greedy_path = scores.argmax(axis=1)
    previous_tags = np.concatenate(([0], greedy_path))[:-1]
    if not transitions[previous_tags, greedy_path].any():
        return greedy_path

    best_totals = transitions[0] + scores[0]  # (tags,): of the best path that ends in each tag
    backpointers = []
    for word_scores in scores[1:]:
        totals = best_totals[:, None] + transitions  # (earlier, later)
        backpointers.append(totals.argmax(axis=0))
        best_totals = totals.max(axis=0) + word_scores

    reversed_path = [best_totals.argmax()]
    for best_previous in reversed(backpointers):
        reversed_path.append(best_previous[reversed_path[-1]])
    return np.array(reversed_path[::-1])
