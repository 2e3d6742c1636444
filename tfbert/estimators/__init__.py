"""BertClassifier, BertRegressor and BertEmbedder: scikit-learn's interface, over the jobs."""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, replace
from datetime import datetime
from numbers import Integral
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.utils import Tags, _safe_indexing
from sklearn.utils.multiclass import check_classification_targets, is_multilabel
from sklearn.utils.validation import (
    assert_all_finite,
    check_consistent_length,
    check_is_fitted,
    check_random_state,
    column_or_1d,
)

from tfbert.data.records.manifest import read_manifest
from tfbert.data.seen import SeenTexts
from tfbert.data.splitting.few_shot import is_few_shot
from tfbert.estimators.leakage import LeakageGuard
from tfbert.io.console import quietly, restore_urls, warn
from tfbert.io.remote import local_copies, localize_model, localize_output, localize_settings
from tfbert.jobs.load import framed, load_run
from tfbert.kinds.label_spelling import make_class_key, normalize_labels
from tfbert.models.run.description import find_run, read_run
from tfbert.models.run.lineage import find_seen_texts_of_run
from tfbert.runtime.arrays import make_object_array
from tfbert.runtime.cells import to_python_value
from tfbert.runtime.choices import Pooling
from tfbert.runtime.errors import listing
from tfbert.runtime.task import Task
from tfbert.runtime.text_reader import describe_truncation
from tfbert.runtime.texts import name_text_columns
from tfbert.settings.finetune import FinetuneSettings

_FLAGS = (
    *("model", "minutes", "pooling", "learning_rate", "num_train_epochs", "train_batch_size"),
    *("max_seq_length", "dev_share"),
)
_SET_BY_FIT = {
    *("data", "dataset", "records", "text", "label", "kind", "test_share", "random_seed"),
    *("dev_data", "test_data", "classes", "time_column", "group_column", "output_dir", "overwrite"),
}
_MOST_COLUMNS = 256  # that 512 tokens have room for


