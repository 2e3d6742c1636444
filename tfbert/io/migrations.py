"""Brings the JSON files of every earlier release up to today's format versions.

Each step changes a file's values in place. It fills in the fields that one version added, with the
values that mean what the version before it did. To store a new field, raise the version in
`FORMAT_VERSIONS` and add a step to `_STEPS`.
"""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tfbert.io.console import warn
from tfbert.io.damaged import mismatched_file_error
from tfbert.io.export_id import compute_export_id
from tfbert.io.files import sha256
from tfbert.io.json_and_toml import read_json
from tfbert.io.vocabulary_files import read_vocabulary
from tfbert.runtime.export_names import EXPORT_FILE, EXPORT_VERSION
from tfbert.runtime.vocabulary import VOCAB_FILE, Vocabulary

_Values = dict[str, Any]

FORMAT_VERSIONS = {
    "record set": 5,
    "run": 7,
    "export": EXPORT_VERSION,
    "history": 1,
    "comparison": 2,
    "grid": 1,
}

UNKNOWN_UNIT = "line or row"  # of a place in a table, which earlier releases did not store

# The fields that release 2 added, in record set 2 and run 2.
_LAYOUT_FIELDS_OF_RELEASE_2 = {"separators": 1, "sep_id": None}
_ENCODER_FIELDS_OF_RELEASE_2 = {
    "family": "bert",
    "has_biases": True,
    "pre_norm": False,
    "gated": False,
    "rotary_theta": 0.0,
    "global_every": 1,
    "local_reach": 0,
    "local_theta": 0.0,
    "pooler": "tanh",
    "pooler_reads": "cls",
}
_TASK_FIELDS_OF_RELEASE_2: _Values = {
    "label_columns": [],
    "label_separator": None,
    "thresholds": [],
    "is_imported": False,
    "doc_stride": None,
    "max_query_length": None,
    "n_best_size": None,
    "max_answer_length": None,
    "version_2_with_negative": None,
    "null_score_diff_threshold": None,
}
# The fields that release 4 added, in record set 4, run 6 and export 5.
_TASK_FIELDS_OF_RELEASE_4: _Values = {
    "keeps_accents": False,
    "later_splits": [],
    "label_range": [],
}
# The task fields that record set 5, run 7 and export 6 added.
_TASK_FIELDS_OF_RUN_7: _Values = {"min_confidence": None, "parents": []}

# The flags of fine-tuning whose defaults changed with run 5.
_FLAGS_WITH_NEW_DEFAULTS = (
    "average_weights",
    "token_dropout",
    "learning_rate",
    "num_train_steps",
    "eval_steps",
    "patience",
)

# Some models round the size of their embedding matrix up, so a vocabulary may be a little shorter.
_MIN_VOCABULARY_SHARE = 0.9

# The exports of release 1 do not list their files.
_FILES_OF_RELEASE_1_EXPORTS = {
    "savedmodel": (
        "saved_model.pb",
        "fingerprint.pb",
        "variables/variables.index",
        "variables/variables.data-00000-of-00001",
    ),
    "huggingface": (
        "config.json",
        "model.safetensors",
        "tokenizer_config.json",
        "vocab.txt",
        "README.md",
    ),
    "kerashub": (
        "config.json",
        "metadata.json",
        "model.weights.h5",
        "preprocessor.json",
        "task.json",
        "task.weights.h5",
        "tokenizer.json",
        "assets/tokenizer/vocabulary.txt",
    ),
}


def migrate(format_name: str, values: _Values, version: int, folder: Path) -> None:
    """Brings the values of a file in `folder` from `version` to the latest, in place."""
    for step_version, step in _STEPS.get(format_name, {}).items():
        if version < step_version:
            step(values, folder)


def list_export_files(folder: Path) -> Sequence[str]:
    """Returns the names of the files that an export of any release has written to its folder."""
    values = read_json(folder / EXPORT_FILE)
    if values.get("files"):
        return values["files"]
    return _FILES_OF_RELEASE_1_EXPORTS.get(values.get("target", ""), ())


