"""The command line of an ONNX export's predict.py: texts in, and a line of JSON out for each."""

import argparse
import json
import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from .cells import CellError, parse_structure
from .errors import TfbertError
from .limits import MAX_CELL_CHARACTERS
from .serving import ServedModel

_STDIN = 0
_BLOCK_BYTES = 2**20
_MAX_BYTES_PER_CHARACTER = 4  # in UTF-8


def main(folder: Path, description: str) -> None:
    """Runs the command for the export in `folder`."""
    parser = _build_parser(description)
    flags = parser.parse_args()
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        _print_predictions(ServedModel(folder), flags)
    except BrokenPipeError:
        # The reader has all that it wants. Python would fail again, as it flushes at its exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (TfbertError, UnicodeError, OSError) as error:
        parser.exit(2, f"error: {error}\n")
    except KeyboardInterrupt:
        parser.exit(130)


def _build_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("texts", nargs="*", help="Default: the lines of the input, in UTF-8.")
    parser.add_argument("--task", help="The task to predict for. Default: all that fit a line.")
    parser.add_argument(
        "--top_k", type=int, help="Add this many of the likeliest predictions, with probabilities."
    )
    parser.add_argument(
        "--min_confidence",
        type=float,
        help="Abstain below this confidence. Default: the export's own threshold, if it has one.",
    )
    parser.add_argument(
        "--explain", action="store_true", help="Add word attribution: the words that weighed most."
    )
    parser.add_argument(
        "--unfamiliar", action="store_true", help="Mark the texts that are out of distribution."
    )
    return parser


def _print_predictions(model: ServedModel, flags: argparse.Namespace) -> None:
    column_count = max((len(task.text) for task in model.find_tasks(flags.task)), default=1)
    batches: Iterable[list[str]] = [flags.texts] if flags.texts else _read_arrived_lines(_STDIN)
    for lines in batches:
        rows = [_parse_row(line, column_count) for line in lines]
        results = []
        # Without --task, a row's form chooses the tasks, however the lines have arrived.
        for _, like_rows in groupby(rows, _describe_form):
            results += model(
                like_rows,
                flags.task,
                top_k=flags.top_k,
                min_confidence=flags.min_confidence,
                explain=flags.explain,
                unfamiliar=flags.unfamiliar,
            )
        print("\n".join(map(json.dumps, results)), flush=True)


def _describe_form(row: Any) -> object:
    if isinstance(row, dict):
        return set(row)
    return len(row) if isinstance(row, list) else None


def _read_arrived_lines(descriptor: int) -> Iterator[list[str]]:
    """Yields all whole lines that have arrived, at once.

    It never waits for more, since a program may wait for a prediction before it writes again.
    """
    unfinished = bytearray()
    while True:
        block = os.read(descriptor, _BLOCK_BYTES)
        if not block:
            break
        unfinished += block
        if b"\n" in block:
            lines = unfinished.split(b"\n")
            unfinished = lines.pop()
            yield [_decode_line(line) for line in lines]
        if len(unfinished) > _MAX_BYTES_PER_CHARACTER * MAX_CELL_CHARACTERS:
            raise TfbertError(
                f"A line is longer than the limit of {MAX_CELL_CHARACTERS:,} characters."
            )
    if unfinished:
        yield [_decode_line(unfinished)]


def _decode_line(line: bytearray) -> str:
    return line.decode("utf-8-sig").rstrip("\r")


def _parse_row(line: str, column_count: int) -> Any:
    """Reads a line as a text or, for several columns, as a JSON object or tab-separated texts."""
    if column_count == 1:  # a text may look like JSON, and is still a text
        return line
    try:
        value = parse_structure(line)
    except CellError as error:
        raise TfbertError(f"A line {error}.") from None
    if isinstance(value, dict):
        return value
    return line.split("\t", column_count - 1) if "\t" in line else line
