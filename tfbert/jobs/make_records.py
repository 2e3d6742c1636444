"""make_records: from texts to a record set, for fine-tuning or for pretraining."""

import shlex
import shutil
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tfbert.console import say
from tfbert.datasets.corpus import find_text_files
from tfbert.datasets.rows import TaskRows, gather_rows, sparing
from tfbert.datasets.seen import all_seen
from tfbert.datasets.sources import Dataset
from tfbert.datasets.task_file import choose_dataset, default_length, named_after
from tfbert.errors import TfbertError
from tfbert.files import sha256
from tfbert.folders import check_inputs_stay, check_output_folder, whole_folder
from tfbert.jobs.edge import takes_urls
from tfbert.kinds import kind_of
from tfbert.kinds.options import with_flags
from tfbert.outputs import unused_folder
from tfbert.pretrained.configs import MULTILINGUAL_MINILM
from tfbert.records import documents
from tfbert.records.counts import print_counts
from tfbert.records.manifest import (
    MANIFEST_FILE,
    RECORD_SET_FOLDER,
    Manifest,
    PretrainingRecipe,
    TaskEntry,
    write_manifest,
)
from tfbert.records.masking import Masking
from tfbert.records.pretraining_writer import write_pretraining_task
from tfbert.records.record_set import RECORDS_FOLDER, is_intact
from tfbert.records.stored_rows import is_record_set, stored_rows
from tfbert.records.window_writer import write_windows
from tfbert.records.writer import write_task
from tfbert.runs.folder import Run
from tfbert.runs.limits import Limits, check_limits, check_nsp, start_limits
from tfbert.runs.seen import seen_by
from tfbert.runs.start import as_run, start_vocabulary
from tfbert.settings.common import AUTO, VocabularySettings, given, model_flags
from tfbert.settings.records import DATA_FLAGS, MAX_SEQ_LENGTH, MakeRecordsSettings, truncation_of
from tfbert.settings.training import FinetuneSettings, recipe_of
from tfbert.settings.windows import OF_RECORDS
from tfbert.text.features import Layout
from tfbert.text.languages import needs_multilingual
from tfbert.text.vocabulary import Vocabulary
from tfbert.text.vocabulary_files import save_vocabulary


@takes_urls("output_dir")
def make_records(settings: MakeRecordsSettings) -> Path:
    """Writes a record set, and returns its folder.

    make_records(MakeRecordsSettings(data="reviews.csv", text="body", label="stars"))
    """
    folder = _write(settings)
    verb = "pretrain" if settings.pretraining else "finetune"
    command = shlex.join([verb, *model_flags(settings), "--records", str(folder)])
    say(f"Wrote {folder}. Next: {command}")
    return folder


def records_for(settings: FinetuneSettings, teachers: Sequence[Run] = ()) -> Path:
    """The records of `finetune --data`. Where the same ones are there already, it takes those."""
    return _once(_write(records_settings(settings), _cross_validates(settings), teachers))


def records_settings(settings: FinetuneSettings) -> MakeRecordsSettings:
    names = {*DATA_FLAGS, *(each.name for each in fields(VocabularySettings)), "max_seq_length"}
    names |= {*OF_RECORDS, "version_2_with_negative"}
    own = {k: v for k, v in given(settings).items() if k in names - {"overwrite"}}
    if settings.init_checkpoint:
        own.setdefault("model", settings.init_checkpoint)
    own["random_seed"] = settings.random_seed
    return MakeRecordsSettings(**own)


def remade(records: Path, settings: VocabularySettings) -> Path:
    """The same rows and splits, for this model's tokenizer."""
    say(f"{records} was made for another tokenizer. Making it again, with the same splits.")
    return _once(_write(MakeRecordsSettings(data=records, **given(settings))))


def _once(folder: Path) -> Path:
    """A new record set or, in its place, an earlier one that is the same."""
    made = (folder / MANIFEST_FILE).read_bytes()
    manifests = sorted(
        RECORDS_FOLDER.glob(f"[!.]*/{MANIFEST_FILE}"), key=lambda p: p.stat().st_mtime_ns
    )
    first = next(path.parent for path in manifests if path.read_bytes() == made)
    if first != folder and is_intact(first):
        shutil.rmtree(folder)
        folder = first
    say(f"The records are in {folder}.")
    return folder


def _cross_validates(settings: FinetuneSettings) -> bool:
    """Whether the run will fit a new linear head, which can be judged without dev or test rows."""
    run, is_google = as_run(settings.model), recipe_of(settings) == "google"
    fits = not is_google if settings.head_fit_rows is None else settings.head_fit_rows > 0
    return fits and settings.head in (None, "linear") and not (run and run.tasks)


def _write(
    settings: MakeRecordsSettings, cross_validates: bool = False, teachers: Sequence[Run] = ()
) -> Path:
    if is_record_set(settings.data):
        return _write_again(Path(str(settings.data)), settings)
    text_files = find_text_files(settings)
    if text_files:
        dataset = Dataset(
            named_after(text_files[0].parent if text_files[1:] else text_files[0]), "", ()
        )
    else:
        dataset = choose_dataset(settings)
    name = f"{dataset.name}-pretraining" if settings.pretraining else dataset.name
    folder = Path(settings.output_dir or unused_folder(RECORDS_FOLDER, name))
    check_output_folder(folder, MANIFEST_FILE, settings.overwrite)
    tables = [file for source in dataset.sources for file in source.files.values()]
    check_inputs_stay(folder, RECORD_SET_FOLDER, [*text_files, *tables])
    if dataset.description:
        say(dataset.description)
    runs = [run for run in (as_run(settings.model), *teachers) if run]
    tasks = gather_rows(dataset.sources, settings, all_seen(map(seen_by, runs)))
    if not settings.pretraining:
        pairs = zip(tasks, dataset.sources, strict=True)
        tasks = [sparing(rows, source, cross_validates) for rows, source in pairs]
    earlier = next((run for run in runs if not run.source), None)
    return _store(folder, dataset, tasks, text_files, settings, earlier)


