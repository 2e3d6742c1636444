"""Describes all that a job's result depends on: its settings, and hashes of what it reads.

These descriptions name a grid's folders, and tell whether a finished run is outdated. So the same
job must keep its description from one release to the next.
"""

import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path

from tfbert.data.tables.parts.finding import find_parts
from tfbert.data.tasks.dataset import choose_dataset
from tfbert.data.tasks.source import TaskSource, choose_default_length
from tfbert.grids.cells import Values
from tfbert.grids.values import omit_values
from tfbert.io.cache_keys import spell_cache_key
from tfbert.io.console import restore_urls
from tfbert.io.files import sha256
from tfbert.io.output_folder import list_files
from tfbert.io.patterns import is_pattern
from tfbert.models.run.description import find_run
from tfbert.pretrained.named_models import is_size
from tfbert.runtime.errors import redact_urls
from tfbert.runtime.vocabulary import Vocabulary
from tfbert.settings.base import NO_EFFECT_ON_RESULT, Settings
from tfbert.settings.dataset import SPLIT_COLUMNS
from tfbert.settings.finetune import FinetuneSettings
from tfbert.settings.make_records import DEFAULT_MAX_SEQ_LENGTH, MakeRecordsSettings
from tfbert.settings.table import TABLE_FLAGS, build_table_options
from tfbert.settings.task_file import KIND_KEYS

VOCABULARY_FLAGS = ("model", "hub", "vocab_file", "do_lower_case")
# The entries of a description that are hashes, and not settings.
CONTENT_NAMES = ("data", "tasks", "vocabulary", "model files")

# The hashes of their contents stand in for the flags that name files.
_UNDESCRIBED_FLAGS = {*NO_EFFECT_ON_RESULT, *TABLE_FLAGS, "dataset", "vocab_file", "records"}


def hash_contents(
    sources: Sequence[TaskSource], values: Values, hash_path: Callable[[Path], str]
) -> Values:
    """Returns hashes of a cell's tasks, of its data, and of its model if that is a local one.

    `hash_path` is `hash_files`, or a cache of it.
    """
    tasks = [_describe_task(source, values) for source in sources]
    file_groups: list[Values] = [source.files for source in sources]
    if values.get("unlabelled_data"):
        file_groups.append({"unlabelled": values["unlabelled_data"]})
    file_hashes = []
    for files in file_groups:
        file_hashes.append({split: hash_path(Path(path)) for split, path in files.items()})

    contents = {"tasks": hash_json(tasks), "data": hash_json(file_hashes)}
    model = values["model"]
    if not is_size(model) and Path(model).exists():
        contents["model files"] = hash_path(Path(model))
    return contents


def _describe_task(source: TaskSource, values: Values) -> list[object]:
    """The parts after the shares appear only where they apply, so that older grids carry on."""
    parts: list[object] = [spell_cache_key(source.task), source.shares]
    if source.options != build_table_options(values):  # a task file has set its own
        parts.append(spell_cache_key(source.options))
    for file in source.files.values():
        path = Path(str(file))
        if path.is_dir():
            parts += [str(name) for name in list_files(path)]
    keys_that_shape_records = [*KIND_KEYS, *SPLIT_COLUMNS, "classes", "weight_column"]
    for key in keys_that_shape_records:
        if key in source.keys:
            value = source.keys[key]
            parts.append(f"{key}={value if isinstance(value, str) else spell_cache_key(value)}")
    return parts


def describe_records(settings: MakeRecordsSettings, contents: Values) -> Values:
    """Returns what a record set depends on. Cells for which that is the same share one."""
    description = describe_settings(settings) | contents
    description["truncation"] = settings.truncation_mode
    # Any model of the same vocabulary will do, except a run, which passes on its splits and length.
    description = omit_values(description, VOCABULARY_FLAGS)
    if not find_run(settings.model):
        description.pop("model files", None)
    if "model files" not in description and _states_default_length(settings):
        description.pop("max_seq_length")
    return description


def _states_default_length(settings: MakeRecordsSettings) -> bool:
    if settings.max_seq_length != DEFAULT_MAX_SEQ_LENGTH:
        return False
    return choose_default_length(choose_dataset(settings).sources) == DEFAULT_MAX_SEQ_LENGTH


def describe_recipe(settings: FinetuneSettings) -> Values:
    """Returns the defaults that earlier releases lacked, so their runs do not pass for today's."""
    defaults: Values = {"recipe": "fitted"}
    if settings.recipe_name == "fitted":
        defaults["ngrams"] = True
    return defaults


def describe_settings(settings: Settings) -> Values:
    """Returns, as JSON values, only the given settings, so that a new setting changes nothing."""
    text = json.dumps(omit_values(settings.given(), _UNDESCRIBED_FLAGS), default=str)
    return json.loads(redact_urls(restore_urls(text)))


def hash_vocabulary(vocabulary: Vocabulary) -> str:
    """Returns a short hash of a tokenizer."""
    return hash_json(vocabulary.spec or [vocabulary.tokens, vocabulary.do_lower_case])


def hash_files(path: Path) -> str:
    """Returns a short hash of the contents of a file, or of all files under a folder."""
    if is_pattern(path):  # the names count too, since a partition's cells are in them
        files = find_parts(path)
        return hash_json(
            [[str(part.relative_to(files.root)), sha256(part)] for part in files.parts]
        )
    paths = [path] if path.is_file() else sorted(path.rglob("*"))
    return hash_json([sha256(file) for file in paths if file.is_file()])


def hash_json(value: object) -> str:
    """Returns a short hash of a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]
