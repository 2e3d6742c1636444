"""The settings of `review`."""

from dataclasses import MISSING, dataclass
from pathlib import Path
from typing import Literal

from tfbert.runtime.choices import Clean
from tfbert.settings.dataset import CLASSES_HELP, CLEAN_HELP
from tfbert.settings.flags import DataFrame, flag
from tfbert.settings.inference import OUTPUT_TABLE_HELP
from tfbert.settings.model import AUTO
from tfbert.settings.table import LabelSettings


@dataclass(frozen=True, kw_only=True)
class ReviewSettings(LabelSettings):
    """Find the rows to label next (active learning) and likely label errors, and put them first."""

    data: str | Path | DataFrame = flag(
        MISSING, "A table in which all, some or none of the rows have a label."
    )
    output_file: str | Path = flag(MISSING, OUTPUT_TABLE_HELP)
    rows: int = flag(100, "The number of rows to select for labelling or checking.", at_least=1)
    classes: str | tuple[str, ...] | None = flag(None, CLASSES_HELP)
    model: str | Path = flag(
        AUTO,
        "The encoder that embeds the texts. "
        "`auto` chooses E5-small or a multilingual MiniLM, by the texts' language.",
    )
    kind: Literal["classification", "multilabel"] | None = flag(
        None,
        "The task type: single-label or multi-label. Default: inferred from the labels.",
    )
    clean: Clean = flag("none", CLEAN_HELP)
    random_seed: int = flag(12345, "The seed for the rows that are selected at random.", at_least=0)
