"""Tells the user what a new record set holds."""

import math

from tfbert.data.records.manifest import Manifest, PretrainingRecipe, SplitEntry, TaskEntry
from tfbert.io.console import say, warn
from tfbert.kinds import kind_of
from tfbert.runtime.choices import SPLITS
from tfbert.runtime.errors import counted

# Published splits often have less leakage than this, and it moves a score by less still.
_MAX_HARMLESS_LEAK_SHARE = 0.02
_MAX_NSP_IMBALANCE = 0.1  # how far the share of random pairs may be from a half


def print_summary(manifest: Manifest) -> None:
    """Prints each task's sizes, and what is unusual about its splits, and then the warnings."""
    for entry in manifest.tasks:
        _print_task(entry, manifest)
    for message in manifest.warnings:
        warn(message)


def _print_task(entry: TaskEntry, manifest: Manifest) -> None:
    title = entry.task.title
    _print_sizes(entry, manifest)
    if entry.pool:
        texts = counted(entry.pool.rows, "unlabelled text")
        if not entry.pool.has_labels:
            say(f"The {title} has no labels. It learns from its classes' names and {texts}.")
            return
        if entry.pool.rows:
            say(f"The {title} also learns from {texts}.")

    if entry.splits["dev"].records == 0:
        say(f"The {title} has an empty dev split, so it will not choose the best weights.")
    _print_leakage(entry, "dev", manifest)
    if entry.splits["test"].records == 0 and not manifest.pretraining:
        say(f"The {title} has an empty test split, so it will not have a test score.")
    _print_leakage(entry, "test", manifest)

    if manifest.pretraining and manifest.pretraining.next_sentence:
        _print_nsp_balance(entry, manifest.pretraining)


def _count_rows(split: SplitEntry) -> int:
    return split.rows or split.records


def _print_sizes(entry: TaskEntry, manifest: Manifest) -> None:
    task = entry.task
    splits = entry.splits.values()
    if manifest.pretraining:
        contents = counted(sum(split.documents or 0 for split in splits), "document")
    else:
        contents = kind_of(task).describe(task)

    length = manifest.layout.max_seq_length
    has_windows = entry.splits["train"].rows is not None
    if has_windows:
        windows = counted(sum(split.records for split in splits), "window")
        ending = f"rows, in {windows} of up to {length} tokens"
    else:
        ending = f"records; {sum(split.truncated for split in splits):,} cut to {length} tokens"
    sizes = ", ".join(f"{_count_rows(entry.splits[split]):,} {split}" for split in SPLITS)
    say(f"The {task.title} ({contents}): {sizes} {ending}.")


def _print_leakage(entry: TaskEntry, split: str, manifest: Manifest) -> None:
    leaked_count = entry.splits[split].leaked
    if leaked_count == 0 or split in entry.task.later_splits:
        return
    row_count = _count_rows(entry.splits[split])
    rows = f"{counted(leaked_count, f'{split} row')} of {row_count:,}"
    if manifest.split_by == "row":
        effect = f"That leakage inflates the {split} score."
    else:
        effect = f"finetune leaves those out of the {split} score."
    message = entry.task.about(f"train holds a duplicate of {rows}. {effect}")
    if leaked_count > _MAX_HARMLESS_LEAK_SHARE * row_count:
        warn(message)
    else:
        say(message)


def _print_nsp_balance(entry: TaskEntry, recipe: PretrainingRecipe) -> None:
    """Prints the share of random pairs, and warns with the likely cause if it is far from half."""
    name = entry.task.name
    train = entry.splits["train"]
    random_share = (train.random_next or 0) / train.records
    say(f"{name}: {random_share:.1%} of the train records have a random next sentence.")
    three_standard_errors = 1.5 / math.sqrt(train.records)
    if abs(random_share - 0.5) <= max(_MAX_NSP_IMBALANCE, three_standard_errors):
        return

    if random_share < 0.5:
        cause = "Many documents have the same sentences, so a random one is often the true next."
    elif train.truncated > 0.9 * train.records:
        cause = "Many sentences fill a record by themselves, and such a one has no true next."
    else:
        per_document = train.records / recipe.dupe_factor / (train.documents or 1)
        cause = (
            f"The documents are short ({per_document:.1f} records each), and a document of one "
            "sentence, or a last sentence that is left over, has no true next."
        )
    warn(
        f"{name}: the share of random second texts is far from a half, so NSP can do well by "
        f"guessing. {cause} For MLM alone, add --next_sentence false."
    )
