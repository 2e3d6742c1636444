"""What TensorBoard shows of a run. None of it is of test, so nothing can be chosen by that."""

import io
import textwrap
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api as hparams
from tensorboard.plugins.pr_curve import metadata as pr_metadata
from tensorboard.plugins.projector import ProjectorConfig
from tensorboard.plugins.text import metadata as text_metadata
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_tensor_proto

from tfbert.data.records.row_files import build_place_column, get_texts
from tfbert.io.console import restore_urls
from tfbert.io.output_file import atomic_file
from tfbert.io.output_folder import remove_files
from tfbert.kinds import kind_of
from tfbert.kinds.metrics import Scores
from tfbert.kinds.probabilities import compute_probabilities, expand_labels, mark_known_labels
from tfbert.models.run.description import Run
from tfbert.models.run.files import CROSS_VALIDATION, EVENTS_PATTERN, TENSORBOARD_FOLDER
from tfbert.models.run.results import Outputs, Point
from tfbert.reports.drawing import MAX_ANNOTATED_CLASSES, count_confusions
from tfbert.reports.marked_text import MarkedText
from tfbert.reports.task_types import view_of
from tfbert.runtime.arrays import column_to_array
from tfbert.runtime.errors import redact_urls
from tfbert.runtime.task import Task

ANSWERS = "answers"  # TensorBoard's run for all but the curves
_THRESHOLDS, _MISTAKES, _MOST_POINTS, _CHARACTERS = 51, 20, 2000, 500
_SIDE, _NAMES, _LINE = 400, 170, 11  # in pixels
_MOST_NAMED = 100
_COMPARED = (
    *("model", "records", "max_seq_length", "learning_rate", "train_batch_size", "num_train_steps"),
    *("frozen_layers", "pooling", "random_seed"),
)


class History:
    """TensorBoard gets a run for each split, so that train and dev share a chart."""

    def __init__(self, folder: Path | None, earlier: Sequence[Point] = ()) -> None:
        self.points: list[Point] = []
        self._folder = folder
        # Events after the checkpoint would fork the curves, so they are written afresh from it.
        if folder:
            # The pictures are in no checkpoint. TensorBoard replaces those of a repeated step.
            kept = folder / ANSWERS if earlier else None
            remove_files(
                folder.parent, (f for f in folder.rglob(EVENTS_PATTERN) if f.parent != kept)
            )
        for point in earlier:
            self._write(point)

    def add(self, split: str, step: int, scores: Mapping[str, Scores], others: Scores) -> None:
        by_task = {f"{task}/{k}": v for task, each in scores.items() for k, v in each.items()}
        self._write(Point(split, step, time.time(), by_task | dict(others)))

    def add_pictures(self, step: int, pictures: Iterable[Summary.Value]) -> None:
        if self._folder and (values := list(pictures)):
            write_event(self._folder / ANSWERS, Summary(value=values), step, time.time())

    def _write(self, point: Point) -> None:
        self.points.append(point)
        if self._folder:
            summary = scalars(point.values)
            write_event(self._folder / point.split, summary, point.step, point.time)


def scalars(values: Mapping[str, float]) -> Summary:
    return Summary(value=[Summary.Value(tag=k, simple_value=v) for k, v in values.items()])


def write_event(folder: Path, summary: Summary, step: int, wall_time: float) -> None:
    """Appends at once. TensorBoard's writer works on a thread, where a full disk goes unseen."""
    folder.mkdir(parents=True, exist_ok=True)
    events = [Event(wall_time=wall_time, step=step, summary=summary)]
    if not (path := next(folder.glob(EVENTS_PATTERN), None)):
        # A TensorBoard that is already running reads on in files with later names.
        path = folder / f"events.out.tfevents.{int(time.time())}.tfbert"
        events.insert(0, Event(wall_time=wall_time, file_version="brain.Event:2"))
    with path.open("ab") as file:
        for event in events:
            RecordWriter(file).write(event.SerializeToString())