def _write_again(records: Path, settings: MakeRecordsSettings) -> Path:
    """The new records keep the old ones' layout, except where a flag changes it."""
    fixed = (*DATA_FLAGS, "pretraining")
    if flags := [name for name in given(settings) if name in fixed and name != "data"]:
        raise TfbertError(f"{records} is a record set, whose rows are settled. Drop --{flags[0]}.")
    manifest, tasks = stored_rows(records)
    old, changed = manifest.layout, with_flags([rows.task for rows in tasks], vars(settings))
    own: dict[str, Any] = {"max_seq_length": old.max_seq_length, "truncation": old.truncation}
    own |= {} if settings.truncation else {"head_length": old.head_length}
    own |= given(settings) | {"split_by": manifest.split_by, "random_seed": manifest.random_seed}
    folder = Path(settings.output_dir or unused_folder(RECORDS_FOLDER, manifest.dataset))
    check_output_folder(folder, MANIFEST_FILE, settings.overwrite)
    tasks = [replace(rows, task=task) for rows, task in zip(tasks, changed, strict=True)]
    dataset = Dataset(manifest.dataset, manifest.description, ())
    return _store(folder, dataset, tasks, [], MakeRecordsSettings(**own))


def _store(
    folder: Path,
    dataset: Dataset,
    tasks: Sequence[TaskRows],
    text_files: Sequence[Path],
    settings: MakeRecordsSettings,
    earlier: Run | None = None,
) -> Path:
    vocabulary = start_vocabulary(settings)
    if settings.model == AUTO and needs_multilingual(map(_first_texts, tasks), vocabulary):
        vocabulary = start_vocabulary(VocabularySettings(model=MULTILINGUAL_MINILM))
    limits = start_limits(settings, vocabulary)
    layout = _layout(settings, dataset, limits, earlier).of(vocabulary)
    check_limits(limits, layout.max_seq_length)
    if settings.pretraining and settings.next_sentence:
        check_nsp(limits, vocabulary, "For MLM alone, add")

    with whole_folder(folder, RECORD_SET_FOLDER, settings.overwrite) as partial:
        if settings.pretraining:
            entries = _write_pretraining(partial, tasks, text_files, vocabulary, layout, settings)
        else:
            entries = [_write_task(partial, rows, vocabulary, layout, limits) for rows in tasks]
        save_vocabulary(vocabulary, partial)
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
            sha256(partial / vocabulary.file_name),
        )
        write_manifest(partial, manifest)

    print_counts(manifest)
    return folder


def _layout(
    settings: MakeRecordsSettings, dataset: Dataset, limits: Limits | None, earlier: Run | None
) -> Layout:
    """What no flag sets is as in the earlier run, or else is the default."""
    length = MAX_SEQ_LENGTH if settings.pretraining else default_length(dataset.sources)
    truncation, head_length = truncation_of(settings), settings.head_length
    if earlier:
        # A run that has never read passages is no guide to their length.
        usual = (kind_of(task).READING.max_seq_length for task in earlier.tasks)
        is_guide = length <= max(usual, default=MAX_SEQ_LENGTH)
        length = max(earlier.layout.max_seq_length, 0 if is_guide else length)
        if (
            earlier.tasks
            and not (settings.pretraining or settings.truncation)
            and head_length is None
        ):
            truncation, head_length = earlier.layout.truncation, earlier.layout.head_length
    if limits and (earlier or length > MAX_SEQ_LENGTH):
        length = min(length, limits.positions)
    return Layout(settings.max_seq_length or length, truncation, head_length)


def _first_texts(rows: TaskRows) -> list[str]:
    _, columns = next(rows.chunks())
    return [text for column in columns for text in column]


def _write_task(
    folder: Path, rows: TaskRows, vocabulary: Vocabulary, layout: Layout, limits: Limits | None
) -> TaskEntry:
    folder = folder / rows.task.name
    if windowing := kind_of(rows.task).windowing:
        return write_windows(folder, rows, windowing, vocabulary, layout.max_seq_length)
    return write_task(folder, rows, vocabulary, layout, limits.positions if limits else None)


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
            found = [documents.from_text_files(Path(scratch), text_files, settings, vocabulary)]
        else:
            found = [documents.from_table(Path(scratch), rows, vocabulary) for rows in tasks]
        recipe, seed = _recipe(settings), settings.random_seed
        return [
            write_pretraining_task(folder / each.task.name, each, vocabulary, layout, recipe, seed)
            for each in documents.without_held_out(found)
        ]


def _recipe(settings: MakeRecordsSettings) -> PretrainingRecipe:
    masking = Masking(
        settings.max_predictions_per_seq, settings.masked_lm_prob, settings.do_whole_word_mask
    )
    return PretrainingRecipe(
        masking, settings.next_sentence, settings.dupe_factor, settings.short_seq_prob
    )