def _record_set_to_2(values: _Values, folder: Path) -> None:
    vocab_file = folder / VOCAB_FILE
    values["vocab_sha256"] = sha256(vocab_file) if vocab_file.is_file() else ""
    values["layout"] |= _LAYOUT_FIELDS_OF_RELEASE_2
    for entry in values["tasks"]:
        entry["task"] |= _TASK_FIELDS_OF_RELEASE_2
        entry["warnings"] = []
        for split in entry["splits"].values():
            split["rows"] = None


def _record_set_to_3(values: _Values, folder: Path) -> None:
    for entry in values["tasks"]:
        entry["task"]["main_text"] = None
        entry["pool"] = None
        for split in entry["splits"].values():
            split["unit"] = UNKNOWN_UNIT


def _record_set_to_4(values: _Values, folder: Path) -> None:
    for entry in values["tasks"]:
        entry["task"] |= _TASK_FIELDS_OF_RELEASE_4


def _record_set_to_5(values: _Values, folder: Path) -> None:
    values["data"] = []
    for entry in values["tasks"]:
        entry["task"] |= _TASK_FIELDS_OF_RUN_7


def _run_to_2(values: _Values, folder: Path) -> None:
    # Set before anything can fail, so that the error for a damaged file names the real fault.
    values["checksums"] = {}
    values["model_commit"] = None
    values["layout"] |= _LAYOUT_FIELDS_OF_RELEASE_2
    values["model"]["encoder"] |= _ENCODER_FIELDS_OF_RELEASE_2
    for task, head in zip(values["tasks"], values["model"]["heads"], strict=False):
        task |= _TASK_FIELDS_OF_RELEASE_2
        head["per_token"] = False

    # Version 1 stored no checksums, so they are taken from the files as they are now.
    vocabulary = read_vocabulary(folder / VOCAB_FILE, values["do_lower_case"])
    _check_vocabulary_of_run_1(vocabulary, values, path=folder / VOCAB_FILE)
    weights_file = folder / "model.safetensors"
    if weights_file.exists():
        values["checksums"][weights_file.name] = sha256(weights_file)
    values["checksums"][VOCAB_FILE] = hashlib.sha256(vocabulary.to_bytes()).hexdigest()


def _check_vocabulary_of_run_1(vocabulary: Vocabulary, values: _Values, path: Path) -> None:
    """Checks a vocabulary that has no checksum: against the run's records, or else by its size."""
    records = Path(values["settings"]["records"])
    fingerprint = values["fingerprints"]["records"]
    token_count = len(vocabulary)
    # A task prefix that is no token of the vocabulary has an extra row in the embedding matrix.
    prefix_ids = [head["prefix_id"] or 0 for head in values["model"]["heads"]]
    extra_rows = len([prefix_id for prefix_id in prefix_ids if prefix_id >= token_count])
    token_rows = values["model"]["encoder"]["vocab_size"] - extra_rows

    manifest = records / "manifest.json"
    has_same_records = manifest.is_file() and sha256(manifest) == fingerprint
    if has_same_records and (records / VOCAB_FILE).is_file():
        if read_vocabulary(records / VOCAB_FILE, vocabulary.do_lower_case) != vocabulary:
            raise mismatched_file_error(
                path, f"it differs from that of the run's records, {records}"
            )
        return

    if not path.read_bytes().endswith(b"\n"):
        raise mismatched_file_error(path, "its last line is not whole")
    counts = f"it has {token_count:,} tokens, and the model {token_rows:,}"
    if not _MIN_VOCABULARY_SHARE * token_rows <= token_count <= token_rows:
        raise mismatched_file_error(path, counts)
    if token_count < token_rows:
        warn(f"{path} may be cut short: {counts}. If the first model's was longer, copy it here.")


