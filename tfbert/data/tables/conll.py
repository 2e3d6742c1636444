"""Reads CoNLL's layout: a word and its tags on each line, and an empty line after each sentence."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from tfbert.data.tables.header import find_columns, has_columns
from tfbert.data.tables.source import Source
from tfbert.data.tables.table import SAMPLE_ROWS, Rows, Table, build_no_rows_error
from tfbert.io.console import say
from tfbert.runtime.errors import TfbertError, counted, listing
from tfbert.runtime.tags import OUTSIDE, has_prefixes, map_suffixed_tags
from tfbert.settings.table import TableOptions

CONLL_SUFFIXES = (".conll", ".conllu", ".iob", ".iob2", ".bio", ".bioes")
_CONLLU_HEADER = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_DOCUMENT_START = "-DOCSTART-"

# A file with another suffix is CoNLL if this share of its first lines look like it.
_SAMPLE_LINES = 500
_MIN_FITTING_SHARE = 0.9
_NUMBERED_SAMPLE_SENTENCES = 20  # these show whether the first column numbers the words

_NON_WORD_ID = re.compile(r"\d+[-.]\d+")  # CoNLL-U's ids of contractions and of empty nodes
_HASHTAG = re.compile(r"#\w+")
_ENTITY_TAG = re.compile(r"[BIESLU][-_]\w")

_Sentence = list[list[str]]  # the cells of each word's line


@dataclass(frozen=True)
class _LineRules:
    """How to tell a file's words from its comments, both of which may start with #."""

    width: int  # the number of cells in a word's line
    tags: set[str]  # all that stand in the last column
    comment_keys: set[str]  # such as "#id", in comments that are as wide as a word's line

    def is_comment(self, cells: list[str]) -> bool:
        """Tells whether a line before a sentence is a comment, and not its first word."""
        first = cells[0]
        if not first.startswith("#"):
            return False
        if len(cells) != self.width:
            is_hashtag_without_tag = len(cells) == 1 and _HASHTAG.fullmatch(first)
            return not is_hashtag_without_tag
        if not first.strip("#"):
            return not _is_tag(cells[-1], self.tags)
        return self.width > 1 and first in self.comment_keys


def is_conll(source: Source, names: Sequence[str], options: TableOptions) -> bool:
    """Tells whether a file has CoNLL's layout. Only a tagging task looks beyond the suffix."""
    if source.suffix in CONLL_SUFFIXES:
        return True
    if source.suffix == ".csv" or not options.has_words:
        return False
    lines = [cells for _, cells in islice(_split_lines(source, options), _SAMPLE_LINES)]
    words = [cells for cells in lines if cells and not cells[0].startswith(("#", _DOCUMENT_START))]
    if not words:
        return False

    width, count_of_that_width = Counter(map(len, words)).most_common(1)[0]
    count_without_spaces = sum(1 for cells in words if " " not in "".join(cells))
    min_count = _MIN_FITTING_SHARE * len(words)
    if count_of_that_width < min_count or count_without_spaces < min_count or width < len(names):
        return False
    has_sentence_breaks = [] in lines[lines.index(words[0]) : -1]
    has_header = bool(options.columns) or has_columns(words[0], names)
    return has_sentence_breaks or not has_header


def read_conll(
    source: Source, names: Sequence[str], options: TableOptions, text: str, label: str
) -> Table:
    """Returns a table in which a row is a sentence, and a cell has an item for each word.

    In a file without a header, `text` and `label` name the columns of the words and of the tags.
    """
    rules = _find_line_rules(source, options)
    _check_all_lines(source, options, rules)
    sample = [words for _, words in islice(_read_sentences(source, options, rules), SAMPLE_ROWS)]
    first_line = sample[0][0]
    has_header = not options.columns and rules.width > 1 and has_columns(first_line, names)
    is_conllu = source.suffix == ".conllu" and rules.width == len(_CONLLU_HEADER)

    if options.columns:
        if len(options.columns) != rules.width:
            raise TfbertError(
                f"{source.path} has {rules.width} columns. Give --columns a name for each."
            )
        header = list(options.columns)
    elif has_header:
        header = list(first_line)
    else:
        header = _make_header(source.path, sample, is_conllu=is_conllu, text=text, label=label)

    def rows() -> Rows:
        for index, (place, words) in enumerate(_read_sentences(source, options, rules)):
            if has_header and index == 0:
                words = words[1:]
            if is_conllu:
                words = [cells for cells in words if not _NON_WORD_ID.fullmatch(cells[0])]
            if words:
                yield place, [list(column) for column in zip(*words, strict=True)]

    return Table(source.path, unit="the sentence at line", header=header, all_rows=rows)


def _split_lines(source: Source, options: TableOptions) -> Iterator[tuple[int, list[str]]]:
    """Yields each line's number and its cells. An empty line has none."""
    for number, line in enumerate(source.read_lines(options.encoding), 1):
        line = line.strip(" \t\r\n")  # Unicode's other spaces may be words
        separator = options.separator
        if not separator:
            separator = "\t" if "\t" in line else " "
        cells = [cell.strip(" ") for cell in line.split(separator)]
        yield number, list(filter(None, cells))