def write_trial(folder: Path, name: str, settings: Mapping[str, Any], scores: Scores) -> None:
    """A row of the HParams table. Trials of one name share a row, which shows their mean."""
    start = hparams.hparams_pb(dict(settings), trial_id=name)
    for summary in (Summary.FromString(start.SerializeToString()), scalars(scores)):
        write_event(folder, summary, 0, time.time())


# --- With each dev score


def pictures(task: Task, labels: np.ndarray, outputs: np.ndarray) -> Iterator[Summary.Value]:
    """The confusion matrix, and the commonest classes' precision-recall curves."""
    kind = kind_of(task)
    if confusion := view_of(task).build_confusion(labels, outputs):
        image = _confusion_image(*count_confusions(*confusion))
        yield Summary.Value(tag=f"{task.name}/confusion_matrix", image=image)
    if kind.activation and kind.is_sequence_level:
        truth, chances = expand_labels(task, labels) == 1, compute_probabilities(task, outputs)
        is_known = mark_known_labels(task, labels)
        for n in np.argsort(-truth.sum(axis=0), kind="stable")[:MAX_ANNOTATED_CLASSES]:
            tag = f"{task.name}_precision_recall/{kind.get_output_names(task)[n]}"
            about = pr_metadata.create_summary_metadata("", "", _THRESHOLDS)
            rows = is_known[:, n]
            tensor = make_tensor_proto(_precision_recall(truth[rows, n], chances[rows, n]))
            yield Summary.Value(tag=tag, metadata=about, tensor=tensor)


