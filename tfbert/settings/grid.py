"""The settings of `grid`, and which flags of the other jobs a grid's file may set."""

from dataclasses import MISSING, dataclass, fields
from pathlib import Path
from typing import Any

from tfbert.settings.base import Settings, list_flags
from tfbert.settings.finetune import FinetuneSettings
from tfbert.settings.flags import flag
from tfbert.settings.make_records import PRETRAINING_ONLY_FLAGS, MakeRecordsSettings
from tfbert.settings.model import VocabularySettings
from tfbert.settings.pretrain import PretrainSettings

# The grid places its own files, and --model takes the folder of a Google checkpoint.
_NOT_IN_A_GRID = {"output_dir", "overwrite", "records", "init_checkpoint", "bert_config_file"}
_NOT_IN_A_CELL = {*_NOT_IN_A_GRID, *PRETRAINING_ONLY_FLAGS, "pretraining"}
# A pretraining step takes its model and vocabulary from its cell.
_NOT_IN_A_PRETRAINING_STEP = {*_NOT_IN_A_GRID, *list_flags(VocabularySettings)}

# The flags that a cell may set, by name. Where both jobs declare one, finetune's field counts.
CELL_FIELDS = {
    field.name: field
    for field in (*fields(MakeRecordsSettings), *fields(FinetuneSettings))
    if field.name not in _NOT_IN_A_CELL
}
# The flags of a cell's pretraining step that go to make_records.
PRETRAINING_RECORD_FLAGS = (*PRETRAINING_ONLY_FLAGS, "max_seq_length", "truncation", "head_length")
# All the flags that a cell's pretraining step may set.
PRETRAINING_STEP_FLAGS = {*PRETRAINING_RECORD_FLAGS, *list_flags(PretrainSettings)}
PRETRAINING_STEP_FLAGS -= _NOT_IN_A_PRETRAINING_STEP


@dataclass(frozen=True, kw_only=True)
class GridSettings(Settings):
    """Train every cell of a grid with several seeds, and report the significant differences."""

    file: str | Path = flag(MISSING, "A TOML file with base settings, and axes or cells.")
    output_dir: str | Path | None = flag(
        None,
        "The grid's folder. If it holds a grid, that grid resumes. "
        "Default: a new folder under runs/.",
    )
    seeds: int = flag(
        3, "The number of runs of each cell. Their seeds count up from --random_seed.", at_least=1
    )
    base: dict[str, Any] | None = flag(None, "Settings that override the file's base settings.")
    unset: tuple[str, ...] | None = flag(
        None, "Base settings of the file to reset to their defaults."
    )
    axis: dict[str, str] | None = flag(None, "New values for an axis, each as AXIS=A,B.")
    replace: dict[str, str] | None = flag(
        None, "Replace a value wherever the file has it, each as OLD=NEW, such as mini=tiny."
    )
    pretraining: dict[str, str] | None = flag(
        None, "Settings that override those of every pretraining step, each as NAME=VALUE."
    )
    skip: tuple[str, ...] | None = flag(
        None, "Skip the cells that have this name or this choice on an axis. A * matches anything."
    )
    dry_run: bool = flag(False, "Check the grid and print its plan, without training.")
    overwrite: bool = flag(False, "Redo the runs whose data or settings have changed.")
