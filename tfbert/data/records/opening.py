"""Opens a record set for a model, and checks its files, its purpose and its vocabulary."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from tfbert.data.records.bare import open_bare_records
from tfbert.data.records.manifest import (
    MANIFEST_FILE,
    Manifest,
    TaskEntry,
    check_files,
    is_record_set,
    read_manifest,
    read_stored_vocabulary,
)
from tfbert.data.records.purpose import Purpose, check_purpose
from tfbert.data.records.record_set import RecordSet
from tfbert.data.records.tfrecords import Records, RecordShape, scan_records
from tfbert.io.damaged import altered_file_error
from tfbert.io.files import sha256
from tfbert.kinds import kind_of
from tfbert.runtime.choices import SPLITS
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.vocabulary import Vocabulary


def open_record_set(
    path: Path,
    vocabulary: Vocabulary,
    purpose: Purpose = "finetuning",
    model_flags: Sequence[str] = ("--model", "MODEL"),
) -> RecordSet:
    """Opens records for a model with this vocabulary, and checks every one of them.

    `path` is a folder from make_records, or names bare TFRecords. `model_flags` name the model in
    the command that an error suggests.
    """
    if not is_record_set(path):
        return open_bare_records(path, vocabulary, purpose)
    manifest = read_manifest(path)
    check_purpose(path, actual=manifest.purpose, expected=purpose)
    check_files(path, manifest)
    _check_vocabulary(path, manifest, vocabulary, model_flags=model_flags)

    splits: dict[str, dict[str, Records]] = {split: {} for split in SPLITS}
    units = {}
    for entry in manifest.tasks:
        shape = _build_record_shape(manifest, entry)
        for split, split_entry in entry.splits.items():
            shards = [path / entry.task.name / name for name in split_entry.shards]
            records = scan_records(shards, shape, vocabulary)
            if len(records) != split_entry.records:
                counts = f"{len(records):,} records, not {split_entry.records:,}"
                raise altered_file_error(path / MANIFEST_FILE, f"its {split} shards hold {counts}")
            splits[split][entry.task.name] = records
            units[split, entry.task.name] = split_entry.unit
    return RecordSet(
        path=path,
        name=manifest.dataset,
        description=manifest.description,
        layout=manifest.layout,
        masking=manifest.pretraining.masking if manifest.pretraining else None,
        vocabulary=vocabulary,
        tasks=tuple(entry.task for entry in manifest.tasks),
        splits=splits,
        fingerprint=sha256(path / MANIFEST_FILE),
        has_manifest=True,
        data=manifest.data,
        units=units,
        warnings=manifest.warnings,
        splits_by_row=manifest.split_by == "row",
        unlabelled={entry.task.name: entry.pool for entry in manifest.tasks if entry.pool},
    )


def _build_record_shape(manifest: Manifest, entry: TaskEntry) -> RecordShape:
    length = manifest.layout.max_seq_length
    if manifest.pretraining:
        return RecordShape(length, predictions=manifest.pretraining.masking.max_predictions_per_seq)
    return RecordShape(length, label=kind_of(entry.task).get_label_feature(entry.task, length))


def _check_vocabulary(
    path: Path, manifest: Manifest, vocabulary: Vocabulary, model_flags: Sequence[str]
) -> None:
    stored = read_stored_vocabulary(path)
    if stored == vocabulary:
        return
    # Pretraining records hold no texts to make them again from.
    flags = ["--pretraining", "--data", "DATA"] if manifest.pretraining else ["--data", str(path)]
    command = shlex.join(["make_records", *flags, *model_flags])
    raise TfbertError(
        f"{path} was made with another vocabulary ({_describe(stored)}) than the model's "
        f"({_describe(vocabulary)}). To make it again for this model: {command}"
    )


def _describe(vocabulary: Vocabulary) -> str:
    casing = "uncased" if vocabulary.do_lower_case else "cased"
    return f"{len(vocabulary):,} tokens, {casing}, from {vocabulary.file_name}"
