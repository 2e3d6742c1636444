"""Warns of labels that look like mistakes: typing slips, marks for no label, or a wrong column.

`counts` is always the number of rows of each class, by its name, with the commonest class first.
"""

import re
import shlex
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from tfbert.kinds.label_spelling import (
    MISSING_VALUE_WORDS,
    are_numbers,
    format_missing_label_flag,
    make_class_key,
    parse_number,
    quote_labels,
)
from tfbert.kinds.multilabel_cells import DEFAULT_SEPARATORS
from tfbert.runtime.errors import counted, listing
from tfbert.runtime.task import Task

if TYPE_CHECKING:
    import pandas as pd

# Takes some rows of a task, and returns their file and lines for a message.
LocateRows = Callable[[Any], str]
# The same for the rows of some classes, given their names.
_LocateClasses = Callable[[list[str]], str]

# With more classes than this, numbers look like quantities, and long names like texts.
_MANY_CLASSES = 20
_LONG_NAME_WORDS = 8
# With at least this many classes, and fewer than two rows a class, the labels look like ids.
_MIN_CLASSES_FOR_IDS = 10
# Where most classes have fewer rows than this, a class with one row is no sign of a slip.
_MIN_USUAL_ROWS = 3
# A slip has at most this share of the rows of the right spelling.
_MAX_SLIP_SHARE = 0.1
# The share of all rows from which -1 is taken as one end of a scale, such as -1, 0, 1.
_MIN_SCALE_END_SHARE = 0.15

# Values that often mean that a row has no label. "none" is left out, as it is often a real class.
_NO_LABEL_MARKS = {"-1", "-", "--", "?", "unlabeled", "unlabelled", "unsup"}
_NO_LABEL_MARKS |= MISSING_VALUE_WORDS - {"none"}

# Patterns for what may stand between the labels in a cell. A multi-label task splits at the first
# by default, and the others need --label_separator.
_SEPARATOR_PATTERNS = (DEFAULT_SEPARATORS, "#", "/", r"\+", "&", " ")
_PRINTED_LIST = re.compile(r"\[.*]|\{.*]}", re.DOTALL)  # alone, or at the end of a dict

# Accents, quotes, a final stop, and the gaps between words.
_MINOR_DIFFERENCE = re.compile(r"""[\u0300-\u036f"']|[.!]$|(?<=\D)[ _-](?=\w)""")
_MIN_LETTERS_FOR_TYPO = 4  # shorter words are often a letter apart by chance


class _Suspicion(NamedTuple):
    """A warning, with the names of the classes that it is about."""

    classes: list[str]
    message: str


def list_class_warnings(task: Task, rows: "pd.DataFrame", locate_rows: LocateRows) -> list[str]:
    """Returns the warnings for a task with one class for each row.

    `rows` has each row's class under `label`, its spelling in the table under `cell`, and under
    `is_named` whether --classes names that class.
    """
    counts = rows["label"].value_counts()
    spelling_warnings = _describe_merged_spellings(rows)
    # A class that the user has named in --classes is meant, however few its rows.
    named_classes = set(rows["label"][rows["is_named"]])
    unnamed_counts = counts.drop(list(named_classes))
    if unnamed_counts.empty:
        return spelling_warnings

    # If the whole column is misread, all else that could be said of its classes is noise.
    column_warning = _describe_multilabel_column(task, counts)
    if column_warning is None:
        column_warning = _describe_column_without_classes(task, unnamed_counts)
    if column_warning is not None:
        return [column_warning, *spelling_warnings]

    locate = partial(_locate_classes, rows, locate_rows)
    suspicions = [
        *_find_words_among_numbers(counts, locate),
        *_find_no_label_marks(counts, locate),
        *_find_near_spellings(counts, locate, named_classes),
    ]
    warnings = []
    explained = set(named_classes)  # a class gets no second warning
    for suspicion in suspicions:
        if not explained.issuperset(suspicion.classes):
            explained.update(suspicion.classes)
            warnings.append(suspicion.message)

    singletons = [name for name in counts.index[counts == 1] if name not in explained]
    if singletons and counts.median() >= _MIN_USUAL_ROWS:
        singleton_rows = rows[rows["label"].isin(singletons)]
        verb = "has" if len(singletons) == 1 else "have"
        warnings.append(
            f"Of {len(counts):,} classes, {len(singletons):,} {verb} only one row: "
            f"{quote_labels(singleton_rows['label'])} ({locate_rows(singleton_rows)}). "
            "Look for a typing slip or an unquoted separator there, or add examples."
        )
    return warnings + spelling_warnings