def _precision_recall(truth: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """At each threshold, in the order that TensorBoard reads."""
    given = chances >= np.linspace(0, 1, _THRESHOLDS)[:, None]
    tp, fp = (given & truth).sum(axis=1), (given & ~truth).sum(axis=1)
    fn, tn = truth.sum() - tp, (~truth).sum() - fp
    shares = tp / np.maximum(tp + fp, 1), tp / np.maximum(tp + fn, 1)
    return np.array([tp, fp, tn, fn, *shares], np.float32)


def _confusion_image(names: Sequence[str], counts: np.ndarray, shares: np.ndarray) -> Summary.Image:
    """By Pillow, since Matplotlib would add a fifth of a second to each dev score."""
    cell, top = max(_SIDE // len(names), _LINE if len(names) <= _MOST_NAMED else 3), 2 * _LINE
    side, middles = cell * len(names), [cell * (n + 0.5) for n in range(len(names))]
    image = Image.new("L", (_NAMES + side, top + side))  # from 0, for white, to 255, for blue
    shades = np.kron(255 * shares, np.ones((cell, cell))).astype("u1")
    image.paste(Image.fromarray(shades), (_NAMES, top))
    draw = ImageDraw.Draw(image)
    draw.text((2, 2), "Rows are true. Columns are predicted, in the same order.", 255)
    for name, y in zip(names, middles, strict=True) if cell >= _LINE else ():
        draw.text((_NAMES - 4, top + y), _plain(name)[:30], 255, anchor="rm")
    for (y, x), count in np.ndenumerate(counts) if len(names) <= MAX_ANNOTATED_CLASSES else ():
        place = _NAMES + middles[x], top + middles[y]
        draw.text(place, f"{count:,}", 0 if shares[y, x] > 0.55 else 255, anchor="mm")
    image.putpalette(np.linspace([255] * 3, [8, 48, 107], 256).astype("u1").tobytes())
    image.save(png := io.BytesIO(), "PNG")
    size = {"width": image.width, "height": image.height}
    return Summary.Image(**size, colorspace=3, encoded_image_string=png.getvalue())


# --- Once, of the model that the run keeps


def write_closing(
    run: Run,
    step: int,
    tables: Outputs,
    metrics: Mapping[str, Any],
    vectors: Mapping[str, np.ndarray],
    given: Iterable[str],
) -> None:
    """`vectors` are those of each task's first dev rows, and `given` names the user's flags."""
    folder, config = run.folder / TENSORBOARD_FOLDER / ANSWERS, ProjectorConfig()
    split = "dev" if metrics["dev"] else CROSS_VALIDATION
    scores = pd.json_normalize(metrics.get(split, {}), sep="/").iloc[0].add_prefix("final/")
    values = {name: run.settings.get(name) for name in (*_COMPARED, *given)}
    settings = {
        k: v if isinstance(v, int | float) else restore_urls(str(v))
        for k, v in values.items()
        if v is not None
    }
    write_trial(folder, redact_urls(restore_urls(str(run.output_dir))), settings, scores.to_dict())

    for task in (task for task in run.tasks if split in tables[task.name]):
        rows = tables[task.name][split]
        write_event(folder, Summary(value=list(_mistakes(task, rows))), step, time.time())
        if len(points := vectors.get(task.name, np.zeros(0))[:_MOST_POINTS]):
            tensor, labels = _write_points(folder, task, rows[: len(points)], points)
            config.embeddings.add(tensor_name=task.name, tensor_path=tensor, metadata_path=labels)
    if config.embeddings:
        with atomic_file(folder / "projector_config.pbtxt") as partial:
            partial.write_text(str(config), encoding="utf-8")


def _mistakes(task: Task, rows: pd.DataFrame) -> Iterator[Summary.Value]:
    """Indented, as Markdown then shows a text as it is."""
    labels, outputs = (
        column_to_array(rows["label"]),
        column_to_array(rows["output"]),
    )
    for title, badness in view_of(task).score_mistakes(labels, outputs).items():
        worst = np.argsort(-badness, kind="stable")[: min(np.count_nonzero(badness), _MISTAKES)]
        facts = build_place_column(rows.iloc[worst]) | view_of(task).build_mistake_columns(
            labels[worst], outputs[worst]
        )
        texts, lines = zip(*get_texts(rows.iloc[worst]), strict=True), []
        for n, given in enumerate(texts):
            head = ", ".join(f"{name}: {_plain(cells[n])}" for name, cells in facts.items())
            marked = view_of(task).mark_texts(given, labels[worst[n]], outputs[worst[n]])
            lines += [line for each in (head, *marked) for line in textwrap.wrap(_plain(each), 90)]
            lines.append("")
        text = "".join(f"    {line}\n" for line in lines) or "None."
        about, tensor = text_metadata.create_summary_metadata("", ""), make_tensor_proto(text)
        yield Summary.Value(tag=f"{task.name}/{title}", metadata=about, tensor=tensor)


def _write_points(folder: Path, task: Task, rows: pd.DataFrame, vectors: np.ndarray) -> list[str]:
    """Returns the names of the vectors' file and of their labels'."""
    facts = view_of(task).build_mistake_columns(
        column_to_array(rows["label"]), column_to_array(rows["output"])
    )
    facts["text"] = list(map(" | ".join, zip(*get_texts(rows), strict=True)))
    lines = ["\t".join(map(_plain, row)) for row in (facts, *zip(*facts.values(), strict=True))]
    names = [f"projector_{task.name}_{part}.txt" for part in ("vectors", "rows")]
    with atomic_file(folder / names[0]) as partial:
        np.savetxt(partial, vectors, "%.3f", "\t")
    with atomic_file(folder / names[1]) as partial:
        partial.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return names


def _plain(cell: Any) -> str:
    """On one line."""
    if isinstance(cell, MarkedText):
        parts = (text if name is None else f"[{text}]({name})" for text, name in cell.parts)
        cell = f"{cell.title}: {''.join(parts)}"
    return f"{cell:.3f}" if isinstance(cell, float) else " ".join(str(cell).split())[:_CHARACTERS]
