"""Answers from an ONNX export: its session, its model, and the command of its predict.py."""

import argparse
import ctypes
import hashlib
import json
import os
import sys
import warnings
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from .cells import (
    MOST_CHARACTERS,
    CellError,
    mended,
    nested,
    parts_from_bytes,
    plain,
    structured,
    text_cell,
)
from .config import (
    AT_PADDING,
    EMBEDDING,
    EXPORT_FILE,
    EXPORT_VERSION,
    HIDDEN_STATES,
    INPUTS,
    MODEL_FILE,
    ModelConfig,
    SentenceModel,
    Task,
    Texts,
    logits_name,
    vectors_name,
)
from .decoding import DECODERS, PROBABILITY_OF, Columns, Decoder, Embedding, Wanted, WithVectors
from .errors import TfbertError, listing
from .familiarity import FAMILIAR_FILE, Familiar
from .features import Features, Layout, for_head
from .ngrams import NGRAMS_FILE, NgramHead
from .pipeline import ALL_CORES, Pipeline
from .tokenizer import tokenizer_for
from .vocabulary import TOKENIZER_FILE, from_tokenizer_fields

_CHUNK = 1024  # texts that are tokenized, and sorted by length, together

_BATCH_TOKENS = 1024  # so few that a batch stays in a core's cache
# Up to this width, a product is too small to divide, so each core takes batches of its own.
_NARROW = 256


class ServedModel:
    """What the `load` of an export's predict.py returns. Threads can share it."""

    def __init__(self, folder: Path, threads: int | None = None) -> None:
        fields = _description(folder)
        self._folder, self._threads, self._fields = folder, threads, fields
        self._config = ModelConfig.from_json(fields["model"])
        self._sentences = SentenceModel(None, prompt=fields.get("prompt", ""))
        self._tasks = {task.name: task for task in map(Task.from_json, fields["tasks"])}
        self._pipelines = self._opened({})

    def _opened(self, familiar: Mapping[str, Familiar]) -> dict[Task | None, Pipeline]:
        path, layout = self._folder / TOKENIZER_FILE, Layout(**self._fields["layout"])
        vocabulary = from_tokenizer_fields(path, json.loads(path.read_bytes()))
        session = Session(self._folder / MODEL_FILE, self._config, layout, self._threads, familiar)
        heads, tasks = self._parts(NGRAMS_FILE, NgramHead), list[Task | None](self._tasks.values())
        return {
            task: Pipeline(
                session,
                tokenizer_for(vocabulary, task.clean if task else self._fields["clean"]),
                layout,
                task,
                DECODERS[task.kind] if task else Decoder(),
                lambda message: warnings.warn(message, stacklevel=4),
                topics=["cut"],  # a request is too few texts to judge the share of [UNK] by
                ngrams=heads.get(task.name) if task else None,
                familiar=familiar.get(task.name) if task else None,
                usual=self._config.head(task.name).center if task else 0,
            )
            for task in tasks or [None]
        }

    @cached_property
    def _judging(self) -> dict[Task | None, Pipeline]:
        """These have a session of their own, so they are opened only for `unfamiliar`."""
        check_export(self._folder, self._fields["checksums"])
        return self._opened(self._parts(FAMILIAR_FILE, Familiar))

    def _parts(self, name: str, part: Callable[..., Any]) -> dict[str, Any]:
        has_file = name in self._fields["checksums"]
        return parts_from_bytes((self._folder / name).read_bytes(), part) if has_file else {}

    @property
    def tasks(self) -> tuple[str, ...]:
        """Their names. An export of the encoder alone has none."""
        return tuple(self._tasks)

    def __call__(
        self,
        texts: Iterable[Any],
        task: str | None = None,
        *,
        explain: bool = False,
        unfamiliar: bool = False,
    ) -> list[dict[str, Any]]:
        """A dict for each row: `prediction` and any `probabilities`, or `embedding`.

        A row is a text, a dict with the task's columns, or a tuple of their texts in that order.
        A tagger also takes a list of words in place of a text, and then gives a tag for each.
        `explain` adds `evidence`, and `unfamiliar` a key of that name.
        """
        if isinstance(texts, str | bytes | dict) or hasattr(texts, "columns"):
            raise TfbertError(f"Give a list of texts, and not a {type(texts).__name__}.")
        chosen, answers = self._task(task), []
        rest = iter(texts)
        columns = (self._columns(chosen, c) for c in iter(lambda: list(islice(rest, _CHUNK)), []))
        chunks = ((None, self._sentences.prompted(each)) for each in columns)
        pipeline = (self._judging if unfamiliar else self._pipelines)[chosen]
        for _, found in pipeline(chunks, unfamiliar=unfamiliar):
            added = pipeline.added_columns(found, explain, unfamiliar)
            answers += _answers(chosen, found.outputs, added)
        return answers

    def _task(self, name: str | None) -> Task | None:
        if name is None and len(self._pipelines) == 1:
            return next(iter(self._pipelines))
        if name not in self._tasks:
            problem = "has several tasks" if name is None else f"has no task {name!r}"
            tasks = listing(self.tasks) or "none"
            raise TfbertError(f"The model {problem}. Its tasks are: {tasks}.")
        return self._tasks[name]

    def _columns(self, task: Task | None, examples: list[Any]) -> Texts:
        names, widths = (task.text, task.widths) if task else (("text",), (1, 2))
        has_words = task and widths == (1,) and self._config.head(task.name).per_token

        def cells(example: Any) -> Sequence[Any]:
            if isinstance(example, Mapping):
                return [_cell(example, name, names) for name in names]
            return example if isinstance(example, list | tuple) and not has_words else [example]

        rows = [cells(plain(each)) for each in examples]
        if len(found := set(map(len, rows))) > 1 or not found <= set(widths):
            takes = task.examples if task and not widths[1:] else "single texts or pairs of texts"
            raise TfbertError(
                f"The model takes a list of {takes}, or of dicts with the keys {listing(names)}."
            )
        try:
            columns = zip(*rows, strict=True)
            return [[text_cell(mended(cell), "utf-8") for cell in column] for column in columns]
        except CellError:
            raise TfbertError("Give each text as a string.") from None


