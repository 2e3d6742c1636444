"""What the classifier and the regressor share: their parameters, and a `fit` that runs finetune."""

import secrets
from collections.abc import Mapping
from dataclasses import fields, replace
from datetime import datetime
from numbers import Integral
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_consistent_length, check_is_fitted, check_random_state

from tfbert.data.records.manifest import read_manifest
from tfbert.data.splitting.few_shot import is_few_shot
from tfbert.estimators.leakage import make_guard_for_fit
from tfbert.estimators.sample_weights import WEIGHT_COLUMN, FitRows, select_weighted_rows
from tfbert.estimators.text_estimator import TextEstimator
from tfbert.io.console import quietly, restore_urls, warn
from tfbert.io.remote import local_copies, localize_output, localize_settings
from tfbert.jobs.api import has_signature_of
from tfbert.jobs.load.signatures import ExportSignature
from tfbert.jobs.load.trained_model import load_run
from tfbert.runtime.errors import listing
from tfbert.runtime.task import Task
from tfbert.runtime.text_reader import describe_truncation
from tfbert.settings.finetune import FinetuneSettings

# The settings of finetune that an estimator has as parameters of the same names.
_SETTINGS_AS_PARAMETERS = (
    "model",
    "minutes",
    "pooling",
    "learning_rate",
    "num_train_epochs",
    "train_batch_size",
    "max_seq_length",
    "dev_share",
)
# The settings that `fit` decides, or that could not apply to its X and y.
_SETTINGS_DECIDED_BY_FIT = (
    "data",
    "dataset",
    "records",
    "text",
    "label",
    "kind",
    "classes",
    "dev_data",
    "test_data",
    "test_share",
    "time_column",
    "group_column",
    "weight_column",
    "random_seed",
    "output_dir",
    "overwrite",
)
_DEFAULT_DEV_SHARE = 0.1