def list_name_warnings(
    rows: "pd.DataFrame", names: Iterable[Iterable[str]], locate_rows: LocateRows, noun: str
) -> list[str]:
    """Returns the warnings for a task whose rows have several labels, or several entity types.

    `names` has those of each row, and `noun` is what the messages call one of them.
    """
    names_by_row = [sorted(set(row_names)) for row_names in names]
    one_row_per_name = rows.assign(label=names_by_row).explode("label").dropna(subset="label")
    counts = one_row_per_name["label"].value_counts()
    locate = partial(_locate_classes, one_row_per_name, locate_rows)

    warnings = [suspicion.message for suspicion in _find_near_spellings(counts, locate)]
    singletons = list(counts.index[counts == 1])
    if singletons:
        verb = "is" if len(singletons) == 1 else "are"
        warnings.append(
            f"Of {counted(len(counts), noun)}, {len(singletons):,} {verb} in only one row: "
            f"{quote_labels(singletons)} ({locate(singletons)}). "
            "Look for a typing slip, or add rows."
        )
    return warnings


def _locate_classes(rows: "pd.DataFrame", locate_rows: LocateRows, names: list[str]) -> str:
    return locate_rows(rows[rows["label"].isin(names)])


def _describe_merged_spellings(rows: "pd.DataFrame") -> list[str]:
    """Returns one warning if any class has several spellings in the table, and else none."""
    spellings_by_class: dict[str, list[str]] = defaultdict(list)
    distinct_cells = rows[["label", "cell"]].drop_duplicates()
    for label, cell in distinct_cells.itertuples(index=False, name=None):
        spellings_by_class[label].append(cell)
    groups = [_join_spellings(cells) for cells in spellings_by_class.values() if len(cells) > 1]
    if not groups:
        return []
    return [
        f"Took these spellings as one class each: {listing(groups, 8)}. "
        "If they are different classes, rename them."
    ]


def _join_spellings(cells: list[str]) -> str:
    # Two Unicode forms of a name look the same, unless their code points are spelled out.
    composed = {unicodedata.normalize("NFC", cell) for cell in cells}
    quote = ascii if len(composed) < len(cells) else repr
    return " = ".join(quote(cell) for cell in cells[:6])


def _describe_multilabel_column(task: Task, counts: "pd.Series") -> str | None:
    """Warns of cells such as `food,price`, whose parts are also labels by themselves."""
    are_half_stars = all(re.fullmatch(r"\d+(,5)?", name) for name in counts.index)
    if are_half_stars:
        return None
    for separator in _SEPARATOR_PATTERNS:
        combinations = _find_combinations(counts.index, separator)
        if not combinations:
            continue
        is_list = combinations[0].startswith(("[", "{"))
        if is_list or separator == DEFAULT_SEPARATORS:
            flag = ["--kind", "multilabel"]
        else:
            flag = ["--label_separator", separator.removeprefix("\\")]
        return (
            f"{task.label!r} seems to hold several labels in a cell, such as "
            f"{quote_labels(combinations[:3])}, and each combination is taken as one of "
            f"{len(counts):,} classes. If a text can have several, add {shlex.join(flag)}."
        )
    return None


def _find_combinations(names: Iterable[str], separator: str) -> list[str]:
    """Returns the names that are printed lists, or other names with this separator between them.

    It returns none if most names with the separator are neither, as with `Arts, crafts`.
    """
    single_names = set()
    parts_by_name = {}
    for name in names:
        parts = [part.strip("'\" ") for part in re.split(separator, name.strip("[]{}() "))]
        if len(parts) == 1:
            single_names.add(parts[0])
        else:
            parts_by_name[name] = parts
    combinations = [
        name
        for name, parts in parts_by_name.items()
        if single_names.issuperset(parts) or _PRINTED_LIST.fullmatch(name)
    ]
    return combinations if 2 * len(combinations) >= len(parts_by_name) else []


def _describe_column_without_classes(task: Task, counts: "pd.Series") -> str | None:
    """Warns of a label column that seems to hold quantities, texts or ids."""
    row_count = int(counts.sum())
    class_count = len(counts)
    is_numeric = are_numbers(counts.index)
    regression_advice = "If they are quantities, add --kind regression."

    if is_numeric and _MANY_CLASSES < class_count < row_count:
        are_class_ids = set(counts.index) == {str(index) for index in range(class_count)}
        if are_class_ids and counts.min() > 1:
            return None
        return (
            f"{class_count:,} different numbers under {task.label!r} are taken as classes. "
            f"{regression_advice}"
        )

    median_words = counts.index.str.count(r"\s+").to_series().median() + 1
    looks_like_texts = class_count > _MANY_CLASSES and median_words >= _LONG_NAME_WORDS
    looks_like_ids = class_count >= _MIN_CLASSES_FOR_IDS and 2 * class_count > row_count
    if not looks_like_texts and not looks_like_ids:
        return None
    message = (
        f"{task.label!r} has {class_count:,} classes in {counted(row_count, 'row')}, such as "
        f"{quote_labels(counts.index[:2])}, so it looks like text or ids. Check --text and --label."
    )
    return f"{message} {regression_advice}" if is_numeric else message


