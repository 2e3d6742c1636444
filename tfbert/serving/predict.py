"""Answers from an exported model. It needs only what the folder's requirements.txt lists.

    import predict
    model = predict.load(FOLDER)
    model(["My favourite tea."])

As a command, it takes texts as arguments, or one on each line of its input, and prints a line of
JSON for each. A tab stands between the two texts of a pair.
"""

import argparse
import hashlib
import json
import os
import sys
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from tfbert.configs.export_names import EXPORT_FILE, MODEL_FILE, VERSION
from tfbert.configs.model import ModelConfig, SentenceModel
from tfbert.errors import TfbertError, listing
from tfbert.kinds import decoding
from tfbert.limits import MOST_CHARACTERS
from tfbert.serving.pipeline import Pipeline
from tfbert.serving.session import Session
from tfbert.tables.cells import CellError, mended, plain, text_cell
from tfbert.tasks import Task, Texts
from tfbert.text.features import Layout
from tfbert.text.subwords import plain_tokenizer
from tfbert.text.vocabulary import TOKENIZER_FILE, from_tokenizer_fields

__all__ = ["Model", "TfbertError", "load"]
_CHUNK = 1024  # texts that are tokenized, and sorted by length, together


def load(folder: str | Path = Path(__file__).parent, *, threads: int | None = None) -> "Model":
    """The model in this folder. It uses all cores, or so many `threads`."""
    return Model(Path(folder), threads)


class Model:
    """What `load` returns. Threads can share it."""

    def __init__(self, folder: Path, threads: int | None) -> None:
        fields = _description(folder)
        self._config, layout = ModelConfig.from_json(fields["model"]), Layout(**fields["layout"])
        self._sentences = SentenceModel(None, prompt=fields.get("prompt", ""))
        tasks: list[Task | None] = list(map(Task.from_json, fields["tasks"]))
        path = folder / TOKENIZER_FILE
        vocabulary = from_tokenizer_fields(path, json.loads(path.read_bytes()))
        session = Session(folder / MODEL_FILE, self._config, layout, threads)
        self._tasks = {task.name: task for task in tasks if task}
        self._pipelines = {
            task: Pipeline(
                session,
                plain_tokenizer(vocabulary, task.clean if task else fields["clean"]),
                layout,
                task,
                _decoder(task).merge if task else None,
                lambda message: warnings.warn(message, stacklevel=4),
                topics=["cut"],  # a request is too few texts to judge the share of [UNK] by
            )
            for task in tasks or [None]
        }

    @property
    def tasks(self) -> tuple[str, ...]:
        """Their names. An export of the encoder alone has none."""
        return tuple(self._tasks)

    def __call__(self, texts: Iterable[Any], task: str | None = None) -> list[dict[str, Any]]:
        """A dict for each text or pair: `prediction` and any `probabilities`, or `embedding`.

        A tagger also takes a list of words in place of a text, and then gives a tag for each.
        """
        if isinstance(texts, str | bytes | dict) or hasattr(texts, "columns"):
            raise TfbertError(f"Give a list of texts, and not a {type(texts).__name__}.")
        chosen, answers = self._task(task), []
        columns = (self._columns(chosen, each) for each in _chunks(texts, _CHUNK))
        chunks = ((None, self._sentences.prompted(each)) for each in columns)
        for _, outputs in self._pipelines[chosen](chunks):
            answers += _answers(chosen, outputs)
        return answers

    def _task(self, name: str | None) -> Task | None:
        if name is None and len(self._pipelines) == 1:
            return next(iter(self._pipelines))
        if name not in self._tasks:
            problem = "has several tasks" if name is None else f"has no task {name!r}"
            raise TfbertError(
                f"The model {problem}. Its tasks are: {listing(self.tasks) or 'none'}."
            )
        return self._tasks[name]

    def _columns(self, task: Task | None, examples: list[Any]) -> Texts:
        widths = {len(task.text)} if task and not task.takes_either else {1, 2}
        has_words = task and widths == {1} and self._config.head(task.name).per_token
        rows = [
            each if isinstance(each, list | tuple) and not has_words else [each]
            for each in map(plain, examples)
        ]
        if len(found := set(map(len, rows))) > 1 or not found <= widths:
            takes = " or ".join(("single texts", "pairs of texts")[n - 1] for n in sorted(widths))
            raise TfbertError(f"The model takes a list of {takes}.")
        try:
            return [[text_cell(mended(t), "utf-8") for t in own] for own in zip(*rows, strict=True)]
        except CellError:
            raise TfbertError("Give each text as a string.") from None


