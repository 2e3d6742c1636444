"""make_records: from tables of labelled texts to a record set."""

import shlex
from pathlib import Path

from tfbert.console import counted, progress, say, warn
from tfbert.datasets.task_file import choose_dataset
from tfbert.datasets.tasks import SPLITS
from tfbert.errors import listing
from tfbert.files import check_output_folder, unused_folder, whole_folder
from tfbert.records.manifest import MANIFEST_FILE, Manifest, TaskEntry, write_manifest
from tfbert.records.record_set import RECORDS_FOLDER
from tfbert.records.rows import TaskRows, gather_rows
from tfbert.records.writer import write_split
from tfbert.runs.start import start_vocabulary
from tfbert.settings import MakeRecordsSettings
from tfbert.text.features import Featurizer, Layout
from tfbert.text.vocabulary import Vocabulary


def make_records(settings: MakeRecordsSettings) -> Path:
    """Writes a record set, and returns its folder."""
    dataset = choose_dataset(settings)
    folder = Path(settings.output_dir or unused_folder(RECORDS_FOLDER, dataset.name))
    check_output_folder(folder, MANIFEST_FILE, settings.overwrite)
    if dataset.description:
        say(dataset.description)
    gathered = gather_rows(dataset.sources, settings)
    vocabulary = start_vocabulary(settings)
    layout = Layout(settings.max_seq_length, settings.truncation, settings.head_length)

    with whole_folder(folder) as partial:
        entries = tuple(_write_task(partial, each, vocabulary, layout) for each in gathered)
        vocabulary.save(partial)
        manifest = Manifest(
            dataset.name,
            dataset.description,
            layout,
            vocabulary.do_lower_case,
            settings.split_by,
            settings.random_seed,
            entries,
        )
        write_manifest(partial, manifest)

    for entry in entries:
        _tell(entry, layout)
    command = shlex.join(["finetune", *_model_flags(settings), "--records", str(folder)])
    say(f"Wrote {folder}. Next: {command}")
    return folder


def _model_flags(settings: MakeRecordsSettings) -> list[str]:
    """The flags with which finetune gets the same vocabulary."""
    flags = {
        "model": settings.model or ("MODEL" if settings.vocab_file else "tiny"),
        "hub": None if settings.hub == MakeRecordsSettings.hub else settings.hub,
        "vocab_file": settings.vocab_file,
        "do_lower_case": settings.do_lower_case,
    }
    return [word for k, v in flags.items() if v is not None for word in (f"--{k}", str(v))]


def _write_task(folder: Path, rows: TaskRows, vocabulary: Vocabulary, layout: Layout) -> TaskEntry:
    task = rows.task
    featurizer = Featurizer(vocabulary, layout, task.clean)
    done = 0
    with progress(f"Writing {task.name}", sum(map(len, rows.splits.values()))) as update:

        def advance(records: int) -> None:
            nonlocal done
            done += records
            update(done, "")

        splits = {
            split: write_split(
                folder / task.name, split, part, featurizer, rows.sources[split], advance
            )
            for split, part in rows.splits.items()
        }
    return TaskEntry(task, rows.unlabelled, splits)


def _tell(entry: TaskEntry, layout: Layout) -> None:
    task, splits = entry.task, entry.splits
    kind = f"classes {listing(task.classes)}" if task.classes else "regression"
    sizes = ", ".join(f"{splits[split].records:,} {split}" for split in SPLITS)
    truncated = sum(split.truncated for split in splits.values())
    say(f"{task.name} ({kind}): {sizes}; {truncated:,} cut to {layout.max_seq_length} tokens.")
    for split, loss in (("dev", "choose the best weights"), ("test", "have a test score")):
        if not splits[split].records:
            say(f"{task.name} has an empty {split} split, so it will not {loss}.")
        if leaked := splits[split].leaked:
            warn(
                f"{task.name}: train holds a copy of {counted(leaked, f'{split} row')} "
                f"of {splits[split].records:,}, which flatters the {split} score."
            )