def _find_line_rules(source: Source, options: TableOptions) -> _LineRules:
    """Reads the whole file, to learn what the lines of its words look like."""
    widths = Counter[int]()
    tags = set()
    # The last cells of the lines that start with # before a sentence, by first cell and width.
    last_cells = defaultdict(set)
    is_before_sentence = True
    for _, cells in _split_lines(source, options):
        if not cells or cells[0] == _DOCUMENT_START:
            is_before_sentence = True
        elif is_before_sentence and cells[0].startswith("#"):
            last_cells[cells[0], len(cells)].add(cells[-1])
        else:
            is_before_sentence = False
            widths[len(cells)] += 0 if cells[0].startswith("#") else 1
            tags.add(cells[-1])
    if not widths.total():
        raise build_no_rows_error(source.path)
    width, _ = widths.most_common(1)[0]

    # In `#id 0` and `#id 1`, a value may happen to be a tag, so the key decides for them all.
    comment_keys = set()
    for (key, line_width), values in last_cells.items():
        if line_width == width and not all(_is_tag(value, tags) for value in values):
            comment_keys.add(key)
    return _LineRules(width, tags, comment_keys)


def _is_tag(cell: str, known_tags: set[str]) -> bool:
    return cell in known_tags or cell == "#" or _ENTITY_TAG.match(cell) is not None


def _check_all_lines(source: Source, options: TableOptions, rules: _LineRules) -> None:
    """Refuses a malformed line anywhere in the file, and says how many comments there are."""
    comment_lines: list[int] = []
    for _ in _read_sentences(source, options, rules, comment_lines=comment_lines):
        pass
    if comment_lines:
        count = counted(len(comment_lines), "comment")
        say(f"{source.path}: skipped {count} (line {listing(comment_lines, 5)}).")


def _read_sentences(
    source: Source, options: TableOptions, rules: _LineRules, comment_lines: list[int] | None = None
) -> Iterator[tuple[int, _Sentence]]:
    """Yields each sentence with its first line, and adds the lines of comments to any list."""
    first_line = 0
    words: _Sentence = []
    for number, cells in _split_lines(source, options):
        if not cells or cells[0] == _DOCUMENT_START:
            if words:
                yield first_line, words
            words = []
        elif not words and rules.is_comment(cells):
            if comment_lines is not None:
                comment_lines.append(number)
        elif len(cells) == rules.width:
            if not words:
                first_line = number
            words.append(cells)
        else:
            raise _build_width_error(f"{source.path}, line {number}", cells, rules.width)
    if words:
        yield first_line, words


def _build_width_error(location: str, cells: list[str], width: int) -> TfbertError:
    message = (
        f"{location} has {len(cells)} cells, and most lines have {width}: "
        f"{' '.join(cells)[:60]!r}. A line of a CoNLL file holds a word and its tags. "
        "Where a word has a space, put tabs between the cells."
    )
    if cells[0].startswith("#"):
        message += " A comment stands before a sentence, after # and a space."
    return TfbertError(message)


def _make_header(
    path: Path, sample: Sequence[_Sentence], *, is_conllu: bool, text: str, label: str
) -> list[str]:
    """Names the columns of a file that has no header.

    The word comes first, or after its number. CoNLL-U's tag is its `upos`.
    """
    width = len(sample[0][0])
    header = list(_CONLLU_HEADER) if is_conllu else [_name_column(index) for index in range(width)]
    if width > 1 and not find_columns(header, label):
        tag_index = _CONLLU_HEADER.index("upos") if is_conllu else _find_tag_column(path, sample)
        header[tag_index] = label
    if not find_columns(header, text):
        is_numbered = is_conllu or (width > 2 and _are_words_numbered(sample))
        word_index = 1 if is_numbered else 0
        header[word_index] = text
    return header


def _name_column(index: int) -> str:
    return f"column_{index + 1}"


def _are_words_numbered(sample: Sequence[_Sentence]) -> bool:
    for words in sample[:_NUMBERED_SAMPLE_SENTENCES]:
        for number, cells in enumerate(words, 1):
            if cells[0] != str(number):
                return False
    return True


def _find_tag_column(path: Path, sample: Sequence[_Sentence]) -> int:
    """Returns the index of the last column, unless it has no entity tags and another has."""
    words = chain.from_iterable(sample)
    values = [set(column) for column in zip(*words, strict=True)]  # by column
    last = len(values) - 1
    tagged = [
        index
        for index in range(1, len(values))
        if has_prefixes(values[index]) or map_suffixed_tags(values[index])
    ]
    if not tagged or last in tagged or OUTSIDE in values[last]:
        return last
    names = [_name_column(index) for index in tagged]
    if len(names) > 1:
        raise TfbertError(f"{path} has tags in {listing(names)}. Name one with --label.")
    say(f"{path}: reading the tags of {names[0]}. --label names another column.")
    return tagged[0]
