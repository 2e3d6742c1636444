"""The `make_records` command: from texts to a record set, for fine-tuning or for pretraining."""

import os
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tfbert.data.checksums import describe_files, describe_unlabelled_data
from tfbert.data.pretraining.documents import (
    read_table_documents,
    read_text_documents,
    remove_held_out_from_train,
)
from tfbert.data.pretraining.text_files import find_text_files
from tfbert.data.pretraining.writer import PretrainingWriter
from tfbert.data.records.manifest import (
    MANIFEST_FILE,
    RECORD_SET_FOLDER,
    RECORDS_FOLDER,
    Manifest,
    Masking,
    PretrainingRecipe,
    TaskEntry,
    is_record_set,
    read_manifest,
    write_manifest,
)
from tfbert.data.records.stored_rows import read_stored_rows
from tfbert.data.records.summary import print_summary
from tfbert.data.records.writer import write_task
from tfbert.data.seen import merge_seen
from tfbert.data.splitting.few_shot import keep_few_rows_for_training
from tfbert.data.splitting.gather import gather_rows
from tfbert.data.splitting.task_rows import TaskRows
from tfbert.data.tables.table import CHUNK_ROWS
from tfbert.data.tasks.dataset import Dataset, choose_dataset, derive_dataset_name
from tfbert.data.tasks.preprocessing import StartingModel, tokenizer_keeps_accents
from tfbert.data.tasks.source import choose_default_length
from tfbert.io import files
from tfbert.io.console import say
from tfbert.io.output_folder import (
    atomic_folder,
    check_inputs_survive,
    check_output_folder,
    find_unused_folder,
)
from tfbert.io.provenance import DataFile
from tfbert.io.remote import takes_urls
from tfbert.io.vocabulary_files import save_vocabulary
from tfbert.jobs.api import takes_keywords
from tfbert.jobs.up_to_date import keeps_receipt
from tfbert.kinds import kind_of
from tfbert.kinds.task_flags import apply_task_flags
from tfbert.models.limits import Limits, check_length, check_nsp
from tfbert.models.load import ModelHandle, open_model
from tfbert.models.model import Model
from tfbert.models.run.description import Run, find_run
from tfbert.models.run.lineage import find_seen_texts, find_seen_texts_of_run
from tfbert.pretrained.language import needs_multilingual
from tfbert.pretrained.named_models import MULTILINGUAL_MINILM
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.layout import Layout
from tfbert.runtime.vocabulary import Vocabulary
from tfbert.settings.dataset import DATA_FLAGS, SPLIT_COLUMNS
from tfbert.settings.make_records import DEFAULT_MAX_SEQ_LENGTH, MakeRecordsSettings
from tfbert.settings.model import AUTO
from tfbert.settings.table import TABLE_FLAGS


@dataclass(frozen=True)
class _Contents:
    """What goes into a record set: the split rows of its tasks, or else plain text files."""

    dataset: Dataset
    tasks: Sequence[TaskRows]
    data: Sequence[DataFile]
    text_files: Sequence[Path] = ()


@takes_keywords(MakeRecordsSettings)
@takes_urls("output_dir")
@keeps_receipt
def make_records(settings: MakeRecordsSettings) -> Path:
    """Tokenizes a table or plain text into a record set of TFRecords, and returns its folder.

    Example:
        >>> make_records(data="reviews.csv", text="body", label="stars")
    """
    folder = write_record_set(settings)
    next_job = "pretrain" if settings.pretraining else "finetune"
    command = shlex.join([next_job, *settings.model_flags(), "--records", str(folder)])
    say(f"Wrote {folder}. Next: {command}")
    return folder


def write_record_set(
    settings: MakeRecordsSettings, cross_validates: bool = False, teachers: Sequence[Model] = ()
) -> Path:
    """Reads, splits and writes the data that the settings name, and returns the new folder.

    For a run that `cross_validates`, a few-shot task keeps all of its rows for training. No text
    that the `teachers` trained on goes to dev or test.
    """
    if is_record_set(settings.data):
        return _rewrite_record_set(Path(str(settings.data)), settings)

    text_files = find_text_files(settings)
    dataset = _name_text_dataset(text_files, settings) if text_files else choose_dataset(settings)
    name = f"{dataset.name}-pretraining" if settings.pretraining else dataset.name
    folder = _choose_folder(name, settings)
    tables = [table for source in dataset.sources for table in source.files.values()]
    inputs = [*text_files, *tables, settings.unlabelled_data]
    check_inputs_survive(folder, RECORD_SET_FOLDER, inputs)
    if dataset.description:
        say(dataset.description)

    run = find_run(settings.model)
    ancestors: list[Run | Model] = [run, *teachers] if run else list(teachers)
    model = open_model(settings)
    seen_texts = [find_seen_texts_of_run(run)] if run else []
    seen = merge_seen(seen_texts + [find_seen_texts(teacher) for teacher in teachers])
    tasks = gather_rows(dataset.sources, settings, seen, model=_describe_model(model, ancestors))
    if not settings.pretraining:
        tasks = keep_few_rows_for_training(tasks, dataset.sources, cross_validates=cross_validates)

    data = dataset.describe_data() + describe_files(text_files, "train")
    data += describe_unlabelled_data(settings)
    contents = _Contents(_add_split_notes(dataset, tasks), tasks, data=data, text_files=text_files)
    # A hub model has no layout of its own to inherit.
    own_teachers = [teacher for teacher in teachers if teacher.run or teacher.is_export]
    earlier_run: Run | Model | None = run
    if run is None and own_teachers:
        earlier_run = own_teachers[0]
    _write_folder(folder, contents, settings=settings, model=model, earlier_run=earlier_run)
    return folder