def _find_words_among_numbers(counts: "pd.Series", locate: _LocateClasses) -> Iterator[_Suspicion]:
    """Finds rare words in a column of numbers. One of them keeps NA from being a missing number."""
    words = [name for name in counts.index if parse_number(name) is None]
    known_marks = MISSING_VALUE_WORDS | _NO_LABEL_MARKS
    odd_words = [name for name in words if name.casefold() not in known_marks]
    if not odd_words:
        return
    numeric_rows = counts.drop(words).sum()
    if counts[odd_words].sum() > _MAX_SLIP_SHARE * numeric_rows:
        return

    missing_words = [name for name in words if name.casefold() in MISSING_VALUE_WORDS]
    sentences = [f"The labels are numbers, except {quote_labels(odd_words)} ({locate(odd_words)})."]
    if missing_words:
        sentences.append(
            f"It also makes a class of {quote_labels(missing_words)}, which would be no label."
        )
    sentences.append(f"Correct it, or add {format_missing_label_flag(odd_words[:5])}.")
    yield _Suspicion(odd_words + missing_words, " ".join(sentences))


def _find_no_label_marks(counts: "pd.Series", locate: _LocateClasses) -> Iterator[_Suspicion]:
    """Finds classes such as `?` and `-1`, which may mean that a row has no label."""
    for name in counts.index:
        if name.casefold() not in _NO_LABEL_MARKS:
            continue
        if name == "-1" and _is_minus_one_on_a_scale(counts):
            continue
        message = (
            f"{name!r} is taken as a class, of {counted(counts[name], 'row')} ({locate([name])}). "
            f"If it means that a row has no label, add {format_missing_label_flag([name])}."
        )
        yield _Suspicion([name], message)


def _is_minus_one_on_a_scale(counts: "pd.Series") -> bool:
    """Returns whether -1 is a real class: beside -2, or as the common end of a symmetric scale."""
    numbers = {parse_number(name) for name in counts.index}
    if -2 in numbers:
        return True
    is_symmetric = all(number is not None and -number in numbers for number in numbers)
    is_common = len(counts) == 2 or counts["-1"] >= _MIN_SCALE_END_SHARE * counts.sum()
    return is_symmetric and is_common


def _find_near_spellings(
    counts: "pd.Series", locate: _LocateClasses, named_classes: Collection[str] = ()
) -> Iterator[_Suspicion]:
    """Finds classes that look like misspellings of commoner ones, unless the user named them."""
    matches = {
        rare: common
        for rare, common in _match_near_spellings(counts).items()
        if rare not in named_classes
    }
    if not matches:
        return
    rare_names = list(matches)
    pairs = listing((f"{rare!r} beside {common!r}" for rare, common in matches.items()), 5)
    message = (
        f"These are different classes, but nearly match: {pairs} ({locate(rare_names)}). "
        "If they are one, spell them alike."
    )
    yield _Suspicion(rare_names, message)


def _match_near_spellings(counts: "pd.Series") -> dict[str, str]:
    """Returns the commoner class that each suspect class nearly matches.

    Two names match if they differ only in accents, gaps and stops. They also match if they are a
    letter apart, and one is rare beside the other.
    """
    matches = {}
    # The commonest name with each bare spelling, and with each key for typos.
    name_by_bare: dict[str, str] = {}
    name_by_typo_key: dict[str, str] = {}
    for name in counts.index:
        bare = _MINOR_DIFFERENCE.sub("", make_class_key(name))
        typo_keys = _make_typo_keys(bare)
        if bare in name_by_bare:
            matches[name] = name_by_bare[bare]
        for key in typo_keys:
            common = name_by_typo_key.get(key)
            if common is not None and counts[name] <= _MAX_SLIP_SHARE * counts[common]:
                matches.setdefault(name, common)

        name_by_bare.setdefault(bare, name)
        for key in typo_keys:
            name_by_typo_key.setdefault(key, name)
    return matches


def _make_typo_keys(word: str) -> list[str]:
    """Returns a word, and the word without each one of its letters.

    Two words share a key if one letter was added, dropped, changed or moved.
    """
    if len(word) < _MIN_LETTERS_FOR_TYPO or not word.isalpha():
        return []
    shortened = [word[:index] + word[index + 1 :] for index in range(len(word))]
    return [word, *shortened]
