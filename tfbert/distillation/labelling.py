"""Opens a label stream for each task, and has the teachers label them within a limit."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tfbert.data.records.record_set import RecordSet
from tfbert.data.unlabelled import read_unlabelled_texts
from tfbert.distillation.label_stream import LabelStream
from tfbert.distillation.real_texts import collect_real_texts
from tfbert.distillation.teacher import Teacher
from tfbert.io.console import progress, say, warn
from tfbert.runtime.errors import counted
from tfbert.runtime.task import Task
from tfbert.runtime.texts import Texts, concatenate_texts
from tfbert.settings.distill import DistillSettings
from tfbert.settings.table import build_table_options
from tfbert.training.cluster import Cluster


class Labelling(NamedTuple):
    """How much the teachers have labelled."""

    text_count: int  # as --teacher_texts counts them
    seconds: float  # that the labels have cost, now or when they were stored


def open_label_streams(
    settings: DistillSettings, teachers: Sequence[Teacher], records: RecordSet
) -> list[LabelStream]:
    """Returns a stream for each task of the records, even for one that no teacher teaches."""
    for teacher in teachers:
        teacher.match_tasks(records.tasks)
    taught_tasks = []
    for task in records.tasks:
        if any(teacher.teaches(task) for teacher in teachers):
            taught_tasks.append(task)
        else:
            say(f"No teacher has the {task.title}, so it is learned from its labels alone.")
    unlabelled = _read_unlabelled(settings, records, taught_tasks)
    return [
        LabelStream(real, teachers, settings.random_seed)
        for real in collect_real_texts(records, unlabelled)
    ]


def _read_unlabelled(
    settings: DistillSettings, records: RecordSet, tasks: list[Task]
) -> dict[str, Texts]:
    """Returns, by task, the records' unlabelled texts followed by those of --unlabelled_data."""
    unlabelled: dict[str, Texts] = {}
    if settings.unlabelled_data is not None:
        table_tasks = tasks
        if len(tasks) == 1:
            table_tasks = [tasks[0].with_text_columns(settings.text)]
        options = build_table_options(vars(settings))
        unlabelled.update(read_unlabelled_texts(settings.unlabelled_data, table_tasks, options))

    for task in tasks:
        if task.name in records.unlabelled:
            texts: Texts = records.read_pool(task).texts
            if task.name in unlabelled:
                texts = concatenate_texts(texts, unlabelled[task.name])
            unlabelled[task.name] = texts
    return unlabelled


def label_texts(
    streams: Sequence[LabelStream], cluster: Cluster, *, text_count: int | None, seconds: float
) -> Labelling:
    """Advances the streams to `text_count` texts or, without that, for so many seconds.

    The chief goes first, and the other workers then label or read as many texts as it did.
    """
    taught_streams = [stream for stream in streams if stream.teachers]
    spent_seconds = 0.0
    if cluster.is_chief and text_count:
        spent_seconds = _label_to_count(taught_streams, text_count)
    elif cluster.is_chief:
        spent_seconds = _label_for_seconds(taught_streams, seconds)
    chief_count = cluster.broadcast_json(_count_drawn(taught_streams))
    _label_to_count(taught_streams, chief_count)

    for stream in taught_streams:
        _report_counts(stream)
    return Labelling(chief_count, spent_seconds)


def _label_to_count(streams: Sequence[LabelStream], text_count: int) -> float:
    """Returns the seconds that the labels have cost. Every stream gets at least one shard."""
    spent_seconds = 0.0
    with progress("Labelling", text_count) as advance:
        while True:
            stream = _choose_next_stream(streams)
            total_count = _count_drawn(streams)
            if stream.drawn_count and total_count >= text_count:
                return spent_seconds
            spent_seconds += stream.advance().seconds
            advance(_count_drawn(streams) - total_count, f"{total_count:,} texts")


def _label_for_seconds(streams: Sequence[LabelStream], seconds: float) -> float:
    """Returns the seconds that the labels have cost. Every stream gets at least one shard.

    A stored shard counts for the time that it once took, and is read even after the time is up.
    """
    spent_seconds = 0.0
    with progress("Seconds of labelling", math.ceil(seconds)) as advance:
        while True:
            stream = _choose_next_stream(streams)
            total_count = _count_drawn(streams)
            is_out_of_time = spent_seconds >= seconds and not stream.is_next_shard_stored
            if stream.drawn_count and (stream.has_enough or is_out_of_time):
                return spent_seconds
            shown_seconds = int(spent_seconds)
            spent_seconds += stream.advance().seconds
            advance(int(spent_seconds) - shown_seconds, f"{total_count:,} texts")


def _choose_next_stream(streams: Sequence[LabelStream]) -> LabelStream:
    """Tasks get equally many texts, so a small one gets more augmented ones."""
    return min(streams, key=lambda stream: (stream.has_enough, stream.drawn_count))


def _count_drawn(streams: Sequence[LabelStream]) -> int:
    return sum(stream.drawn_count for stream in streams)


def _report_counts(stream: LabelStream) -> None:
    counts = stream.count_texts()
    say(stream.task.about(f"{counts}. The teacher's labels are kept in {stream.folder}."))
    unreached = len(stream.real.unlabelled[0]) - counts.unlabelled
    if unreached:
        texts = counted(unreached, "unlabelled text")
        warn(f"The teacher did not get to {texts}. Raise --minutes.")
