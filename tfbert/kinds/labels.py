"""Labels as people type them: which spellings are one class, and which look like mistakes."""

import math
import re
import shlex
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from tfbert.runtime.cells import CellError, label_cell
from tfbert.runtime.config import Task
from tfbert.runtime.errors import TfbertError, counted, listing

_WHOLE_NUMBER = re.compile(r"([+-]?\d+)[.,]0{1,2}|([+-]?\d+)\.0+")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
NO_VALUE = frozenset({"na", "n/a", "#n/a", "nan", "null", "none"})

Where = Callable[[Any], str]  # from some rows of a task to their file and lines, for a message

_SAYS_NOTHING = re.compile(
    r"\b(labels?|class|category|cluster|topic|group|type|[a-z])\b|[\d\W]", re.I
)
_MANY_CLASSES = 20
_LONG_NAME_WORDS = 8
_USUAL_ROWS = 3  # where most classes have fewer, a single row is no sign of a slip
_RARE = 0.1  # a slip is at most this common, beside the right spelling
_FAIR_SHARE = 0.15  # of the rows, for a -1 that is one end of a scale
_NO_LABEL_MARKS = {"-1", "-", "--", "?", "unlabeled", "unlabelled", "unsup", *NO_VALUE} - {"none"}
_BETWEEN_LABELS = ("[,;|]", "#", "/", r"\+", "&", " ")

_At = Callable[[list[str]], str]  # from some classes to their lines
_Findings = Iterator[tuple[list[str], str]]  # each with the classes that it is about


class LabelError(ValueError):
    """A label that a task cannot take. Whoever knows the table adds the place."""

    def __init__(self, index: int, problem: str, part: str | None = None) -> None:
        """`part` is the one at fault, of a label that has several."""
        super().__init__(problem)
        self.index, self.part = index, part


def as_number(cell: str) -> float | None:
    """A finite number, with a decimal point or comma. "1,234" could be either, so it is None."""
    if _THOUSANDS.fullmatch(cell) or "_" in cell:
        return None
    try:
        number = float(cell.replace(",", "."))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def tidy(cells: Sequence[str], missing: Sequence[str] = ()) -> list[str]:
    """One spelling for `5`, `5.0`, ` 5` and `[5]`. The empty string marks a missing label."""
    marks = {_without_zeros(mark.strip()).casefold() for mark in missing}
    names = {cell: _without_zeros(_alone(cell).strip()) for cell in set(cells)}
    names = {cell: "" if name.casefold() in marks else name for cell, name in names.items()}
    # Among numbers, NA is a missing value. Among words, it may well be a class.
    others = [name for name in names.values() if name and name.casefold() not in NO_VALUE]
    if others and all(as_number(name) is not None for name in others):
        names = {cell: "" if n.casefold() in NO_VALUE else n for cell, n in names.items()}
    return [names[cell] for cell in cells]


def missing_label_flag(marks: Iterable[str]) -> str:
    return shlex.join(["--missing_label", *marks])


def _alone(cell: str) -> str:
    """The label in a list of one or none, as a CSV file may hold it."""
    try:
        return label_cell(cell, "utf-8") if cell.lstrip().startswith(("[", "{")) else cell
    except CellError:
        return cell


def _without_zeros(name: str) -> str:
    whole = _WHOLE_NUMBER.fullmatch(name)
    return whole[1] or whole[2] if whole else name


def are_numbers(classes: Iterable[str]) -> bool:
    return all(as_number(name) is not None for name in classes)


def class_key(name: str) -> str:
    """What the spellings of one class share. Case, spacing and the Unicode form do not count."""
    return " ".join(unicodedata.normalize("NFD", name).casefold().split())


def distinct_classes(names: Iterable[str]) -> tuple[str, ...]:
    """Sorted. Of the spellings of one, the commonest stands."""
    spellings: dict[str, str] = {}
    for name, _ in Counter(names).most_common():
        spellings.setdefault(class_key(name), name)
    classes = sorted(spellings.values())
    if are_numbers(classes):
        classes.sort(key=lambda name: as_number(name) or 0)
    return tuple(classes)


def check_count(task: Task, count: int, most: int, noun: str) -> None:
    if count > most:
        raise TfbertError(
            f"{task.label[:60]!r} has {count:,} different {noun}, and the limit is {most:,}. "
            "Check --label and --kind, or merge the rarest."
        )


def check_named_classes(task: Task, labels: Iterable[str], named: Collection[str]) -> None:
    """Refuses --classes that have nothing in common with the table's labels, such as its ids."""
    if not named:
        return
    in_table = distinct_classes(labels)
    if set(map(class_key, in_table)) & set(map(class_key, named)):
        return
    examples = [f"{label}={name}" for label, name in zip(in_table[:3], named, strict=False)]
    raise TfbertError(
        f"--classes names {_quoted(list(named))}, but the labels under {task.label!r} are "
        f"{_quoted(list(in_table))}. Name the classes as the table does. To say what a label "
        f"stands for, describe it, as in --classes {shlex.join(examples)}."
    )


