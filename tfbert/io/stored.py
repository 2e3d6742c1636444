"""The JSON files that describe an output: their format versions, checks and migrations.

An older file is brought up to today's version as it is read, so its readers see only that.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import is_dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from tfbert.io.console import warn
from tfbert.io.files import read_json, read_vocabulary, sha256, write_json
from tfbert.runtime.config import EXPORT_FILE, EXPORT_VERSION
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.vocabulary import VOCAB_FILE

T = TypeVar("T")
_Values = dict[str, Any]

VERSIONS = {"record set": 4, "run": 6, "export": EXPORT_VERSION}
VERSIONS |= dict.fromkeys(("history", "comparison", "grid"), 1)
UNKNOWN_UNIT = "line or row"  # of a place in a table, which earlier releases did not store
_LAYOUT_2 = {"separators": 1, "sep_id": None}
_ENCODER_2 = {
    **{"family": "bert", "has_biases": True, "pre_norm": False, "gated": False},
    **{"rotary_theta": 0.0, "global_every": 1, "local_reach": 0, "local_theta": 0.0},
    **{"pooler": "tanh", "pooler_reads": "cls"},
}
# The flags of fine-tuning whose defaults changed.
_SETTLED_AGAIN = (
    *("average_weights", "token_dropout", "learning_rate"),
    *("num_train_steps", "eval_steps", "patience"),
)
# Some models round their embedding table up, so a vocabulary may be a little shorter.
_LEAST_SHARE_OF_TABLE = 0.9


def write_versioned(path: Path, what: str, values: _Values, version: int | None = None) -> None:
    header = {"format": f"tfbert {what}", "format_version": version or VERSIONS[what]}
    write_json(path, header | values)


def read_versioned(path: Path, what: str, shape: type[T]) -> T:
    """The file as the dataclass `shape`. Every field must be there, even one with a default."""
    from pydantic import ValidationError  # slow to import

    values = read_json(path)
    if values.get("format") != f"tfbert {what}":
        raise TfbertError(
            f"{path} does not describe a tfbert {what}: its `format` is "
            f"{values.get('format', 'missing')}. Check the folder's name."
        )
    if type(version := values.get("format_version")) is not int:
        raise altered(path, "it lacks a whole number under the key `format_version`")
    if version > VERSIONS[what]:
        raise TfbertError(
            f"{path} has format version {version}, and this tfbert reads up to {VERSIONS[what]}. "
            "Upgrade tfbert."
        )
    # A file too damaged to migrate fails the check below, which names the key.
    with suppress(KeyError, TypeError, AttributeError):
        _MIGRATIONS.get(what, lambda *_: None)(values, version, path.parent)
    try:
        typed = _adapter(cast(Any, shape)).validate_json(json.dumps(values), strict=True)
    except ValidationError as error:
        fault = error.errors()[0]
        key = _dotted(each for each in fault["loc"] if each != "int")  # which names a union's part
        if fault["type"].startswith("missing"):
            raise altered(path, f"it lacks the key `{key}`") from None
        raise altered(path, f"`{key}` cannot be {fault['input']!r:.40}") from None
    if lacking := next(_defaulted(typed, values), None):
        raise altered(path, f"it lacks the key `{_dotted(lacking)}`")
    return typed


def altered(path: Path, fault: str) -> TfbertError:
    return TfbertError(f"{path} was altered or damaged: {fault}. Restore it or make it again.")


def require_keys(path: Path, name: str, values: dict[str, Any], keys: tuple[str, ...]) -> None:
    if missing := [key for key in keys if key not in values]:
        raise altered(path, f"it lacks the key `{name}.{missing[0]}`")


@cache
def _adapter(shape: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(shape)


def _defaulted(typed: Any, stored: Any, *place: str | int) -> Iterator[tuple[str | int, ...]]:
    """The places of the fields that took their defaults."""
    if is_dataclass(typed) or isinstance(typed, dict):
        for key, value in (typed if isinstance(typed, dict) else vars(typed)).items():
            at = (*place, key)
            yield from _defaulted(value, stored[key], *at) if key in stored else [at]
    elif isinstance(typed, tuple | list) and isinstance(stored, list):
        for index, pair in enumerate(zip(typed, stored, strict=True)):
            yield from _defaulted(*pair, *place, index)


def _dotted(place: Iterable[str | int]) -> str:
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in place).lstrip(".")


def not_its_own(path: Path, evidence: str) -> TfbertError:
    return TfbertError(
        f"{path} is cut short, damaged or from another run: {evidence}. Copy the run again."
    )


# --- Migrations. Each changes the values in place.

# What version 2 added to each part, with the values that mean what version 1 did.
_TASK_2: _Values = {
    **{"label_columns": [], "label_separator": None, "thresholds": [], "is_imported": False},
    **dict.fromkeys(("doc_stride", "max_query_length", "n_best_size", "max_answer_length")),
    **dict.fromkeys(("version_2_with_negative", "null_score_diff_threshold")),
}
# What record set 4, run 6 and export 5 added to a task.
_TASK_OF_RELEASE_4: _Values = {"keeps_accents": False, "later_splits": [], "label_range": []}


def _migrate_record_set(values: _Values, version: int, folder: Path) -> None:
    if version < 2:
        path = folder / VOCAB_FILE
        values["vocab_sha256"] = sha256(path) if path.is_file() else ""
        values["layout"] |= _LAYOUT_2
        for entry in values["tasks"]:
            entry["task"] |= _TASK_2
            entry["warnings"] = []
            for split in entry["splits"].values():
                split["rows"] = None
    for entry in values["tasks"] if version < 3 else ():
        entry["task"]["main_text"] = entry["pool"] = None
        for split in entry["splits"].values():
            split["unit"] = UNKNOWN_UNIT
    if version < 4:
        for entry in values["tasks"]:
            entry["task"] |= _TASK_OF_RELEASE_4


def _migrate_run(values: _Values, version: int, folder: Path) -> None:
    if version < 2:
        values |= {"checksums": {}, "model_commit": None}
        values["layout"] |= _LAYOUT_2
        values["model"]["encoder"] |= _ENCODER_2
        for task, head in zip(values["tasks"], values["model"]["heads"], strict=False):
            task |= _TASK_2
            head["per_token"] = False
        values["checksums"] = _checksums_of_version_1(values, folder)
    if version < 4:
        values["conventions"] = _conventions(values["settings"], bool(values["tasks"]))
    if version < 5:
        values["encoder_parts"], conventions = {}, values["conventions"]
        settled = {name: values["settings"].get(name) for name in _SETTLED_AGAIN}
        conventions["defaults"] = settled | conventions["defaults"] | {"ngrams": False}
        for task in values["tasks"]:
            task["main_text"] = None
    if version < 6:
        for task in values["tasks"]:
            task |= _TASK_OF_RELEASE_4
        # It inherited no task prefix, and did not prune the vocabulary beside unlabelled texts.
        values["conventions"]["defaults"]["task_prefix"] = "none"
        values["conventions"]["prunes_beside_unlabelled"] = False


def _conventions(settings: _Values, has_tasks: bool) -> _Values:
    """How an earlier release trained, so that its unfinished run ends as it would have ended."""
    if is_release_1 := has_tasks and not settings.get("recipe"):
        # It had no recipe. That of Google's script is the nearest.
        names = "learning_rate", "num_train_steps", "eval_steps"
        defaults: _Values = {"recipe": "google", "pooling": "pooler", "head": "linear"}
        defaults |= {"average_weights": True} | {name: settings.get(name) for name in names}
        settings["recipe"] = "google"
    else:  # release 2 settled these at the start, where they now stay open to the end
        defaults = {name: settings.get(name) for name in ("calibrate", "correct_priors")}
    newer = dict.fromkeys(("prunes_vocabulary", "takes_hub_head"), not is_release_1)
    return {"defaults": defaults, **newer}


def _checksums_of_version_1(values: _Values, folder: Path) -> dict[str, str]:
    """It stored none. The vocabulary is checked by the run's records, or else by its size."""
    vocabulary = read_vocabulary(path := folder / VOCAB_FILE, values["do_lower_case"])
    records, fingerprint = Path(values["settings"]["records"]), values["fingerprints"]["records"]
    manifest, size = records / "manifest.json", len(vocabulary)
    prefixes = sum((head["prefix_id"] or 0) >= size for head in values["model"]["heads"])
    rows = values["model"]["encoder"]["vocab_size"] - prefixes
    counts = f"it has {size:,} tokens, and the model {rows:,}"
    if manifest.is_file() and sha256(manifest) == fingerprint and (records / VOCAB_FILE).is_file():
        if read_vocabulary(records / VOCAB_FILE, vocabulary.do_lower_case) != vocabulary:
            raise not_its_own(path, f"it differs from that of the run's records, {records}")
    elif not path.read_bytes().endswith(b"\n"):
        raise not_its_own(path, "its last line is not whole")
    elif not _LEAST_SHARE_OF_TABLE * rows <= size <= rows:
        raise not_its_own(path, counts)
    elif size < rows:
        warn(f"{path} may be cut short: {counts}. If the first model's was longer, copy it here.")
    checksums = {each.name: sha256(each) for each in folder.glob("model.safetensors")}
    return checksums | {VOCAB_FILE: hashlib.sha256(vocabulary.to_bytes()).hexdigest()}


def _migrate_export(values: _Values, version: int, folder: Path) -> None:
    if version < 3:
        values["prompt"] = ""
    if version < 4:
        values["encoder_parts"] = {}
        for task in values["tasks"]:
            task["main_text"] = None
    if version < 5:
        for task in values["tasks"]:
            task |= _TASK_OF_RELEASE_4


_MIGRATIONS = {"record set": _migrate_record_set, "run": _migrate_run, "export": _migrate_export}

# The exports of release 1 do not list their files.
_UNLISTED_FILES = {
    "savedmodel": (
        *("saved_model.pb", "fingerprint.pb", "variables/variables.index"),
        "variables/variables.data-00000-of-00001",
    ),
    "huggingface": (
        *("config.json", "model.safetensors", "tokenizer_config.json", "vocab.txt", "README.md"),
    ),
    "kerashub": (
        *("config.json", "metadata.json", "model.weights.h5", "preprocessor.json", "task.json"),
        *("task.weights.h5", "tokenizer.json", "assets/tokenizer/vocabulary.txt"),
    ),
}


def export_files(folder: Path) -> Sequence[str]:
    values = read_json(folder / EXPORT_FILE)
    return values.get("files") or _UNLISTED_FILES.get(values.get("target", ""), ())
