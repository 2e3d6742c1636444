"""The settings of grid, and those that a grid's file may hold."""

from dataclasses import MISSING, dataclass, fields
from pathlib import Path
from typing import Any

from tfbert.settings.checks import flag
from tfbert.settings.common import Settings
from tfbert.settings.records import OF_PRETRAINING, MakeRecordsSettings
from tfbert.settings.training import FinetuneSettings, PretrainSettings

# The grid places its own files, and --model takes the folder of a Google checkpoint.
_NOT_IN_A_GRID = {"output_dir", "overwrite", "records", "init_checkpoint", "bert_config_file"}

CELL_FIELDS = {
    each.name: each
    for kind in (MakeRecordsSettings, FinetuneSettings)
    for each in fields(kind)
    if each.name not in {*_NOT_IN_A_GRID, *OF_PRETRAINING, "pretraining"}
}
PRETRAINING_RECORDS = (*OF_PRETRAINING, "max_seq_length", "truncation", "head_length")
PRETRAINING_NAMES = {*PRETRAINING_RECORDS, *(each.name for each in fields(PretrainSettings))} - {
    *_NOT_IN_A_GRID,
    *("model", "hub", "vocab_file", "do_lower_case"),
}


@dataclass(frozen=True, kw_only=True)
class GridSettings(Settings):
    """Train every cell of a grid with several seeds, and say which differences are real."""

    file: str | Path = flag(MISSING, "A TOML file with base settings, and axes or cells.")
    output_dir: str | Path | None = flag(
        None, "The grid's folder. A grid there carries on. Default: a new one under runs/."
    )
    seeds: int = flag(3, "Runs of each cell, with seeds from --random_seed up.", at_least=1)
    base: dict[str, Any] | None = flag(None, "Settings that override the file's base settings.")
    unset: tuple[str, ...] | None = flag(None, "Base settings to leave at their defaults.")
    axis: dict[str, str] | None = flag(None, "Other values for an axis, each as AXIS=A,B.")
    replace: dict[str, str] | None = flag(
        None, "Another value wherever the file has this one, each as OLD=NEW, such as mini=tiny."
    )
    pretraining: dict[str, str] | None = flag(
        None, "Settings that override those of every pretraining step, each as NAME=VALUE."
    )
    skip: tuple[str, ...] | None = flag(
        None, "Leave out the cells with this name or this choice. A * stands for anything."
    )
    dry_run: bool = flag(False, "Check the grid and print its plan, and train nothing.")
    overwrite: bool = flag(False, "Redo the runs whose data or settings have changed.")
