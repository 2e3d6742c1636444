"""CoNLL's layout: a word and its tags on each line, and an empty line after each sentence."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from tfbert.data.tables.source import Source
from tfbert.data.tables.table import ROWS_TO_SEE, Rows, Table, empty_table, find_header, matches
from tfbert.io.console import say
from tfbert.runtime.errors import TfbertError, counted, listing
from tfbert.runtime.tags import OUTSIDE, has_prefixes, map_suffixed_tags
from tfbert.settings.table import TableOptions

CONLL_SUFFIXES = (".conll", ".conllu", ".iob", ".iob2", ".bio", ".bioes")
_CONLLU = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_TOP_LINES = 500
_PART_OF_A_WORD = re.compile(r"\d+[-.]\d+")  # CoNLL-U's ids of contractions and of empty nodes
_HASHTAG, _ENTITY_TAG = re.compile(r"#\w+"), re.compile(r"[BIESLU][-_]\w")

_Lines = Iterator[tuple[int, list[str]]]  # an empty line has no cells


def is_conll(source: Source, names: Sequence[str], options: TableOptions) -> bool:
    """A file with another name is taken for one only by a task that tags words."""
    if source.suffix in (*CONLL_SUFFIXES, ".csv") or not options.has_words:
        return source.suffix in CONLL_SUFFIXES
    top = [cells for _, cells in islice(_lines(source, options), _TOP_LINES)]
    rows = [cells for cells in top if cells and not cells[0].startswith(("#", "-DOCSTART-"))]
    if not rows:
        return False
    are_alike = sum(len(cells) == _width(rows) for cells in rows) >= 0.9 * len(rows)
    are_words = sum(" " not in "".join(cells) for cells in rows) >= 0.9 * len(rows)
    has_sentences = [] in top[top.index(rows[0]) : -1]
    has_header = bool(options.columns) or find_header(rows[:1], names) is not None
    is_wide_enough = _width(rows) >= len(names)
    return are_alike and are_words and is_wide_enough and (has_sentences or not has_header)


def read_conll(
    source: Source, names: Sequence[str], options: TableOptions, text: str, label: str
) -> Table:
    """A row is a sentence, and each cell is a list with an item for each word."""
    width, is_comment = _survey(source, options)
    comments: dict[int, None] = {}  # their lines, in order

    def sentences() -> Iterator[tuple[int, list[list[str]]]]:
        first, words = 0, list[list[str]]()
        for number, cells in _lines(source, options):
            if not cells or cells[0] == "-DOCSTART-":
                if words:
                    yield first, words
                words = []
            elif not words and is_comment(cells):
                comments[number] = None
            elif len(cells) == width:
                first = first if words else number
                words.append(cells)
            else:
                raise TfbertError(
                    f"{source.path}, line {number} has {len(cells)} cells, and most lines have "
                    f"{width}: {' '.join(cells)[:60]!r}. A line of a CoNLL file holds a word and "
                    "its tags. Where a word has a space, put tabs between the cells."
                    + " A comment stands before a sentence, after # and a space."
                    * cells[0].startswith("#")
                )
        if words:
            yield first, words

    deque(sentences(), maxlen=0)
    if comments:
        count = counted(len(comments), "comment")
        say(f"{source.path}: passed over {count} (line {listing(comments, 5)}).")
    top = [words for _, words in islice(sentences(), ROWS_TO_SEE)]
    has_header = not options.columns and find_header(top[0][:1], names) is not None and width > 1
    is_conllu = source.suffix == ".conllu" and width == len(_CONLLU)
    if options.columns and len(options.columns) != width:
        raise TfbertError(f"{source.path} has {width} columns. Give --columns a name for each.")
    if options.columns or has_header:
        header = list(options.columns or top[0][0])
    else:
        header = _implied_header(source, top, is_conllu, text, label)

    def rows() -> Rows:
        for n, (place, words) in enumerate(sentences()):
            words = words[1:] if has_header and not n else words
            if is_conllu:
                words = [cells for cells in words if not _PART_OF_A_WORD.fullmatch(cells[0])]
            if words:
                yield place, list(map(list, zip(*words, strict=True)))

    return Table(source.path, "the sentence at line", header, rows)


def _survey(source: Source, options: TableOptions) -> tuple[int, Callable[[list[str]], bool]]:
    """The cells in a word's line, and how to tell a comment from a sentence's first word."""
    widths, tags, opening = Counter[int](), set(), defaultdict(set)
    is_first = True
    for _, cells in _lines(source, options):
        if not cells or cells[0] == "-DOCSTART-":
            is_first = True
        elif is_first and cells[0].startswith("#"):
            opening[cells[0], len(cells)].add(cells[-1])
        else:
            is_first = False
            widths[len(cells)] += not cells[0].startswith("#")
            tags.add(cells[-1])
    if not widths.total():
        raise empty_table(source.path)
    width = widths.most_common(1)[0][0]

    def is_tag(cell: str) -> bool:
        return cell in tags or cell == "#" or bool(_ENTITY_TAG.match(cell))

    # In `#id 0` and `#id 1`, a value may happen to be a tag, so the key decides for them all.
    keys = {key for (key, n), ends in opening.items() if n == width and not all(map(is_tag, ends))}

    def is_comment(cells: list[str]) -> bool:
        if not cells[0].startswith("#"):
            return False
        if len(cells) != width:  # a hashtag by itself is a word that lacks its tag
            return bool(cells[1:]) or not _HASHTAG.fullmatch(cells[0])
        if not cells[0].strip("#"):
            return not is_tag(cells[-1])
        return width > 1 and cells[0] in keys

    return width, is_comment


def _implied_header(
    source: Source, top: Sequence[Sequence[Sequence[str]]], is_conllu: bool, text: str, label: str
) -> list[str]:
    """The word comes first, or after its number. CoNLL-U's tag is its `upos`."""
    width = len(top[0][0])
    numbers = [(cells[0], str(n)) for words in top[:20] for n, cells in enumerate(words, 1)]
    is_numbered = width > 2 and all(found == number for found, number in numbers)
    header = list(_CONLLU) if is_conllu else [f"column_{n + 1}" for n in range(width)]
    if width > 1 and not matches(header, label):
        header[_CONLLU.index("upos") if is_conllu else _tag_column(source, top)] = label
    if not matches(header, text):
        header[1 if is_conllu or is_numbered else 0] = text
    return header


def _tag_column(source: Source, top: Sequence[Sequence[Sequence[str]]]) -> int:
    """The last, unless it has no entities and another has."""
    _, *columns = map(set, zip(*(cells for words in top for cells in words), strict=True))
    tagged = [
        n for n, tags in enumerate(columns, 1) if has_prefixes(tags) or map_suffixed_tags(tags)
    ]
    if not tagged or tagged[-1] == len(columns) or OUTSIDE in columns[-1]:
        return -1
    names = [f"column_{n + 1}" for n in tagged]
    if names[1:]:
        raise TfbertError(f"{source.path} has tags in {listing(names)}. Name one with --label.")
    say(f"{source.path}: reading the tags of {names[0]}. --label names another column.")
    return tagged[0]


def _lines(source: Source, options: TableOptions) -> _Lines:
    for number, line in enumerate(source.lines(options.encoding), 1):
        # Not every space of Unicode's, which may be a word.
        line = line.strip(" \t\r\n")
        separator = options.separator or ("\t" if "\t" in line else " ")
        cells = [cell.strip(" ") for cell in line.split(separator)]
        yield number, list(filter(None, cells))


def _width(rows: Sequence[Sequence[str]]) -> int:
    return Counter(map(len, rows)).most_common(1)[0][0]