def _description(folder: Path) -> dict[str, Any]:
    """export.json, once the files are known to be those that it describes."""
    try:
        fields = json.loads((folder / EXPORT_FILE).read_bytes())
        if fields.get("target") != "onnx" or fields["format_version"] > VERSION:
            raise TfbertError(f"This predict.py cannot read {folder}. Use the one that is there.")
        checksums = {name: fields["checksums"][name] for name in (MODEL_FILE, TOKENIZER_FILE)}
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise _damaged(folder / EXPORT_FILE) from error
    for name, checksum in checksums.items():
        if not (path := folder / name).is_file():
            raise _damaged(path)
        with path.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != checksum:
                raise _damaged(path)
    return fields


def _damaged(path: Path) -> TfbertError:
    return TfbertError(f"{path} is missing, damaged or from another export. Export it again.")


@cache
def _decoder(task: Task) -> Any:
    return import_module(f"{decoding.__package__}.{task.kind}.decoding")


def _answers(task: Task | None, outputs: np.ndarray) -> list[dict[str, Any]]:
    if task is None:
        return [{"embedding": vector} for vector in outputs.tolist()]
    columns, start = _decoder(task).answers(task, outputs), decoding.PROBABILITY_OF
    names = [name for name in columns if name.startswith(start)]
    classes, chances = [name[len(start) :] for name in names], list(map(columns.pop, names))
    if names:
        columns["probabilities"] = _rows(classes, chances)
    return _rows(columns, columns.values())


def _rows(keys: Collection[str], columns: Iterable[Sequence[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(keys, row, strict=True)) for row in zip(*columns, strict=True)]


def _chunks(items: Iterable[Any], size: int) -> Iterator[list[Any]]:
    rest = iter(items)
    return iter(lambda: list(islice(rest, size)), [])


def _lines_as_they_come(descriptor: int) -> Iterator[list[str]]:
    """All that have arrived, together. A program may wait for an answer before it asks again."""
    waiting = bytearray()
    while block := os.read(descriptor, 2**20):
        waiting += block
        if b"\n" in block:
            *lines, waiting = waiting.split(b"\n")
            yield [line.decode("utf-8-sig").rstrip("\r") for line in lines]
        if len(waiting) > 4 * MOST_CHARACTERS:
            raise TfbertError(f"A line is longer than the limit of {MOST_CHARACTERS:,} characters.")
    if waiting:
        yield [waiting.decode("utf-8-sig").rstrip("\r")]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("texts", nargs="*", help="Default: the lines of the input, in UTF-8.")
    parser.add_argument("--task", help="Which of the model's tasks. Default: its only one.")
    flags = parser.parse_args()
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        task = (model := load())._task(flags.task)
        for lines in [flags.texts] if flags.texts else _lines_as_they_come(0):
            texts = [line.split("\t", 1) for line in lines] if task and task.text[1:] else lines
            print(*map(json.dumps, model(texts, flags.task)), sep="\n", flush=True)
    except BrokenPipeError:
        # The reader has all that it wants. Python would fail again, as it flushes at its exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (TfbertError, UnicodeError, OSError) as error:
        parser.exit(2, f"error: {error}\n")
    except KeyboardInterrupt:
        parser.exit(130)


if __name__ == "__main__":
    main()
