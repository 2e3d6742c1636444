"""make_records: from texts to a record set, for fine-tuning or for pretraining."""

import os
import shlex
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tfbert.data import corpus
from tfbert.data.manifest import (
    MANIFEST_FILE,
    RECORD_SET_FOLDER,
    RECORDS_FOLDER,
    Manifest,
    Masking,
    PretrainingRecipe,
    TaskEntry,
    print_counts,
    read_manifest,
    write_manifest,
)
from tfbert.data.preprocessing import StartingModel, tokenizer_keeps_accents
from tfbert.data.pretraining import write_pretraining_task
from tfbert.data.record_set import is_intact
from tfbert.data.record_writer import is_record_set, stored_rows, write_task
from tfbert.data.seen import all_seen
from tfbert.data.splits import TaskRows, gather_rows, spare_few_rows
from tfbert.data.tables.table import CHUNK_ROWS
from tfbert.data.tasks import Dataset, choose_dataset, default_length, named_after
from tfbert.io import files
from tfbert.io.console import say
from tfbert.io.remote import takes_urls
from tfbert.kinds import kind_of, with_flags
from tfbert.models.load import Limits, OpenModel, check_limits, check_nsp, open_model
from tfbert.models.run import Run, run_in, seen_by
from tfbert.pretrained import needs_multilingual
from tfbert.pretrained.weights import MULTILINGUAL_MINILM
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.features import Layout
from tfbert.runtime.vocabulary import Vocabulary
from tfbert.settings import AUTO, OF_RECORDS, TABLE_FLAGS, VocabularySettings
from tfbert.settings.data import DATA_FLAGS, MAX_SEQ_LENGTH, SPLIT_COLUMNS, MakeRecordsSettings
from tfbert.settings.training import FinetuneSettings


@takes_urls("output_dir")
def make_records(settings: MakeRecordsSettings) -> Path:
    """Writes a record set, and returns its folder.

    make_records(MakeRecordsSettings(data="reviews.csv", text="body", label="stars"))
    """
    folder = _write(settings)
    verb = "pretrain" if settings.pretraining else "finetune"
    command = shlex.join([verb, *settings.model_flags(), "--records", str(folder)])
    say(f"Wrote {folder}. Next: {command}")
    return folder


def records_for(
    settings: FinetuneSettings, model: str | Path | None, teachers: Sequence[Run]
) -> Path:
    """The records of `finetune --data`. Where the same ones are there already, it takes those."""
    made = records_settings(settings, model)
    return _once(_write(made, _cross_validates(settings, made.model), teachers))


def records_settings(
    settings: FinetuneSettings, model: str | Path | None = None
) -> MakeRecordsSettings:
    names = {*(each.name for each in fields(VocabularySettings)), "max_seq_length"}
    names |= {*OF_RECORDS, "version_2_with_negative", "random_seed"}
    flags = {k: v for k, v in settings.given().items() if k in names - {"overwrite"}}
    flags["model"] = model or settings.model or settings.init_checkpoint
    return MakeRecordsSettings(**flags, **settings.data_flags())


def remade(
    records: Path, settings: VocabularySettings, length: int | None = None, beside: bool = False
) -> Path:
    """The same rows and splits, for this model's tokenizer and any other length.

    They go to the usual folder, or else `beside` these.
    """
    other = "tokenizer" if length is None else "tokenizer or length"
    say(f"{records} was made for another {other}. Making it again, with the same splits.")
    folder = files.unused_folder(records.parent, records.name) if beside else None
    flags: dict[str, Any] = {"data": records, "max_seq_length": length, "output_dir": folder}
    written = _write(MakeRecordsSettings(**settings.given() | flags))
    return written if beside else _once(written)


def _once(folder: Path) -> Path:
    """Returns the new record set or, in its place, an earlier one with the same contents.

    An unfinished run resumes only on its own record set, which may have an older format version.
    """
    made = read_manifest(folder)

    def is_same(other: Path) -> bool:
        try:
            return read_manifest(other) == made
        except TfbertError:  # it is damaged, or of a later release
            return False

    found = RECORDS_FOLDER.glob(f"[!.]*/{MANIFEST_FILE}")
    manifests = sorted(found, key=lambda path: path.stat().st_mtime_ns)
    first = next(path.parent for path in manifests if is_same(path.parent))
    if first != folder and is_intact(first):
        shutil.rmtree(folder)
        folder = first
    say(f"The records are in {folder}.")
    return folder


