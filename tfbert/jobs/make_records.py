"""make_records: from texts to a record set, for fine-tuning or for pretraining."""

import shlex
import shutil
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from tempfile import TemporaryDirectory

from tfbert.console import say
from tfbert.datasets.corpus import find_text_files
from tfbert.datasets.rows import TaskRows, gather_rows, sparing
from tfbert.datasets.sources import Dataset
from tfbert.datasets.task_file import choose_dataset, default_length, named_after
from tfbert.files import sha256
from tfbert.folders import check_inputs_stay, check_output_folder, whole_folder
from tfbert.kinds import kind_of
from tfbert.outputs import unused_folder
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
from tfbert.records.window_writer import write_windows
from tfbert.records.writer import write_task
from tfbert.runs.limits import Limits, check_limits, start_limits
from tfbert.runs.start import as_run, start_vocabulary
from tfbert.settings.common import VocabularySettings, given
from tfbert.settings.records import DATA_FLAGS, MAX_SEQ_LENGTH, MakeRecordsSettings, truncation_of
from tfbert.settings.training import FinetuneSettings, recipe_of
from tfbert.settings.windows import OF_RECORDS
from tfbert.text.features import Layout
from tfbert.text.vocabulary import VOCAB_FILE, Vocabulary


def make_records(settings: MakeRecordsSettings) -> Path:
    """Writes a record set, and returns its folder."""
    folder = _write(settings)
    verb = "pretrain" if settings.pretraining else "finetune"
    command = shlex.join([verb, *_model_flags(settings), "--records", str(folder)])
    say(f"Wrote {folder}. Next: {command}")
    return folder


def records_for(settings: FinetuneSettings) -> Path:
    """The records of `finetune --data`. Where the same ones are there already, it takes those."""
    names = {*DATA_FLAGS, *(each.name for each in fields(VocabularySettings)), "max_seq_length"}
    names |= {*OF_RECORDS, "version_2_with_negative"}
    own = {k: v for k, v in given(settings).items() if k in names - {"overwrite"}}
    if settings.init_checkpoint:
        own.setdefault("model", settings.init_checkpoint)
    folder = _write(
        MakeRecordsSettings(**own, random_seed=settings.random_seed), _cross_validates(settings)
    )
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


def _write(settings: MakeRecordsSettings, cross_validates: bool = False) -> Path:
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
    tasks = gather_rows(dataset.sources, settings)
    if not settings.pretraining:
        pairs = zip(tasks, dataset.sources, strict=True)
        tasks = [sparing(rows, source, cross_validates) for rows, source in pairs]
    vocabulary = start_vocabulary(settings)
    limits = start_limits(settings, vocabulary)
    has_pairs = any(len(each.task.text) == 2 for each in tasks)
    length = settings.max_seq_length or MAX_SEQ_LENGTH
    if not (settings.max_seq_length or settings.pretraining):  # a longer default, as far as it fits
        length = default_length(dataset.sources)
        length = max(MAX_SEQ_LENGTH, min(length, limits.positions if limits else length))
    check_limits(limits, length, settings.next_sentence if settings.pretraining else has_pairs)
    layout = Layout(length, truncation_of(settings), settings.head_length)

    with whole_folder(folder, RECORD_SET_FOLDER, settings.overwrite) as partial:
        if settings.pretraining:
            entries = _write_pretraining(partial, tasks, text_files, vocabulary, layout, settings)
        else:
            entries = [_write_task(partial, rows, vocabulary, layout, limits) for rows in tasks]
        vocabulary.save(partial)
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
            sha256(partial / VOCAB_FILE),
        )
        write_manifest(partial, manifest)

    print_counts(manifest)
    return folder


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


def _model_flags(settings: MakeRecordsSettings) -> list[str]:
    """The flags with which finetune gets the same vocabulary."""
    flags = {
        "model": settings.model or ("MODEL" if settings.vocab_file else "tiny"),
        "hub": None if settings.hub == MakeRecordsSettings.hub else settings.hub,
        "vocab_file": settings.vocab_file,
        "do_lower_case": settings.do_lower_case,
    }
    return [word for k, v in flags.items() if v is not None for word in (f"--{k}", str(v))]
