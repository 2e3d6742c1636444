"""What the classifier and the regressor share: their parameters, and the run that `fit` makes."""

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
from sklearn.utils.validation import check_consistent_length, check_is_fitted, check_random_state

from tfbert.buckets.copies import local_copies, local_output
from tfbert.console import quietly, warn
from tfbert.datasets.rows import has_few_rows
from tfbert.errors import listing
from tfbert.estimators.texts import TextEstimator
from tfbert.jobs.edge import with_copies
from tfbert.jobs.load_run import load_run
from tfbert.records.manifest import read_manifest
from tfbert.settings.training import FinetuneSettings, on_records
from tfbert.tasks import Task
from tfbert.text.coverage import cut_warnings
from tfbert.urls import shown

_FLAGS = (
    *("model", "minutes", "pooling", "learning_rate", "num_train_epochs", "train_batch_size"),
    *("max_seq_length", "dev_share"),
)
_SET_BY_FIT = {
    *("data", "dataset", "records", "text", "label", "kind", "test_share", "random_seed"),
    *("output_dir", "overwrite"),
}


class FinetunedEstimator(TextEstimator):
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

    def _train(self, X: Any, labels: pd.DataFrame, task: Task, label_ids: np.ndarray) -> None:
        """`labels` are the table's label columns, and `label_ids` the same as records hold them."""
        texts = self._texts(X, reset=True)
        check_consistent_length(texts, labels)
        flags = self._flags() | {"kind": task.kind, "test_share": 0, "label": tuple(labels)}
        flags |= {"data": pd.concat([texts, labels], axis=1), "text": tuple(texts)}
        flags.setdefault("dev_share", 0 if has_few_rows(task, label_ids) else 0.1)
        with TemporaryDirectory() as scratch, quietly(not self.verbose), local_copies():
            # Each fit has a folder of its own, as the clones in a search share their parameters.
            name = f"fit-{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
            home = f"{str(self.output_dir or scratch).rstrip('/')}/{name}"
            run = _run(FinetuneSettings(**with_copies(flags)), home, bool(self.output_dir))
            self.model_ = load_run(run)
        self.run_ = shown(str(run)) if self.output_dir else None

    def _flags(self) -> dict[str, Any]:
        more = dict(self.settings or {})
        free = {each.name for each in fields(FinetuneSettings)} - _SET_BY_FIT - set(_FLAGS)
        if wrong := sorted(more.keys() - free):
            raise ValueError(
                f"`settings` cannot hold {listing(wrong)}. It takes the flags of finetune, except "
                "those that are parameters of the estimator, or that name the data."
            )
        seed = self.random_state
        seed = seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31)
        own = {name: getattr(self, name) for name in _FLAGS if getattr(self, name) is not None}
        return more | own | {"random_seed": seed}

    def _answers(self, X: Any) -> pd.DataFrame:
        check_is_fitted(self, "model_")
        with quietly(not self.verbose):
            texts = self._texts(X, reset=False)
            return self.model_.predict(texts, text=list(texts))


def _run(settings: FinetuneSettings, home: str, is_kept: bool) -> Path:
    # These load TensorFlow.
    from tfbert.jobs.finetune import train_run
    from tfbert.jobs.make_records import make_records, records_settings

    records, run = (local_output(f"{home}/{part}", is_folder=True) for part in ("records", "run"))
    make_records(replace(records_settings(settings), output_dir=records))
    manifest = read_manifest(Path(records))
    splits = manifest.tasks[0].splits.values()
    cut, total = sum(each.truncated for each in splits), sum(each.records for each in splits)
    for message in cut_warnings(cut, total, manifest.layout.max_seq_length):
        warn(message)  # make_records only prints the count, and an estimator prints nothing
    return train_run(replace(on_records(settings, Path(records)), output_dir=run), is_kept)
