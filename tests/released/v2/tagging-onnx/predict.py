"""Answers from an exported model. It needs only what the folder's requirements.txt lists.

    import predict
    model = predict.load(FOLDER)
    model(["My favourite tea."])

As a command, it takes texts as arguments, or one on each line of its input, and prints a line of
JSON for each. A tab stands between the two texts of a pair.
"""

import argparse
import json
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from tfbert_serving.configs.export_names import EXPORT_FILE, MODEL_FILE, VERSION
from tfbert_serving.configs.model import ModelConfig
from tfbert_serving.errors import TfbertError, listing
from tfbert_serving.kinds import decoding
from tfbert_serving.serving.pipeline import Pipeline
from tfbert_serving.serving.session import Session
from tfbert_serving.tables.cells import CellError, mended, plain, text_cell
from tfbert_serving.tasks import Task, Texts
from tfbert_serving.text.features import Layout
from tfbert_serving.text.subwords import plain_tokenizer
from tfbert_serving.text.vocabulary import TOKENIZER_FILE, from_tokenizer_fields

__all__ = ["Model", "TfbertError", "load"]
_CHUNK = 1024  # texts that are tokenized, and sorted by length, together


def load(folder: str | Path = Path(__file__).parent, *, threads: int | None = None) -> "Model":
    """The model in this folder. It uses all cores, or so many `threads`."""
    return Model(Path(folder), threads)


class Model:
    """What `load` returns. Threads can share it."""

    def __init__(self, folder: Path, threads: int | None) -> None:
        fields = json.loads((folder / EXPORT_FILE).read_bytes())
        if (fields.get("target"), fields.get("format_version")) != ("onnx", VERSION):
            raise TfbertError(f"This predict.py cannot read {folder}. Use the one that is there.")
        self._config, layout = ModelConfig.from_json(fields["model"]), Layout(**fields["layout"])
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
        chunks = ((None, self._columns(chosen, each)) for each in _chunks(texts, _CHUNK))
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


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("texts", nargs="*", help="Default: the lines of the input, in UTF-8.")
    parser.add_argument("--task", help="Which of the model's tasks. Default: its only one.")
    flags, model = parser.parse_args(), load()
    lines = flags.texts or (line.decode("utf-8-sig").rstrip("\r\n") for line in sys.stdin.buffer)
    try:
        task = model._task(flags.task)
        for chunk in _chunks(lines, 1 if sys.stdin.isatty() and not flags.texts else _CHUNK):
            texts = [line.split("\t", 1) for line in chunk] if task and task.text[1:] else chunk
            print(*map(json.dumps, model(texts, flags.task)), sep="\n", flush=True)
    except (TfbertError, UnicodeError) as error:
        parser.exit(2, f"error: {error}\n")


if __name__ == "__main__":
    main()