def _run_to_4(values: _Values, folder: Path) -> None:
    """Notes how an earlier release trained, so its unfinished run ends as it would have ended."""
    settings = values["settings"]
    is_release_1 = bool(values["tasks"]) and not settings.get("recipe")
    if is_release_1:
        # It had no recipe. That of Google's script is the nearest.
        settings["recipe"] = "google"
        defaults = {
            "recipe": "google",
            "pooling": "pooler",
            "head": "linear",
            "average_weights": True,
            "learning_rate": settings.get("learning_rate"),
            "num_train_steps": settings.get("num_train_steps"),
            "eval_steps": settings.get("eval_steps"),
        }
    else:
        # Release 2 decided these at the start of a run, where they now stay open until its end.
        defaults = {
            "calibrate": settings.get("calibrate"),
            "correct_priors": settings.get("correct_priors"),
        }
    values["conventions"] = {
        "defaults": defaults,
        "prunes_vocabulary": not is_release_1,
        "takes_hub_head": not is_release_1,
    }


def _run_to_5(values: _Values, folder: Path) -> None:
    conventions = values["conventions"]
    values["encoder_parts"] = {}
    old_defaults = {name: values["settings"].get(name) for name in _FLAGS_WITH_NEW_DEFAULTS}
    conventions["defaults"] = old_defaults | conventions["defaults"] | {"ngrams": False}
    for task in values["tasks"]:
        task["main_text"] = None


def _run_to_6(values: _Values, folder: Path) -> None:
    for task in values["tasks"]:
        task |= _TASK_FIELDS_OF_RELEASE_4
    # An older run inherited no task prefix, and pruned no vocabulary beside unlabelled texts.
    values["conventions"]["defaults"]["task_prefix"] = "none"
    values["conventions"]["prunes_beside_unlabelled"] = False


def _run_to_7(values: _Values, folder: Path) -> None:
    values["tfbert_version"] = None
    values["conventions"]["defaults"]["shares_rows"] = False  # each task had batches of its own
    values["provenance"] = {"command": None, "versions": {}, "data": []}
    _add_model_fields_of_run_7(values)


def _add_model_fields_of_run_7(values: _Values) -> None:
    """Before run 7 and export 6, no encoder was pruned, and no task had a threshold or parents."""
    values["model"]["encoder"]["pruned_sizes"] = []
    for task in values["tasks"]:
        task |= _TASK_FIELDS_OF_RUN_7


def _export_to_3(values: _Values, folder: Path) -> None:
    values["prompt"] = ""


def _export_to_4(values: _Values, folder: Path) -> None:
    values["encoder_parts"] = {}
    for task in values["tasks"]:
        task["main_text"] = None


def _export_to_5(values: _Values, folder: Path) -> None:
    for task in values["tasks"]:
        task |= _TASK_FIELDS_OF_RELEASE_4


def _export_to_6(values: _Values, folder: Path) -> None:
    # The formats other than ONNX stay at version 1, so a new export of theirs comes here too.
    if "id" not in values:
        values["id"] = compute_export_id(folder, values, list_export_files(folder))
        values["tfbert_version"] = None
        values["versions"] = {}
        values["run"] = None
    if values["target"] == "onnx":
        _add_model_fields_of_run_7(values)
        values["has_whole_graph"] = False
        values["ngram_parts"] = {}


def _comparison_to_2(values: _Values, folder: Path) -> None:
    """Paired differences cannot be had from the stored intervals, so an older student has none."""
    values["int8_teachers"] = {}
    for systems in values["systems"].values():
        for system in systems:
            system["differences"] = {}
    for system in values["baseline_costs"].values():
        system["differences"] = {}


# For each format, the step that leads to each version, oldest first. Some versions need none.
_STEPS: dict[str, dict[int, Callable[[_Values, Path], None]]] = {
    "record set": {
        2: _record_set_to_2,
        3: _record_set_to_3,
        4: _record_set_to_4,
        5: _record_set_to_5,
    },
    "run": {2: _run_to_2, 4: _run_to_4, 5: _run_to_5, 6: _run_to_6, 7: _run_to_7},
    "export": {3: _export_to_3, 4: _export_to_4, 5: _export_to_5, 6: _export_to_6},
    "comparison": {2: _comparison_to_2},
}
