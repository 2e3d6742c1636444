"""The settings of the jobs that use a finished run."""

from dataclasses import MISSING, dataclass
from pathlib import Path
from typing import Literal

from tfbert.settings.checks import DataFrame, flag
from tfbert.settings.choices import Quantization
from tfbert.settings.common import LabelSettings, Settings, TableSettings
from tfbert.settings.windows import WindowSettings


@dataclass(frozen=True, kw_only=True)
class _UseSettings(WindowSettings, TableSettings):
    run: str | Path = flag(
        MISSING, "A finished run's folder, an ONNX export, or a fine-tuned Hugging Face model."
    )
    data: str | Path | DataFrame = flag(MISSING, "A table, in any format that make_records reads.")
    task: str | None = flag(None, "Which of the run's tasks. Default: its only one.")
    eval_batch_size: int = flag(128, "Examples in a batch.", at_least=1)


@dataclass(frozen=True, kw_only=True)
class EvaluateSettings(_UseSettings, LabelSettings):
    """Score a run on a table of labelled texts."""

    output_file: str | Path | None = flag(None, "A JSON file for the scores.")


@dataclass(frozen=True, kw_only=True)
class PredictSettings(_UseSettings):
    """Write a run's answer for every row of a table."""

    output_file: str | Path = flag(
        MISSING,
        "The file to write: CSV, or by its name .tsv, .parquet, .jsonl, .json or .xlsx. For "
        "questions, predictions.json, nbest_predictions.json and null_odds.json are as in "
        "run_squad.py.",
    )
    top_k: int | None = flag(
        None, "Add the likeliest answers, each with its probability.", at_least=1
    )
    min_confidence: float | None = flag(
        None, "Leave a prediction empty if its probability is lower.", at_least=0, at_most=1
    )


@dataclass(frozen=True, kw_only=True)
class ReportSettings(Settings):
    """Make a run's report again, from its folder."""

    run: str | Path = flag(MISSING, "The folder of a finished run.")
    records: str | Path | None = flag(
        None, "The run's records, to fit baselines that it lacks. Default: where they were."
    )
    overwrite: bool = flag(False, "Fit the baselines again too.")


@dataclass(frozen=True, kw_only=True)
class ExportSettings(Settings):
    """Write a run's model in a format that other tools open."""

    run: str | Path = flag(MISSING, "A finished run's folder, or a fine-tuned Hugging Face model.")
    format: Literal["onnx", "savedmodel", "huggingface", "kerashub"] = flag(
        MISSING,
        "A folder that answers without TensorFlow, a SavedModel from raw text to answers, "
        "a Transformers folder, or a preset.",
    )
    quantize: Quantization = flag(
        "none",
        "`int8` makes an ONNX export a quarter of the size, and faster, and scores it on dev.",
    )
    output_dir: str | Path | None = flag(None, "Default: a new folder under runs/.")
    task: str | None = flag(
        None, "Which of the run's tasks. Default: its only one, or in ONNX and a SavedModel all."
    )
    encoder_only: bool = flag(False, "Leave the heads out.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._needs("task", "encoder_only", False)
        self._needs("quantize", "format", "onnx")