def _rewrite_record_set(records: Path, settings: MakeRecordsSettings) -> Path:
    """Writes a record set's rows again. They keep their layout, except where a flag changes it."""
    fixed_flags = {*DATA_FLAGS, "pretraining"} - {"data", "truncation", "head_length"}
    for name in settings.given():
        if name in fixed_flags:
            raise TfbertError(f"{records} is a record set, whose rows are fixed. Drop --{name}.")

    manifest = read_manifest(records)
    stored_rows = read_stored_rows(records, manifest)
    tasks = apply_task_flags([rows.task for rows in stored_rows], vars(settings))
    contents = _Contents(
        dataset=Dataset(manifest.dataset, manifest.description),
        tasks=[replace(rows, task=task) for rows, task in zip(stored_rows, tasks, strict=True)],
        data=manifest.data,
    )
    folder = _choose_folder(manifest.dataset, settings)
    settings = _inherit_settings(settings, manifest)
    _write_folder(folder, contents, settings=settings, model=open_model(settings))
    return folder


def _inherit_settings(settings: MakeRecordsSettings, manifest: Manifest) -> MakeRecordsSettings:
    layout = manifest.layout
    flags: dict[str, Any] = {
        "max_seq_length": layout.max_seq_length,
        "truncation": layout.truncation,
    }
    if not settings.truncation:
        flags["head_length"] = layout.head_length
    flags |= settings.given()
    # The splits stay, and so does the manifest's account of how they were made.
    flags |= {"split_by": manifest.split_by, "random_seed": manifest.random_seed}
    return MakeRecordsSettings(**flags)


def _name_text_dataset(text_files: Sequence[Path], settings: MakeRecordsSettings) -> Dataset:
    """Returns the data set of plain text files, and refuses the flags that need a table."""
    flags_of_tables = [*SPLIT_COLUMNS, *TABLE_FLAGS, "classes", "weight_column"]
    for name in flags_of_tables:
        if name != "data" and name in settings.given():
            raise TfbertError(f"--{name} is for a table, and --data is plain text. Drop it.")
    common_path = Path(os.path.commonpath([path.absolute() for path in text_files]))
    return Dataset(derive_dataset_name(common_path), description="")


def _choose_folder(name: str, settings: MakeRecordsSettings) -> Path:
    folder = Path(settings.output_dir or find_unused_folder(RECORDS_FOLDER, name))
    check_output_folder(folder, MANIFEST_FILE, settings.overwrite)
    return folder


def _describe_model(model: ModelHandle, ancestors: Sequence[Run | Model]) -> StartingModel:
    """Returns what the reading of a table needs to know of the model."""

    def keeps_accents(texts: Sequence[str]) -> bool:
        return tokenizer_keeps_accents(_choose_vocabulary(model, [texts]))

    runs_with_tasks = [run for run in ancestors if run.tasks]
    earlier_tasks = runs_with_tasks[0].tasks if runs_with_tasks else ()
    return StartingModel(earlier_tasks=earlier_tasks, keeps_accents=keeps_accents)


def _add_split_notes(dataset: Dataset, tasks: Sequence[TaskRows]) -> Dataset:
    """Adds to the description how the tasks were split, with each distinct note once."""
    notes = [dataset.description, *(rows.note for rows in tasks)]
    distinct_notes = dict.fromkeys(note for note in notes if note)
    return replace(dataset, description=" ".join(distinct_notes))