class TextEstimator(BaseEstimator):
    """It reads a text for each row, or several."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = True
        tags.input_tags.two_d_array = False  # of numbers, as scikit-learn means it
        return tags

    def _texts(self, X: Any, reset: bool) -> pd.DataFrame:
        """Under the names that a task's columns have by default."""
        if isinstance(X, str | bytes):
            raise ValueError("X is one string. Give a list of them.")
        frame, given = framed(X, ())
        names = None if given else list(frame.columns)
        if reset:
            self._columns, self._width = names, frame.shape[1]
        elif names and self._columns and names != self._columns:
            raise ValueError(f"X has the columns {names}, but fit had {self._columns}.")
        if not frame.shape[1]:
            raise ValueError("X has no columns. Give one of texts, or several.")
        cells = make_object_array(map(to_python_value, frame.to_numpy(object).flat)).reshape(
            frame.shape
        )
        if others := [cell for cell in cells[~pd.isna(cells)] if not isinstance(cell, str)]:
            raise ValueError(f"X holds {others[0]!r:.40}, which is no string. Give the raw texts.")
        if len(frame) and frame.shape[1] != self._width:
            raise ValueError(f"X has {frame.shape[1]} texts a row, but fit had {self._width}.")
        filled = np.where(pd.isna(cells), "", cells)
        return pd.DataFrame(filled, columns=name_text_columns(frame.shape[1]))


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
        flags.setdefault("dev_share", 0 if is_few_shot(task, label_ids) else 0.1)
        with TemporaryDirectory() as scratch, quietly(not self.verbose), local_copies():
            # Each fit has a folder of its own, as the clones in a search share their parameters.
            name = f"fit-{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
            home = f"{str(self.output_dir or scratch).rstrip('/')}/{name}"
            settings = FinetuneSettings(**localize_settings(flags))
            run = _run(settings, home, bool(self.output_dir))
            self.model_ = load_run(run)
            self._leakage_guard = _make_guard_for_fit(run, start=settings.model)
        self.run_ = restore_urls(str(run)) if self.output_dir else None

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
        parameters = {k: v for k, v in self.get_params().items() if k in _FLAGS and v is not None}
        return more | parameters | {"random_seed": seed}

    def _answers(self, X: Any) -> pd.DataFrame:
        check_is_fitted(self, "model_")
        with quietly(not self.verbose):
            texts = self._texts(X, reset=False)
            self._leakage_guard.check_before_predicting(texts)
            return self.model_.predict(texts, text=list(texts))

    def _drop_trained_rows(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
        """Returns the arguments of `score` without the rows that a starting run trained on."""
        check_is_fitted(self, "model_")
        if self._leakage_guard.seen.is_empty:
            return X, y, sample_weight
        check_consistent_length(X, y, sample_weight)
        with quietly(not self.verbose):
            rows = self._leakage_guard.choose_rows_to_score(self._texts(X, reset=False))
        if sample_weight is not None:
            sample_weight = _safe_indexing(sample_weight, rows)
        return _safe_indexing(X, rows), _safe_indexing(y, rows), sample_weight


def _make_guard_for_fit(folder: Path, start: str | Path | None) -> LeakageGuard:
    """Collects what `start`, the model that the run in this folder began with, has trained on."""
    run = read_run(folder)
    earlier = find_run(start)
    if earlier is not None:
        return LeakageGuard(
            model_name=earlier.name, task=run.tasks[0], seen=find_seen_texts_of_run(earlier)
        )
    # A fine-tuned model that is no run keeps no hashes, which the new run has noted.
    seen = SeenTexts(unknown=find_seen_texts_of_run(run).unknown)
    return LeakageGuard(model_name=str(start), task=run.tasks[0], seen=seen)


def _make_guard_for_embedder(model: str | Path, columns: int) -> LeakageGuard:
    """Collects what the model has trained on, for rows of so many texts."""
    task = Task("embedding", text=name_text_columns(columns))
    run = find_run(model)
    if run is None:
        return LeakageGuard(model_name=str(model), task=task, seen=SeenTexts())
    task = next((each for each in run.tasks if len(each.text) == columns), task)
    return LeakageGuard(model_name=run.name, task=task, seen=find_seen_texts_of_run(run))


def _refuse_missing_labels(y: Any) -> None:
    if y is not None and pd.isna(np.asarray(y, object)).any():
        raise ValueError("Input y contains NaN. Give every text its label.")


def _run(settings: FinetuneSettings, home: str, is_kept: bool) -> Path:
    # These load TensorFlow.
    from tfbert.jobs.finetune import finetune_on
    from tfbert.jobs.make_records import make_records
    from tfbert.jobs.records_for_training import derive_record_settings

    records, run = (
        localize_output(f"{home}/{part}", is_folder=True) for part in ("records", "run")
    )
    make_records(replace(derive_record_settings(settings), output_dir=records))
    manifest = read_manifest(Path(records))
    splits = manifest.tasks[0].splits.values()
    cut, total = sum(each.truncated for each in splits), sum(each.records for each in splits)
    if cut:  # make_records only prints the count, and an estimator prints nothing
        has_ngrams = settings.ngrams is not False and settings.recipe_name == "fitted"
        warn(describe_truncation(cut, total, "texts", manifest.layout.max_seq_length, has_ngrams))
    return finetune_on(replace(settings, output_dir=run), Path(records), is_kept)


class BertClassifier(ClassifierMixin, FinetunedEstimator):
    """Fine-tunes a BERT to give each text or pair a class or, for a matrix of 0 and 1, labels.

        BertClassifier("tiny").fit(texts, labels).predict(["My favourite tea."])

    Most parameters are the flags of finetune, and None leaves one to the recipe. `settings` holds
    any other flags. With `output_dir`, each fit keeps its run there, and `run_` is its folder.
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        y = y.toarray() if sparse.issparse(y) else y
        _refuse_missing_labels(y)
        check_classification_targets(y)
        if is_multilabel(y):
            marks = np.asarray(y)
            if not np.isin(marks, (0, 1)).all():
                raise ValueError("y has a column for each label, and so must hold only 0 and 1.")
            classes, dtype = np.arange(marks.shape[1]), marks.dtype
            given = y.columns if isinstance(y, pd.DataFrame) else classes
            names = _class_names(given, name_text_columns(_MOST_COLUMNS))
            ids, task = marks.astype(int), Task("label", kind="multilabel")
            labels = pd.DataFrame(ids, columns=names)
            if len(classes) == 2:
                # From `classes_` of [0, 1], scorers would infer a binary task and keep only one
                # column of probabilities. So each label lists its values, as in a random forest.
                classes = np.array([[0, 1], [0, 1]])
        else:
            classes, ids = np.unique(column_or_1d(y, warn=True), return_inverse=True)
            if len(classes) < 2:
                raise ValueError("y has only one class. Give rows of at least two.")
            names, dtype, task = _class_names(classes), None, Task("label")
            labels = pd.DataFrame({"label": np.array(names)[ids]})
        self._train(X, labels, task, ids)
        self.classes_, self._names, self._marks_dtype = classes, names, dtype
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The classes as `y` had them or, for several labels, a matrix of 0 and 1."""
        answers = self._answers(X)
        if self._marks_dtype is None:
            places = pd.Index(self._names).get_indexer(answers["prediction"].astype(str))
            return self.classes_[places]
        # Each label has a threshold of its own.
        found = [set(map(str, each)) for each in answers["prediction"]]
        marks = [[name in each for name in self._names] for each in found]
        return np.array(marks, self._marks_dtype).reshape(-1, len(self._names))

    def predict_proba(self, X: Any) -> np.ndarray:
        """A column for each of `classes_`."""
        return self._answers(X)[[f"probability_{name}" for name in self._names]].to_numpy(float)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Returns the accuracy, without any rows that a starting run has trained on."""
        X, y, sample_weight = self._drop_trained_rows(X, y, sample_weight)
        return float(super().score(X, y, sample_weight=sample_weight))


def _class_names(values: Iterable[Any], taken: Sequence[str] = ()) -> list[str]:
    """For the run. They are the values' own, unless reading a table would change or merge some."""
    names = list(map(str, values))
    keys = {make_class_key(name) for name in names} - {"", *taken}
    is_safe = (
        len(keys) == len(names)
        and normalize_labels(names) == names
        and all(map(str.isprintable, names))
    )
    return names if is_safe else [f"class_{place}" for place in range(len(names))]


class BertRegressor(RegressorMixin, FinetunedEstimator):
    """Fine-tunes a BERT to give each text or pair a number. It has BertClassifier's parameters.

    BertRegressor("tiny").fit(texts, prices).predict(["My favourite tea."])
    """

    def fit(self, X: Any, y: Any) -> Self:
        _refuse_missing_labels(y)
        assert_all_finite(values := column_or_1d(y, dtype=float, warn=True), input_name="y")
        self._train(X, pd.DataFrame({"label": values}), Task("label", kind="regression"), values)
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self._answers(X)["prediction"].to_numpy(float)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Returns R squared, without any rows that a starting run has trained on."""
        X, y, sample_weight = self._drop_trained_rows(X, y, sample_weight)
        return float(super().score(X, y, sample_weight=sample_weight))


class BertEmbedder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, TextEstimator):
    """Turns each text or pair into an encoder's vector. `fit` only loads the model.

        make_pipeline(BertEmbedder("tiny"), LogisticRegression()).fit(texts, labels)

    The parameters are those of `load_run` and of `TrainedModel.embed`.
    """

    def __init__(
        self,
        model: str | Path = "tiny",
        *,
        pooling: Pooling | None = None,
        layers: int | Sequence[int] | None = None,
        max_seq_length: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.model = model
        self.pooling = pooling
        self.layers = layers
        self.max_seq_length = max_seq_length
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        if str(self.pooling) == "none":
            raise ValueError("A transformer gives one vector a text. For tokens, use load_run.")
        texts = self._texts(X, reset=True)
        with quietly(not self.verbose), local_copies():
            model = localize_model(self.model)
            self.model_ = load_run(model, max_seq_length=self.max_seq_length)
            self._leakage_guard = _make_guard_for_embedder(model, columns=texts.shape[1])
        self._n_features_out = self._vectors(texts[:0]).shape[1]
        return self

    def transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "model_")
        texts = self._texts(X, reset=False)
        with quietly(not self.verbose):
            self._leakage_guard.check_before_predicting(texts)
        return self._vectors(texts)

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """Loads the model and embeds a pipeline's train rows, which a run may have trained on."""
        self.fit(X)
        return self._vectors(self._texts(X, reset=False))

    def _vectors(self, texts: pd.DataFrame) -> np.ndarray:
        with quietly(not self.verbose):
            options: dict[str, Any] = {"pooling": self.pooling, "layers": self.layers}
            return self.model_.embed(texts, text=list(texts), **options)
