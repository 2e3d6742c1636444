"""The settings of `evaluate` and `predict`, which run a trained model on a table."""

from dataclasses import MISSING, dataclass
from pathlib import Path

from tfbert.runtime.errors import TfbertError
from tfbert.settings.flags import DataFrame, flag
from tfbert.settings.table import LabelSettings, TableSettings
from tfbert.settings.windows import WindowSettings

OUTPUT_TABLE_HELP = (
    "The file to write. It is CSV, unless its name ends in .tsv, .parquet, .jsonl, .json or .xlsx."
)
_RUN_HELP = "A finished run's folder, an ONNX export, or a fine-tuned Hugging Face model."
_EXPORT_THRESHOLD_HELP = "Default: the threshold of an export that has one."


@dataclass(frozen=True, kw_only=True)
class _InferenceSettings(WindowSettings, TableSettings):
    data: str | Path | DataFrame = flag(MISSING, "A table, in any format that make_records reads.")
    task: str | None = flag(
        None,
        "Which task of a multitask run to use. Default: every task whose columns the table has.",
    )
    eval_batch_size: int = flag(
        128, "The batch size for inference in Keras. ONNX Runtime chooses its own.", at_least=1
    )


@dataclass(frozen=True, kw_only=True)
class EvaluateSettings(_InferenceSettings, LabelSettings):
    """Score a run on a table of labelled texts, or compare several runs."""

    run: str | Path | tuple[str | Path, ...] = flag(
        MISSING, f"{_RUN_HELP} If you name several, the others are compared with the first."
    )
    by: str | tuple[str, ...] | None = flag(
        None,
        "Columns to slice the scores by: each value is scored separately. "
        "A column of dates gives a curve over time.",
    )
    output_file: str | Path | None = flag(
        None, "The file to write: an .html file for the report, or a JSON file for the scores."
    )
    min_confidence: float | None = flag(
        None,
        "Also report a classifier's precision and coverage if it abstains below this confidence. "
        + _EXPORT_THRESHOLD_HELP,
        at_least=0,
        at_most=1,
    )
    fail_if_worse: bool = flag(
        False,
        "Exit with status 3 if a later run is significantly worse than the first on any task, "
        "by the confidence interval of their paired difference.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        distinct_runs = {str(run) for run in self.runs}
        if not self.runs or len(distinct_runs) < len(self.runs):
            raise TfbertError("--run must name a run, or several that differ.")
        if self.fail_if_worse and len(self.runs) < 2:
            raise TfbertError(
                "--fail_if_worse compares runs. Give --run the old one, and then the new one."
            )

    @property
    def runs(self) -> tuple[str | Path, ...]:
        """The value of --run as a tuple, even if it is one run."""
        return self.run if isinstance(self.run, tuple) else (self.run,)


@dataclass(frozen=True, kw_only=True)
class PredictSettings(_InferenceSettings):
    """Write a run's prediction for every row of a table."""

    run: str | Path = flag(MISSING, _RUN_HELP)
    output_file: str | Path = flag(
        MISSING,
        f"{OUTPUT_TABLE_HELP} For question answering, the names predictions.json, "
        "nbest_predictions.json and null_odds.json give the formats of run_squad.py.",
    )
    output_columns: str | tuple[str, ...] | None = flag(
        None,
        "The columns to write, in this order. They may be input columns or prediction columns. "
        "Default: all.",
    )
    top_k: int | None = flag(
        None, "Add the top k predictions, each with its probability.", at_least=1
    )
    min_confidence: float | None = flag(
        None,
        "Abstain below this confidence: a prediction with a lower probability is left empty. "
        + _EXPORT_THRESHOLD_HELP,
        at_least=0,
        at_most=1,
    )
    explain: bool = flag(
        False,
        "Add the column `evidence`, with word attributions by occlusion: "
        "the words that contribute most to each prediction.",
    )
    unfamiliar: bool = flag(
        False,
        "Add the column `unfamiliar`, which marks out-of-distribution texts: "
        "those far from all of the training data.",
    )