def _cell(row: Mapping[Any, Any], name: str, names: Sequence[str]) -> Any:
    """As in a table's header, case and outer spaces count only where they tell keys apart."""
    alike = [key for key in row if str(key).strip().casefold() == name.strip().casefold()]
    if name not in row and not alike and (inner := nested(row, name.split("."))) is not None:
        return inner
    if name not in row and len(alike) != 1:
        raise TfbertError(
            f"A row has no key {name!r}. The model reads {listing(map(repr, names))}, and any of "
            "them may be empty."
        )
    return row[name if name in row else alike[0]]


def _description(folder: Path) -> dict[str, Any]:
    """export.json, once the files are known to be those that it describes."""
    try:
        fields = json.loads((folder / EXPORT_FILE).read_bytes())
        if fields.get("target") != "onnx" or fields["format_version"] > EXPORT_VERSION:
            raise TfbertError(f"This predict.py cannot read {folder}. Use the one that is there.")
        checksums = dict(fields["checksums"])
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise _not_of_the_export(folder / EXPORT_FILE) from error
    check_export(folder, checksums)
    return fields


def check_export(folder: Path, checksums: Mapping[str, str]) -> None:
    if not {MODEL_FILE, TOKENIZER_FILE} <= checksums.keys():
        raise _not_of_the_export(folder / EXPORT_FILE)
    for name in (MODEL_FILE, TOKENIZER_FILE, *checksums.keys() & {NGRAMS_FILE, FAMILIAR_FILE}):
        if not (path := folder / name).is_file():
            raise _not_of_the_export(path)
        with path.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != checksums[name]:
                raise _not_of_the_export(path)


def _not_of_the_export(path: Path) -> TfbertError:
    return TfbertError(f"{path} is missing, damaged or from another export. Export it again.")


def _answers(task: Task | None, outputs: np.ndarray, added: Columns) -> list[dict[str, Any]]:
    if task is None:
        return [{"embedding": vector} for vector in outputs.tolist()]
    columns, start = DECODERS[task.kind].answers(task, outputs), PROBABILITY_OF
    names = [name for name in columns if name.startswith(start)]
    classes, chances = [name[len(start) :] for name in names], list(map(columns.pop, names))
    if names:
        columns["probabilities"] = _rows(classes, chances)
    return _rows([*columns, *added], [*columns.values(), *added.values()])


def _rows(keys: Collection[str], columns: Iterable[Sequence[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(keys, row, strict=True)) for row in zip(*columns, strict=True)]


_SESSIONS = weakref.WeakSet[Any]()


def _never_free_sessions() -> None:
    """After a fork, a session works on without its threads. Freeing it would wait for them."""
    for session in _SESSIONS:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_never_free_sessions)