def class_indices(classes: Sequence[str], names: Iterable[str]) -> dict[str, int | None]:
    by_key = {class_key(_alone(name)): index for index, name in enumerate(classes)}
    # A run of release 1 may hold two classes that are now one, and each keeps its own rows.
    exact = {name: index for index, name in enumerate(classes)}
    return {name: exact.get(name, by_key.get(class_key(name))) for name in set(names)}


def task_indices(task: Task, names: Iterable[str]) -> dict[str, int | None]:
    """Data for a hub's model often has its label ids, in place of their names."""
    by_id = {str(index): index for index in range(len(task.classes) * task.is_imported)}
    found = class_indices(task.classes, names)
    return {name: by_id.get(name) if index is None else index for name, index in found.items()}


def short_names(classes: Iterable[str]) -> str:
    return listing(name if len(name) <= 30 else f"{name[:29]}…" for name in classes)


def rarest_first(members: Sequence[np.ndarray], rows: int) -> np.ndarray:
    """Strata of rows with several classes, given each class's rows.

    A split keeps a row of each stratum in train, so each class gets a stratum that it fills.
    """
    strata = np.full(rows, len(members))
    for index in sorted(range(len(members)), key=lambda n: len(members[n])):
        free = members[index][strata[members[index]] == len(members)]
        strata[free if len(free) else members[index][:1]] = index
    return strata


def review_names(
    rows: pd.DataFrame, names: Iterable[Iterable[str]], where: Where, noun: str
) -> list[str]:
    """Slips among the classes of rows that have several, given each row's own."""
    each = rows.assign(label=[sorted(set(row)) for row in names]).explode("label")
    each = each.dropna(subset="label")
    counts = each["label"].value_counts()

    def at(some: list[str]) -> str:
        return where(each[each["label"].isin(some)])

    found = [message for _, message in _near_spellings(counts, at)]
    if single := list(counts.index[counts == 1]):
        found.append(
            f"Of {counted(len(counts), noun)}, {len(single):,} {'are' if single[1:] else 'is'} in "
            f"only one row: {_quoted(single)} ({at(single)}). Look for a typing slip, or add rows."
        )
    return found


def review_classes(task: Task, rows: pd.DataFrame, where: Where) -> list[str]:
    counts = rows["label"].value_counts()
    merged = list(_merged(rows))
    # A class that the user has named in --classes is meant, however few its rows.
    meant = set(rows["label"][rows["is_named"]])
    doubtful_counts = counts.drop(list(meant))
    if doubtful_counts.empty:
        return merged
    # After one of these, all else that could be said of the classes is noise.
    wrong_column = _several_labels(task, counts) or _no_classes(task, doubtful_counts)
    if wrong_column:
        return [wrong_column, *merged]

    def at(names: list[str]) -> str:
        return where(rows[rows["label"].isin(names)])

    named = set(meant)
    found = []
    for check in (_words_among_numbers, _marks, partial(_near_spellings, meant=meant)):
        for names, message in check(counts, at):
            if not named.issuperset(names):
                named.update(names)
                found.append(message)
    single = [name for name in counts.index[counts == 1] if name not in named]
    if single and counts.median() >= _USUAL_ROWS:
        some = rows[rows["label"].isin(single)]
        found.append(
            f"Of {len(counts):,} classes, {len(single):,} {'have' if single[1:] else 'has'} only "
            f"one row: {_quoted(some['label'])} ({where(some)}). Look for a typing slip or an "
            "unquoted separator there, or add examples."
        )
    return found + merged


def _quoted(names: pd.Series | pd.Index | list[str]) -> str:
    return listing((repr(name[:40]) for name in names), 5)


def _merged(rows: pd.DataFrame) -> Iterator[str]:
    spellings: dict[str, list[str]] = defaultdict(list)
    for label, cell in rows[["label", "cell"]].drop_duplicates().itertuples(False, None):
        spellings[label].append(cell)

    def shown(cells: list[str]) -> str:
        # Two Unicode forms look alike, unless they are spelled out.
        alike = len({unicodedata.normalize("NFC", cell) for cell in cells}) < len(cells)
        return " = ".join(map(ascii if alike else repr, cells[:6]))

    if groups := [shown(cells) for cells in spellings.values() if cells[1:]]:
        yield (
            f"Took these spellings as one class each: {listing(groups, 8)}. "
            "If they are different classes, rename them."
        )


def _several_labels(task: Task, counts: pd.Series) -> str:
    """Cells such as `food,price`, whose parts are labels by themselves too."""
    if all(re.fullmatch(r"\d+(,5)?", name) for name in counts.index):  # half stars
        return ""
    for between in _BETWEEN_LABELS:
        parts = {
            name: [each.strip("'\" ") for each in re.split(between, name.strip("[]{}() "))]
            for name in counts.index
        }
        alone = {each[0] for each in parts.values() if len(each) == 1}
        several = [
            name
            for name, each in parts.items()
            if each[1:] and (alone.issuperset(each) or re.fullmatch(r"\[.*]|\{.*]}", name, re.S))
        ]
        if several and 2 * len(several) >= sum(len(each) > 1 for each in parts.values()):
            is_usual = between == _BETWEEN_LABELS[0] or several[0][0] in "[{"
            flag = ["--kind", "multilabel"] if is_usual else ["--label_separator", between[-1]]
            return (
                f"{task.label!r} seems to hold several labels in a cell, such as "
                f"{_quoted(several[:3])}, and each combination is taken as one of {len(counts):,} "
                f"classes. If a text can have several, add {shlex.join(flag)}."
            )
    return ""


