"""Telling the user what a new record set holds, and what is amiss in it."""

import math

from tfbert.console import counted, say, warn
from tfbert.kinds import kind_of
from tfbert.records.manifest import Manifest, PretrainingRecipe, TaskEntry
from tfbert.tasks import SPLITS

_FAR_FROM_A_HALF = 0.1
_NOTABLE_LEAK = 0.02  # published splits often have less, and it moves a score by less still


def print_counts(manifest: Manifest) -> None:
    for entry in manifest.tasks:
        task, splits = entry.task, entry.splits
        if manifest.pretraining:
            contents = counted(sum(split.documents or 0 for split in splits.values()), "document")
        else:
            contents = kind_of(task).describe(task)
        rows = {split: splits[split].rows or splits[split].records for split in SPLITS}
        sizes = ", ".join(f"{count:,} {split}" for split, count in rows.items())
        cut = sum(split.truncated for split in splits.values())
        length = manifest.layout.max_seq_length
        rest = f"records; {cut:,} cut to {length} tokens"
        if splits["train"].rows is not None:
            windows = counted(sum(split.records for split in splits.values()), "window")
            rest = f"rows, in {windows} of up to {length} tokens"
        say(f"{task.name} ({contents}): {sizes} {rest}.")

        for split, loss in (("dev", "choose the best weights"), ("test", "have a test score")):
            if not splits[split].records and (split == "dev" or not manifest.pretraining):
                say(f"{task.name} has an empty {split} split, so it will not {loss}.")
            if leaked := splits[split].leaked:
                tell = warn if leaked > _NOTABLE_LEAK * rows[split] else say
                effect = "flatters" if manifest.split_by == "row" else "finetune leaves out of"
                tell(
                    f"{task.name}: train holds a copy of {counted(leaked, f'{split} row')} "
                    f"of {rows[split]:,}, which {effect} the {split} score."
                )
        if manifest.pretraining and manifest.pretraining.next_sentence:
            _print_random_share(entry, manifest.pretraining)
    for message in manifest.warnings:
        warn(message)


def _print_random_share(entry: TaskEntry, recipe: PretrainingRecipe) -> None:
    name, train = entry.task.name, entry.splits["train"]
    share = (train.random_next or 0) / train.records
    say(f"{name}: {share:.1%} of the train records have a random next sentence.")
    chance = 1.5 / math.sqrt(train.records)  # three standard errors
    if abs(share - 0.5) <= max(_FAR_FROM_A_HALF, chance):
        return
    if share < 0.5:
        cause = "Many documents have the same sentences, so a random one is often the true next."
    elif train.truncated > 0.9 * train.records:
        cause = "Many sentences fill a record by themselves, and such a one has no true next."
    else:
        each = train.records / recipe.dupe_factor / (train.documents or 1)
        cause = (
            f"The documents are short ({each:.1f} records each), and a document of one sentence, "
            "or a last sentence that is left over, has no true next."
        )
    warn(
        f"{name}: the share of random second texts is far from a half, so NSP can do well by "
        f"guessing. {cause} For MLM alone, add --next_sentence false."
    )
