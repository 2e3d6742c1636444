"""Writing the records of a task that reads every token, with a record for each window."""

import pickle
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from tfbert.console import counted, progress
from tfbert.datasets.examples import texts_of
from tfbert.datasets.label_cells import named
from tfbert.datasets.rows import TaskRows
from tfbert.kinds import kind_of
from tfbert.kinds.interface import Windowing
from tfbert.records.manifest import TaskEntry
from tfbert.records.serializing import serialize
from tfbert.records.shards import ShardWriter
from tfbert.records.writer import label_features, row_files, split_entries
from tfbert.tasks import SPLITS, TEXT_COLUMNS
from tfbert.text.coverage import UnknownTokens
from tfbert.text.subwords import plain_tokenizer
from tfbert.text.vocabulary import Vocabulary
from tfbert.text.windows import all_features, all_tokens, windows_of

_FIRST_ID = 1_000_000_000  # as in run_squad.py


def write_windows(
    folder: Path, rows: TaskRows, windowing: Windowing, vocabulary: Vocabulary, length: int
) -> TaskEntry:
    task, tokenizer, unknown = rows.task, plain_tokenizer(vocabulary), UnknownTokens(vocabulary)
    label, counts = kind_of(task).label_feature(task, length), Counter[str]()
    notes: dict[tuple[str, str], list[int]] = defaultdict(list)
    folder.mkdir()
    # A shard's name has their number, which is known only at the end. Until then they wait on disk.
    with TemporaryFile(dir=folder) as spool:
        parts = []
        with (
            progress(f"Writing {task.name}", len(rows.frame)) as advance,
            row_files(folder, rows) as keep,
        ):
            for chunk, given in rows.chunks():
                chunk = chunk.assign(**dict(zip(TEXT_COLUMNS, given, strict=False)))
                for split, part in chunk.groupby("split"):
                    labels = part["label_id"].to_numpy()
                    texts = windowing.as_labelled(texts_of(part), labels)
                    windows = windows_of(task, tokenizer, texts, length)
                    unknown.add(texts[-1:], [all_tokens(windows)])
                    targets = [
                        windowing.targets(task, tokenizer, *each)
                        for each in zip(texts[-1], windows, labels, strict=True)
                    ]
                    for table, row, *own in zip(
                        part["table"], part["row"], labels, targets, strict=True
                    ):
                        if note := windowing.unreachable(*own):
                            notes[table, note].append(row)
                    features = all_features(windows)._asdict()
                    features |= label_features(label, joined := np.concatenate(targets))
                    features["unique_ids"] = _FIRST_ID + counts[split] + np.arange(len(joined))
                    pickle.dump(serialize(features), spool)
                    parts.append(split)
                    counts[split] += len(joined)
                    keep(split, part)
                advance(len(chunk), "")
        spool.seek(0)
        shards = {split: ShardWriter(folder, split, counts[split]) for split in SPLITS}
        for split in parts:
            shards[split].write(pickle.load(spool))
    sizes = Counter(rows.frame["split"])
    entries = split_entries(folder, rows, shards, counts, Counter())
    splits = {split: replace(entry, rows=sizes[split]) for split, entry in entries.items()}
    lost = (
        f"In {counted(len(places), 'row')} ({named(rows.tables[table], sorted(places))}), {note}."
        for (table, note), places in notes.items()
    )
    return TaskEntry(task, rows.unlabelled, splits, (*unknown.warnings(), *rows.warnings, *lost))
