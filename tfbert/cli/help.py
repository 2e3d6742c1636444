"""What `--help` shows besides each flag's own text: the examples, and the groups of flags."""

from collections.abc import Iterable
from dataclasses import MISSING, Field
from typing import Any

from tfbert.settings.make_records import PRETRAINING_ONLY_FLAGS
from tfbert.settings.studies import STUDY_FLAGS
from tfbert.settings.table import TABLE_OPTIONS
from tfbert.settings.windows import WINDOW_FLAGS

EXAMPLES = {
    "make_records": "--data reviews.csv --text body --label stars",
    "finetune": "--model auto --data reviews.csv --text body --label stars",
    "pretrain": "--model tiny --records records/reviews-pretraining",
    "distill": "--teacher runs/large --speedup 6",
    "review": "--data texts.csv --classes billing delivery --output_file next.csv",
    "evaluate": "--run runs/a --data new.csv --output_file page.html",
    "predict": "--run runs/a --data new.csv --output_file predictions.csv",
    "report": "--run runs/a",
    "grid": "studies/finefoods-methods.toml --data Reviews.csv",
    "export": "--run runs/a --format onnx --quantize int8",
    "serve": "--run served --port 8000",
}

MOST_USED = "most used"  # the group that --help shows; --help_all shows the others too
_UNGROUPED = "more"  # the last group, for the flags that no other names
_FLAGS_BY_GROUP = {
    MOST_USED: (
        "file", "run", "teacher", "speedup", "data", "text", "label", "classes", "time_column",
        "model", "minutes", "max_seq_length", "num_train_epochs", "learning_rate", "pretraining",
        "rows", "task", "by", "explain", "unfamiliar", "format", "quantize", "early_exit",
        "target_precision", "seeds", "output_file", "output_columns", "output_dir", "overwrite",
        "fail_if_worse", "host", "port", "workers",
    ),
    "other data": ("dataset", "records", "dev_data", "test_data", "unlabelled_data"),
    "reading a table": (*TABLE_OPTIONS, "label_separator", "clean"),
    "the task and its splits": (
        "kind", "metric", "symmetric", "group_column", "dev_share", "test_share", "split_by",
        "random_seed",
    ),
    "long texts and question answering": ("truncation", "head_length", *WINDOW_FLAGS),
    "the model": (
        "hub", "vocab_file", "do_lower_case", "init_checkpoint", "bert_config_file", "pooling",
        "reset_pooler", "head_fit_rows", "frozen_layers", "ngrams", "baselines",
    ),
    "training": (
        "recipe", "train_batch_size", "num_train_steps", "warmup_proportion", "num_warmup_steps",
        "head_learning_rate", "weight_decay", "layer_decay", "dropout", "token_dropout",
        "swap_pairs", "skip_copies", "average_weights", "eval_steps", "patience",
    ),
    "class imbalance and confidence": (
        "class_weights", "weight_column", "class_temperature", "correct_priors", "calibrate",
        "top_k", "output_columns", "min_confidence",
    ),
    "speed and memory": (
        "precision", "xla", "gradient_accumulation_steps", "eval_batch_size",
        "save_checkpoints_steps",
    ),
    "heads, multitask learning and SMART": STUDY_FLAGS,
    "pretraining": (*PRETRAINING_ONLY_FLAGS, "task_adaptation", "mlm_head", "dynamic_masking"),
}  # fmt: skip


def group_flags(flags: Iterable[Field[Any]]) -> dict[str, list[Field[Any]]]:
    """Sorts a command's flags into groups, by title, in the order in which they are shown."""
    remaining = {field.name: field for field in flags}
    names_by_group = dict(_FLAGS_BY_GROUP)
    if "data" not in remaining:  # --records is then the command's only source of data
        names_by_group[MOST_USED] += ("records",)

    groups = {}
    for title, names in names_by_group.items():
        members = [remaining.pop(name) for name in names if name in remaining]
        if members:
            groups[title] = members
    if remaining:
        groups[_UNGROUPED] = list(remaining.values())
    return groups


def format_help(field: Field[Any]) -> str:
    """Returns a flag's help with its default. Where that is None, the text itself explains it."""
    text = field.metadata["help"]
    if field.default in (MISSING, None):
        return text
    return f"{text} Default: {str(field.default).lower()}."