class FinetunedEstimator(TextEstimator):
    """An estimator that fine-tunes a model in `fit`, and keeps it as `model_`."""

    def __init__(
        self,
        model: str | Path = "tiny",
        *,
        minutes: float | None = None,
        pooling: str | None = None,
        learning_rate: float | None = None,
        num_train_epochs: float | None = None,
        train_batch_size: int | None = None,
        max_seq_length: int | None = None,
        dev_share: float | None = None,
        settings: Mapping[str, Any] | None = None,
        output_dir: str | Path | None = None,
        random_state: int | np.random.RandomState | None = 12345,
        verbose: bool = False,
    ) -> None:
        self.model = model
        self.minutes = minutes
        self.pooling = pooling
        self.learning_rate = learning_rate
        self.num_train_epochs = num_train_epochs
        self.train_batch_size = train_batch_size
        self.max_seq_length = max_seq_length
        self.dev_share = dev_share
        self.settings = settings
        self.output_dir = output_dir
        self.random_state = random_state
        self.verbose = verbose

    @has_signature_of(ExportSignature)
    def export(self, output_dir: str | Path | None = None, **keywords: Any) -> Path:
        """Exports the fitted model, by default to ONNX, and returns the export's folder.

        It takes the keywords of `tfbert.export`, except `run`. Scoring int8, tuning an early exit
        and `target_precision` take the dev rows, which only an estimator with an `output_dir` of
        its own keeps.

            BertClassifier("tiny").fit(texts, labels).export("served")
        """
        check_is_fitted(self, "model_")
        folder = self.model_.export(output_dir, **keywords)
        if not keywords.get("encoder_only"):
            self._warn_of_renamed_classes()
        return folder

    def _warn_of_renamed_classes(self) -> None:
        """Says what an export's classes stand for, if their names are not the values of `y`."""

    def _select_rows(self, X: Any, y: Any, sample_weight: Any) -> FitRows:
        """Checks the texts and the weights that `fit` was given, and drops the rows of weight 0."""
        texts = self._validate_texts(X, reset=True)
        with quietly(not self.verbose):
            return select_weighted_rows(texts, y, sample_weight)

    def _finetune(
        self, rows: FitRows, labels: pd.DataFrame, task: Task, label_ids: np.ndarray
    ) -> None:
        """Trains a run on the texts, and loads it.

        `labels` has the table's label columns, and `label_ids` the same as records hold them.
        """
        texts = rows.texts
        check_consistent_length(texts, labels)
        table = pd.concat([texts, labels], axis=1)
        keywords = self._collect_keywords() | {
            "data": table,
            "text": tuple(texts.columns),
            "label": tuple(labels.columns),
            "kind": task.kind,
            "test_share": 0,
        }
        if rows.weights is not None:
            table[WEIGHT_COLUMN] = rows.weights
            keywords["weight_column"] = WEIGHT_COLUMN
        keywords.setdefault("dev_share", 0 if is_few_shot(task, label_ids) else _DEFAULT_DEV_SHARE)

        keeps_run = bool(self.output_dir)
        with TemporaryDirectory() as scratch, quietly(not self.verbose), local_copies():
            settings = FinetuneSettings(**localize_settings(keywords))
            folder = _name_fit_folder(self.output_dir or scratch)
            run = _finetune_in_folder(settings, folder, with_report=keeps_run)
            self.model_ = load_run(run)
            self._leakage_guard = make_guard_for_fit(run, start=settings.model)
        self.run_ = restore_urls(str(run)) if keeps_run else None

    def _collect_keywords(self) -> dict[str, Any]:
        """Returns the keywords of finetune that the estimator's parameters give."""
        keywords = dict(self.settings or {})
        allowed = {field.name for field in fields(FinetuneSettings)}
        allowed -= {*_SETTINGS_AS_PARAMETERS, *_SETTINGS_DECIDED_BY_FIT}
        refused = sorted(keywords.keys() - allowed)
        if refused:
            raise ValueError(
                f"`settings` cannot hold {listing(refused)}. It takes the keywords of finetune, "
                "except those that are parameters of the estimator, or that name the data."
            )

        for name, value in self.get_params().items():
            if name in _SETTINGS_AS_PARAMETERS and value is not None:
                keywords[name] = value
        if isinstance(self.random_state, Integral):
            keywords["random_seed"] = self.random_state
        else:
            keywords["random_seed"] = check_random_state(self.random_state).randint(2**31)
        return keywords

    def _predict_frame(self, X: Any) -> pd.DataFrame:
        """Returns the loaded model's prediction columns."""
        check_is_fitted(self, "model_")
        with quietly(not self.verbose):
            texts = self._validate_texts(X, reset=False)
            self._leakage_guard.check_before_predicting(texts)
            return self.model_.predict(texts, text=list(texts.columns))

    def _drop_trained_rows(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
        """Returns the arguments of `score` without the rows that a starting run trained on."""
        check_is_fitted(self, "model_")
        if self._leakage_guard.seen.is_empty:
            return X, y, sample_weight
        check_consistent_length(X, y, sample_weight)
        with quietly(not self.verbose):
            rows = self._leakage_guard.choose_rows_to_score(self._validate_texts(X, reset=False))
        if sample_weight is not None:
            sample_weight = _safe_indexing(sample_weight, rows)
        return _safe_indexing(X, rows), _safe_indexing(y, rows), sample_weight


def refuse_missing_labels(y: Any) -> None:
    """Raises scikit-learn's usual error for NaN, also among strings. `None` is left to it."""
    if y is not None and pd.isna(np.asarray(y, object)).any():
        raise ValueError("Input y contains NaN. Give every text its label.")


def _name_fit_folder(parent: str | Path) -> str:
    """Returns a new path or URL for each fit, as the clones in a search share their parameters."""
    name = f"fit-{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
    return f"{str(parent).rstrip('/')}/{name}"


def _finetune_in_folder(settings: FinetuneSettings, folder: str, *, with_report: bool) -> Path:
    """Writes the records and the run into a folder or URL, and returns the run's local path."""
    # These load TensorFlow.
    from tfbert.jobs.finetune import run_finetuning
    from tfbert.jobs.make_records import make_records
    from tfbert.jobs.records_for_training import derive_record_settings

    records = localize_output(f"{folder}/records", is_folder=True)
    run = localize_output(f"{folder}/run", is_folder=True)
    make_records(derive_record_settings(settings), output_dir=records)
    _warn_of_truncation(Path(records), settings)
    return run_finetuning(replace(settings, output_dir=run), Path(records), with_report)


def _warn_of_truncation(records: Path, settings: FinetuneSettings) -> None:
    """Warns of texts that were cut. make_records only prints that, and an estimator is silent."""
    manifest = read_manifest(records)
    splits = manifest.tasks[0].splits.values()
    truncated = sum(split.truncated for split in splits)
    if truncated == 0:
        return
    total = sum(split.records for split in splits)
    has_ngrams = settings.ngrams is not False and settings.recipe_name == "fitted"
    warn(describe_truncation(truncated, total, "texts", manifest.layout.max_seq_length, has_ngrams))