def _write_folder(
    folder: Path,
    contents: _Contents,
    settings: MakeRecordsSettings,
    model: ModelHandle,
    earlier_run: Run | Model | None = None,
) -> None:
    """Chooses the vocabulary and the layout, and writes the whole record set or nothing."""
    vocabulary = _choose_vocabulary(model, map(_sample_texts, contents.tasks))
    if not tokenizer_keeps_accents(vocabulary):  # the rows may have been split for another model
        tasks = [
            replace(rows, task=replace(rows.task, keeps_accents=False)) for rows in contents.tasks
        ]
        contents = replace(contents, tasks=tasks)
    limits = model.limits(vocabulary)
    layout = _choose_layout(settings, contents.dataset, limits=limits, earlier_run=earlier_run)
    layout = layout.for_vocabulary(vocabulary)
    check_length(limits, layout.max_seq_length)
    if settings.pretraining and settings.next_sentence:
        check_nsp(limits, vocabulary, "For MLM alone, add")

    with atomic_folder(folder, RECORD_SET_FOLDER, settings.overwrite) as partial:
        if settings.pretraining:
            entries = _write_pretraining_tasks(
                partial, contents, vocabulary=vocabulary, layout=layout, settings=settings
            )
        else:
            entries = [
                write_task(
                    partial / rows.task.name,
                    rows,
                    vocabulary=vocabulary,
                    layout=layout,
                    positions=limits.positions if limits else None,
                )
                for rows in contents.tasks
            ]
        save_vocabulary(vocabulary, partial)
        manifest = Manifest(
            dataset=contents.dataset.name,
            description=contents.dataset.description,
            layout=layout,
            do_lower_case=vocabulary.do_lower_case,
            split_by=settings.split_by,
            random_seed=settings.random_seed,
            tasks=tuple(entries),
            purpose="pretraining" if settings.pretraining else "finetuning",
            pretraining=_build_recipe(settings) if settings.pretraining else None,
            vocab_sha256=files.sha256(partial / vocabulary.file_name),
            data=tuple(contents.data),
        )
        write_manifest(partial, manifest)
    print_summary(manifest)


def _choose_vocabulary(model: ModelHandle, samples: Iterable[Sequence[str]]) -> Vocabulary:
    """Returns the model's vocabulary. Under `auto`, a sample of each task's texts decides it."""
    if model.name == AUTO and needs_multilingual(samples, model.vocabulary):
        return open_model(MULTILINGUAL_MINILM).vocabulary
    return model.vocabulary


def _sample_texts(rows: TaskRows) -> list[str]:
    """Returns the texts of a task's first rows, and the first of its unlabelled texts."""
    _, labelled_columns = next(rows.chunks())
    columns = list(labelled_columns)
    if rows.pool:
        columns += rows.pool.texts
    return [text for column in columns for text in column[:CHUNK_ROWS]]


def _choose_layout(
    settings: MakeRecordsSettings,
    dataset: Dataset,
    limits: Limits | None,
    earlier_run: Run | Model | None,
) -> Layout:
    """Returns the layout. What no flag sets is as in the earlier run, or else is the default."""
    length = settings.max_seq_length
    if length is None:
        default = (
            DEFAULT_MAX_SEQ_LENGTH
            if settings.pretraining
            else choose_default_length(dataset.sources)
        )
        length = default if earlier_run is None else _inherit_length(earlier_run, default)
        # A model that cannot take even the usual length gets an error, and no shorter records.
        is_unusual = earlier_run is not None or length > DEFAULT_MAX_SEQ_LENGTH
        if limits and is_unusual:
            length = min(length, limits.positions)

    room = length - 2  # [CLS] and [SEP]
    if settings.head_length is not None and settings.head_length > room:
        raise TfbertError(
            f"--head_length is {settings.head_length}, but --max_seq_length leaves room for "
            f"{room} tokens. Lower the one or raise the other."
        )

    has_truncation_flag = settings.truncation is not None or settings.head_length is not None
    if earlier_run and earlier_run.tasks and not settings.pretraining and not has_truncation_flag:
        return Layout(length, earlier_run.layout.truncation, earlier_run.layout.head_length)
    return Layout(length, settings.truncation_mode, settings.head_length)


def _inherit_length(run: Run | Model, default: int) -> int:
    defaults_of_run = [kind_of(task).reading.max_seq_length for task in run.tasks]
    if default > max(defaults_of_run, default=DEFAULT_MAX_SEQ_LENGTH):
        # A run that has never read passages is no guide to their length.
        return max(run.layout.max_seq_length, default)
    return run.layout.max_seq_length


def _write_pretraining_tasks(
    folder: Path,
    contents: _Contents,
    vocabulary: Vocabulary,
    layout: Layout,
    settings: MakeRecordsSettings,
) -> list[TaskEntry]:
    recipe = _build_recipe(settings)
    # Beside the output, because the system's temporary folder is often held in memory.
    with TemporaryDirectory(prefix=".", dir=folder) as scratch_name:
        scratch = Path(scratch_name)
        if contents.text_files:
            tasks = [read_text_documents(scratch, contents.text_files, settings, vocabulary)]
        else:
            tasks = [read_table_documents(scratch, rows, vocabulary) for rows in contents.tasks]
        entries = []
        for documents in remove_held_out_from_train(tasks):
            writer = PretrainingWriter(documents, vocabulary, layout=layout, recipe=recipe)
            entries.append(writer.write(folder / documents.task.name, seed=settings.random_seed))
        return entries


def _build_recipe(settings: MakeRecordsSettings) -> PretrainingRecipe:
    masking = Masking(
        max_predictions_per_seq=settings.max_predictions_per_seq,
        masked_lm_prob=settings.masked_lm_prob,
        do_whole_word_mask=settings.do_whole_word_mask,
    )
    return PretrainingRecipe(
        masking=masking,
        next_sentence=settings.next_sentence,
        dupe_factor=settings.dupe_factor,
        short_seq_prob=settings.short_seq_prob,
    )