class Session:
    """A `Forward`. It changes nothing when it is called, so threads can share it."""

    def __init__(
        self,
        graph: Path | bytes,
        model: ModelConfig,
        layout: Layout,
        threads: int | None = None,
        with_vectors: Collection[str] = (),
    ) -> None:
        """`with_vectors` are the tasks that it can give those for."""
        if with_vectors:
            graph = graph.read_bytes() if isinstance(graph, Path) else graph
            graph += b"".join(_as_output(vectors_name(task)) for task in with_vectors)
        self._model, self._layout, threads = model, layout, threads or ALL_CORES
        self._workers = threads if model.encoder.hidden_size <= _NARROW else 1
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads // self._workers
        options.enable_mem_pattern = False  # it plans for each shape, and ours seldom repeat
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        _SESSIONS.add(self._session)
        self._inputs = {each.name: INPUTS.index(each.name) for each in self._session.get_inputs()}

    def __call__(self, features: Features, wanted: Wanted) -> np.ndarray:
        if isinstance(wanted, Embedding):
            width, per_token = self._model.encoder.hidden_size, wanted.pooling == "none"
            names = [HIDDEN_STATES if per_token else EMBEDDING]
        else:
            task = wanted if isinstance(wanted, str) else wanted.task
            head, names = self._model.head(task), [logits_name(self._model, task)]
            features = for_head(features, self._model, task, self._layout)
            width, per_token = head.outputs, head.per_token
        if isinstance(wanted, WithVectors):
            names, width = [*names, vectors_name(task)], width + 2 * self._model.encoder.hidden_size
        lengths = _padded(features.input_mask.sum(axis=1))
        shape = features.input_ids.shape if per_token else lengths.shape
        outputs = np.empty((*shape, width), np.float32)

        def run(rows: np.ndarray) -> None:
            part = rows, slice(lengths[rows[0]])
            inputs = {k: features[n][part].astype(np.int64) for k, n in self._inputs.items()}
            found = self._session.run(names, inputs)
            joined = np.concatenate(found, -1) if found[1:] else found[0]
            outputs[part if per_token else rows] = joined

        batches = _batches(lengths)
        if self._workers > 1 and len(batches) > 1:
            with ThreadPoolExecutor(self._workers) as pool:
                list(pool.map(run, batches))
        else:
            list(map(run, batches))
        if per_token:
            outputs[features.input_mask == 0] = AT_PADDING
        return outputs


def _as_output(name: str) -> bytes:
    """What makes a graph's tensor an output, when it follows the graph's file.

    Protocol buffers merge, so this is a model whose `graph` (7) has an `output` (12) with a `name`
    (1). The file itself lists only the logits, as other runtimes expect.
    """
    message = name.encode()
    for number in (1, 12, 7):
        high, low = divmod(len(message), 128)
        message = bytes([number << 3 | 2, *([low | 128, high] if high else [low])]) + message
    return message


def _padded(lengths: np.ndarray) -> np.ndarray:
    """Up to an eighth longer, so that more rows share a length.

    A row's padding must depend on that row alone. With other padding its sums would round
    otherwise, and int8 can turn a last bit into a whole step.
    """
    steps = 2 ** np.maximum(np.log2(lengths).astype(int) - 3, 1)
    return -(-lengths // steps) * steps


def _batches(lengths: np.ndarray) -> list[np.ndarray]:
    """Rows of one length, the longest first."""
    order = np.argsort(-lengths, kind="stable")
    alike = np.split(order, np.flatnonzero(np.diff(lengths[order])) + 1) if len(order) else []
    counts = (-(-len(rows) // max(_BATCH_TOKENS // lengths[rows[0]], 1)) for rows in alike)
    return [batch for batches in map(np.array_split, alike, counts) for batch in batches]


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


def _row(line: str, width: int) -> Any:
    """A text of a single column may look like JSON, and is still a text."""
    if width == 1:
        return line
    try:
        return row if isinstance(row := structured(line), dict) else line.split("\t", width - 1)
    except CellError as error:
        raise TfbertError(f"A line {error}.") from None


def main(folder: Path, description: str) -> None:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("texts", nargs="*", help="Default: the lines of the input, in UTF-8.")
    parser.add_argument("--task", help="Which of the model's tasks. Default: its only one.")
    parser.add_argument("--explain", action="store_true", help="Add the words that weighed most.")
    parser.add_argument("--unfamiliar", action="store_true", help="Mark texts unlike the trained.")
    flags = parser.parse_args()
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        task = (model := ServedModel(folder))._task(flags.task)
        for lines in [flags.texts] if flags.texts else _lines_as_they_come(0):
            texts = [_row(line, len(task.text) if task else 1) for line in lines]
            answers = model(texts, flags.task, explain=flags.explain, unfamiliar=flags.unfamiliar)
            print(*map(json.dumps, answers), sep="\n", flush=True)
    except BrokenPipeError:
        # The reader has all that it wants. Python would fail again, as it flushes at its exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (TfbertError, UnicodeError, OSError) as error:
        parser.exit(2, f"error: {error}\n")
    except KeyboardInterrupt:
        parser.exit(130)