def _no_classes(task: Task, counts: pd.Series) -> str:
    rows, classes = int(counts.sum()), len(counts)
    if classes > _MANY_CLASSES and are_numbers(counts.index) and classes < rows:
        is_numbered = sorted(map(str, range(classes))) == sorted(counts.index)
        if is_numbered and counts.min() > 1:
            return ""
        return (
            f"{classes:,} different numbers under {task.label!r} are taken as classes. "
            "If they are quantities, add --kind regression."
        )
    are_long = counts.index.str.count(r"\s+").to_series().median() + 1 >= _LONG_NAME_WORDS
    if (classes >= 10 and 2 * classes > rows) or (are_long and classes > _MANY_CLASSES):
        cure = " If they are quantities, add --kind regression." * are_numbers(counts.index)
        return (
            f"{task.label!r} has {classes:,} classes in {counted(rows, 'row')}, such as "
            f"{_quoted(counts.index[:2])}, so it looks like text or ids. Check --text and --label."
            + cure
        )
    return ""


def _words_among_numbers(counts: pd.Series, at: _At) -> _Findings:
    """One such word keeps NA from being taken as a missing number."""
    words = [name for name in counts.index if as_number(name) is None]
    marks = [name for name in words if name.casefold() in NO_VALUE | _NO_LABEL_MARKS]
    odd = [name for name in words if name not in marks]
    if odd and counts[odd].sum() <= _RARE * counts.drop(words).sum():
        kept = [name for name in marks if name.casefold() in NO_VALUE]
        also = f" It also makes a class of {_quoted(kept)}, which would be no label." * bool(kept)
        yield (
            odd + kept,
            f"The labels are numbers, except {_quoted(odd)} ({at(odd)}).{also} "
            f"Correct it, or add {missing_label_flag(odd[:5])}.",
        )


def _marks(counts: pd.Series, at: _At) -> _Findings:
    for name in (name for name in counts.index if name.casefold() in _NO_LABEL_MARKS):
        numbers = {as_number(each) for each in counts.index}
        is_mirrored = None not in numbers and numbers == {-(each or 0) for each in numbers}
        is_fair = len(counts) == 2 or counts[name] >= _FAIR_SHARE * counts.sum()
        if not (name == "-1" and (-2 in numbers or (is_mirrored and is_fair))):
            yield (
                [name],
                f"{name!r} is taken as a class, of {counted(counts[name], 'row')} ({at([name])}). "
                f"If it means that a row has no label, add {missing_label_flag([name])}.",
            )


def _near_spellings(counts: pd.Series, at: _At, meant: Collection[str] = ()) -> _Findings:
    """Names that differ only in accents, gaps and stops, and rare ones that are a letter off."""
    commonest: dict[str, str] = {}
    pairs = {}
    for name in counts.index:
        bare = re.sub(r"""[\u0300-\u036f"']|[.!]$|(?<=\D)[ _-](?=\w)""", "", class_key(name))
        is_word = len(bare) > 3 and bare.isalpha()
        shortened = [bare[:n] + bare[n + 1 :] for n in range(len(bare))] if is_word else []
        if (same := commonest.get(f"={bare}")) is not None:
            pairs[name] = same
        for near in (commonest[key] for key in (bare, *shortened) if is_word and key in commonest):
            if counts[name] <= _RARE * counts[near]:
                pairs.setdefault(name, near)
        for key in (f"={bare}", *([bare, *shortened] if is_word else [])):
            commonest.setdefault(key, name)
    pairs = {rare: common for rare, common in pairs.items() if rare not in meant}
    if pairs:
        shown = listing((f"{rare!r} beside {common!r}" for rare, common in pairs.items()), 5)
        yield (
            list(pairs),
            f"These are different classes, but nearly match: {shown} ({at(list(pairs))}). "
            "If they are one, spell them alike.",
        )


def name_texts(task: Task, descriptions: Mapping[str, str]) -> dict[int, str]:
    """What stands for each class, by its index. One such as `0` or `LABEL_3` has nothing."""
    found = {}
    for index, name in enumerate(task.classes):
        words = " ".join(re.sub(r"[_-]|(?<=[a-z])(?=[A-Z][a-z])", " ", name).split())
        is_telling = bool(_SAYS_NOTHING.sub("", re.sub(r"\d", " ", words)))
        if text := ": ".join(filter(None, [words * is_telling, descriptions.get(name)])):
            found[index] = text
    return found if len(found) > 1 else {}