def _cross_validates(settings: FinetuneSettings, model: str | Path | None) -> bool:
    """Whether the run will fit a new linear head, which can be judged without dev or test rows."""
    run, is_google = run_in(model), settings.recipe_name == "google"
    fits = not is_google if settings.head_fit_rows is None else settings.head_fit_rows > 0
    return fits and settings.head in (None, "linear") and not (run and run.tasks)


def _write(
    settings: MakeRecordsSettings, cross_validates: bool = False, teachers: Sequence[Run] = ()
) -> Path:
    if is_record_set(settings.data):
        return _write_again(Path(str(settings.data)), settings)
    text_files = corpus.find_text_files(settings)
    if text_files:
        of_tables = *SPLIT_COLUMNS, *TABLE_FLAGS[1:], "classes"
        if idle := [name for name in of_tables if name in settings.given()]:
            raise TfbertError(f"--{idle[0]} is for a table, and --data is plain text. Drop it.")
        source = Path(os.path.commonpath([path.absolute() for path in text_files]))
        dataset = Dataset(named_after(source), "", ())
    else:
        dataset = choose_dataset(settings)
    name = f"{dataset.name}-pretraining" if settings.pretraining else dataset.name
    folder = Path(settings.output_dir or files.unused_folder(RECORDS_FOLDER, name))
    files.check_output_folder(folder, MANIFEST_FILE, settings.overwrite)
    tables = [file for source in dataset.sources for file in source.files.values()]
    inputs = [*text_files, *tables, settings.unlabelled_data]
    files.check_inputs_stay(folder, RECORD_SET_FOLDER, inputs)
    if dataset.description:
        say(dataset.description)
    runs = [run for run in (run_in(settings.model), *teachers) if run]
    model = open_model(settings)
    starting_model = StartingModel(
        earlier_tasks=next((run.tasks for run in runs if run.tasks), ()),
        keeps_accents=lambda texts: tokenizer_keeps_accents(_choose_vocabulary(model, [texts])),
    )
    tasks = gather_rows(dataset.sources, settings, all_seen(map(seen_by, runs)), starting_model)
    if not settings.pretraining:
        pairs = zip(tasks, dataset.sources, strict=True)
        tasks = [spare_few_rows(rows, source, cross_validates) for rows, source in pairs]
    notes = dict.fromkeys(filter(None, [dataset.description, *(rows.note for rows in tasks)]))
    dataset = replace(dataset, description=" ".join(notes))
    earlier = next((run for run in runs if not run.source), None)
    return _store(folder, dataset, tasks, text_files, settings, model, earlier)


def _write_again(records: Path, settings: MakeRecordsSettings) -> Path:
    """The new records keep the old ones' layout, except where a flag changes it."""
    fixed = {*DATA_FLAGS, "pretraining"} - {"data", "truncation", "head_length"}
    if flags := [name for name in settings.given() if name in fixed]:
        raise TfbertError(f"{records} is a record set, whose rows are fixed. Drop --{flags[0]}.")
    manifest, tasks = stored_rows(records)
    old, changed = manifest.layout, with_flags([rows.task for rows in tasks], vars(settings))
    values: dict[str, Any] = {"max_seq_length": old.max_seq_length, "truncation": old.truncation}
    values |= {} if settings.truncation else {"head_length": old.head_length}
    values |= settings.given()
    values |= {"split_by": manifest.split_by, "random_seed": manifest.random_seed}
    folder = Path(settings.output_dir or files.unused_folder(RECORDS_FOLDER, manifest.dataset))
    files.check_output_folder(folder, MANIFEST_FILE, settings.overwrite)
    tasks = [replace(rows, task=task) for rows, task in zip(tasks, changed, strict=True)]
    dataset = Dataset(manifest.dataset, manifest.description, ())
    settings = MakeRecordsSettings(**values)
    return _store(folder, dataset, tasks, [], settings, open_model(settings))


