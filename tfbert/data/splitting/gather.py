"""Gathers the rows of a data set's tasks: opens each train table, then checks and splits it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from tfbert.data.seen import SeenTexts
from tfbert.data.splitting.choose import SplitContext
from tfbert.data.splitting.for_finetuning import gather_finetuning_rows
from tfbert.data.splitting.for_pretraining import gather_pretraining_rows
from tfbert.data.splitting.task_rows import TaskRows
from tfbert.data.tasks.preprocessing import StartingModel, inherit_preprocessing
from tfbert.data.tasks.source import TaskSource
from tfbert.data.tasks.train_table import OpenedTask, open_train_table
from tfbert.io.console import without_repeats
from tfbert.runtime.errors import TfbertError
from tfbert.settings.make_records import MakeRecordsSettings


def gather_rows(
    sources: Sequence[TaskSource],
    settings: MakeRecordsSettings,
    seen: SeenTexts,
    model: StartingModel = StartingModel(),  # noqa: B008  (it is frozen)
) -> list[TaskRows]:
    """Reads, checks and splits the rows of each task.

    `seen` are the texts of the runs that the records' model starts from or learns from.
    """
    gather = gather_pretraining_rows if settings.pretraining else gather_finetuning_rows
    gathered: dict[str, TaskRows] = {}
    with without_repeats():  # tasks of one table have the same things to say of it
        for source in sorted(sources, key=lambda source: not source.is_split_first):
            context = SplitContext(settings, seen, other_tasks=tuple(gathered.values()))
            try:
                opened = _open_task(source, model, context)
                gathered[source.task.name] = gather(opened.source, opened.table, context)
            except TfbertError as error:
                if source.place is None:
                    raise
                raise TfbertError(f"{source.place}: {error}") from error
    return [gathered[source.task.name] for source in sources]


def _open_task(source: TaskSource, model: StartingModel, context: SplitContext) -> OpenedTask:
    """Opens the train table, and completes the task with what the table and the model decide."""
    may_be_zero_shot = "classes" in source.keys and "label" not in source.keys
    needs_labels = not context.settings.pretraining and not may_be_zero_shot
    source, table = open_train_table(source, with_labels=needs_labels)
    source = inherit_preprocessing(source, model.earlier_tasks)

    if context.other_tasks:  # tasks find their shared texts by hash, so all must hash alike
        keeps_accents = context.other_tasks[0].task.keeps_accents
    else:
        first_chunk = next(table.chunks(source.task.text))
        keeps_accents = model.keeps_accents(list(chain.from_iterable(first_chunk.columns)))
    task = replace(source.task, keeps_accents=keeps_accents)
    if "time_column" in source.keys:
        later_splits = tuple(split for split, share in source.shares.items() if share)
        task = replace(task, later_splits=later_splits)
    return OpenedTask(replace(source, task=task), table)