def _store(
    folder: Path,
    dataset: Dataset,
    tasks: Sequence[TaskRows],
    text_files: Sequence[Path],
    settings: MakeRecordsSettings,
    model: OpenModel,
    earlier: Run | None = None,
) -> Path:
    vocabulary = _choose_vocabulary(model, map(_first_texts, tasks))
    if not tokenizer_keeps_accents(vocabulary):  # the rows may have been split for another model
        tasks = [replace(rows, task=replace(rows.task, keeps_accents=False)) for rows in tasks]
    limits = model.limits(vocabulary)
    layout = _layout(settings, dataset, limits, earlier).of(vocabulary)
    check_limits(limits, layout.max_seq_length)
    if settings.pretraining and settings.next_sentence:
        check_nsp(limits, vocabulary, "For MLM alone, add")

    with files.whole_folder(folder, RECORD_SET_FOLDER, settings.overwrite) as partial:
        if settings.pretraining:
            entries = _write_pretraining(partial, tasks, text_files, vocabulary, layout, settings)
        else:
            positions = limits.positions if limits else None
            entries = [
                write_task(partial / each.task.name, each, vocabulary, layout, positions)
                for each in tasks
            ]
        files.save_vocabulary(vocabulary, partial)
        manifest = Manifest(
            dataset.name,
            dataset.description,
            layout,
            vocabulary.do_lower_case,
            settings.split_by,
            settings.random_seed,
            tuple(entries),
            "pretraining" if settings.pretraining else "finetuning",
            _recipe(settings) if settings.pretraining else None,
            files.sha256(partial / vocabulary.file_name),
        )
        write_manifest(partial, manifest)

    print_counts(manifest)
    return folder


def _choose_vocabulary(model: OpenModel, samples: Iterable[Sequence[str]]) -> Vocabulary:
    """Returns the model's vocabulary. Under `auto`, a sample of each task's texts decides it."""
    if model.name == AUTO and needs_multilingual(samples, model.vocabulary):
        return open_model(MULTILINGUAL_MINILM).vocabulary
    return model.vocabulary


def _layout(
    settings: MakeRecordsSettings, dataset: Dataset, limits: Limits | None, earlier: Run | None
) -> Layout:
    """What no flag sets is as in the earlier run, or else is the default."""
    length = MAX_SEQ_LENGTH if settings.pretraining else default_length(dataset.sources)
    truncation, head_length = settings.truncation_mode, settings.head_length
    if earlier:
        # A run that has never read passages is no guide to their length.
        usual = (kind_of(task).reading.max_seq_length for task in earlier.tasks)
        is_guide = length <= max(usual, default=MAX_SEQ_LENGTH)
        length = max(earlier.layout.max_seq_length, 0 if is_guide else length)
        is_open = not (settings.pretraining or settings.truncation) and head_length is None
        if earlier.tasks and is_open:
            truncation, head_length = earlier.layout.truncation, earlier.layout.head_length
    if limits and (earlier or length > MAX_SEQ_LENGTH):
        length = min(length, limits.positions)
    return Layout(settings.max_seq_length or length, truncation, head_length)


def _first_texts(rows: TaskRows) -> list[str]:
    _, columns = next(rows.chunks())
    more = rows.pool.texts if rows.pool else ()
    return [text for column in (*columns, *more) for text in column[:CHUNK_ROWS]]


def _write_pretraining(
    folder: Path,
    tasks: Sequence[TaskRows],
    text_files: Sequence[Path],
    vocabulary: Vocabulary,
    layout: Layout,
    settings: MakeRecordsSettings,
) -> list[TaskEntry]:
    # Beside the output, because the system's temporary folder is often held in memory.
    with TemporaryDirectory(prefix=".", dir=folder) as scratch:
        if text_files:
            found = [corpus.text_file_documents(Path(scratch), text_files, settings, vocabulary)]
        else:
            found = [corpus.table_documents(Path(scratch), rows, vocabulary) for rows in tasks]
        recipe, seed = _recipe(settings), settings.random_seed
        return [
            write_pretraining_task(folder / each.task.name, each, vocabulary, layout, recipe, seed)
            for each in corpus.without_held_out(found)
        ]


def _recipe(settings: MakeRecordsSettings) -> PretrainingRecipe:
    masking = Masking(
        settings.max_predictions_per_seq, settings.masked_lm_prob, settings.do_whole_word_mask
    )
    return PretrainingRecipe(
        masking, settings.next_sentence, settings.dupe_factor, settings.short_seq_prob
    )
