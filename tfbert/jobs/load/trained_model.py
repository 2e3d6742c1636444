"""load_run, and the model that it returns: predictions, embeddings, scores and exports."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from tfbert.exports.folder import find_model_files
from tfbert.io.output_file import check_output_file
from tfbert.io.remote import local_copies, localize_model, takes_urls
from tfbert.jobs.api import has_signature_of
from tfbert.jobs.column_predictor import ColumnPredictor
from tfbert.jobs.load.embeddings import (
    Layers,
    embed_texts,
    embed_tokens,
    plan_embedding,
    with_default_embedding,
)
from tfbert.jobs.load.predictions import check_column_options, predict_frame, read_task_texts
from tfbert.jobs.load.run_folder import read_metrics, relocate_run
from tfbert.jobs.load.signatures import EvaluateSignature, ExportSignature
from tfbert.jobs.load.texts import TextData, build_text_frame
from tfbert.models.engines import (
    EngineUse,
    choose_engine,
    open_embedding_graph,
    predicts_with_onnx,
    with_onnx_graph,
)
from tfbert.models.limits import resize_layout
from tfbert.models.load import open_model
from tfbert.models.model import Model
from tfbert.models.prediction import build_embedding_pipeline, build_pipeline
from tfbert.runtime.choices import EmbeddingPooling, Pooling
from tfbert.runtime.column_plan import ColumnOptions, plan_columns
from tfbert.runtime.embedding_pipeline import EmbeddingPipeline
from tfbert.runtime.engine import EmbeddingSpec, Engine
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.pipeline import Pipeline
from tfbert.runtime.task import Task
from tfbert.runtime.texts import as_column_names, name_text_columns
from tfbert.settings.export import ExportSettings
from tfbert.settings.inference import EvaluateSettings

if TYPE_CHECKING:
    import keras

# A job's settings must name a run, although a job that is handed a model never opens it.
_LOADED_RUN = "the loaded model"


def load_run(
    run: str | Path, *, eval_batch_size: int = 128, max_seq_length: int | None = None
) -> "TrainedModel":
    """Loads a model into memory, for predictions, embeddings, scores and exports.

    Args:
        run: A run, an ONNX export or a fine-tuned hub model. Any pretrained model can `embed`.
        eval_batch_size: The batch size for inference, where the model runs in Keras.
        max_seq_length: The length that texts are truncated to. The default is the model's own.

    Example:
        >>> load_run("runs/reviews-tiny").predict(["My favourite tea."])
    """
    if eval_batch_size < 1:
        raise TfbertError(f"eval_batch_size is {eval_batch_size}, and must be at least 1.")
    with local_copies():
        model = open_model(localize_model(run)).load(embeds=True)
        if model.is_export:
            model = with_onnx_graph(model)
        metrics = read_metrics(model)
    model = replace(model, layout=resize_layout(model.layout, max_seq_length, model.encoder))
    return TrainedModel(model, eval_batch_size, metrics, absolute_folder=model.folder.absolute())


class TrainedModel:
    """A model in memory, as `load_run` returns it.

    It works without its folder, and can be pickled. It keeps what it compiles, so only its first
    calls are slow.
    """

    def __init__(
        self, model: Model, batch_size: int, metrics: dict[str, Any], absolute_folder: Path
    ) -> None:
        self._model = model
        self._batch_size = batch_size
        self._metrics = metrics
        self._absolute_folder = absolute_folder
        self._pipelines: dict[tuple[str, ...], Pipeline] = {}
        self._embedding_pipelines: dict[EmbeddingSpec, EmbeddingPipeline] = {}

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        """Pickles the model without what it has compiled."""
        return TrainedModel, (self._model, self._batch_size, self._metrics, self._absolute_folder)

    def __repr__(self) -> str:
        return f"<tfbert.TrainedModel of {self._model.display_name}, with the tasks {self.tasks}>"

    @property
    def tasks(self) -> tuple[str, ...]:
        """The names of the model's tasks. A model that is only pretrained has none."""
        return tuple(task.name for task in self._model.tasks)

    @property
    def metrics(self) -> dict[str, Any]:
        """The run's metrics.json, as it was when the model was loaded.

        It has the form `{SPLIT: {TASK: {METRIC: value}}}`.
        An export and a hub model store no scores, so theirs is empty. Use `evaluate` for those.
        """
        return self._metrics

    @cached_property
    def keras_model(self) -> "keras.Model":
        """A copy of the encoder and its heads, as a Keras model.

        It maps the features from `load_tokenizer` to `{TASK: logits}`.
        It is calibrated by itself, and lacks the n-gram model that `predict` adds.
        """
        # These load Keras.
        from tfbert.models.multitask_model import MultitaskModel
        from tfbert.models.variables import build_from_weights

        model = self._model
        if model.is_export:
            raise TfbertError(
                f"{model.display_name} is an ONNX export. Its run has the Keras model."
            )
        if not model.tasks:
            raise TfbertError(
                f"{model.display_name} is only pretrained, so it has no heads. Use load_encoder."
            )
        return build_from_weights(model.weights, MultitaskModel, model.config, model.layout)

    def predict(
        self,
        data: TextData,
        *,
        task: str | None = None,
        text: str | Sequence[str] | None = None,
        top_k: int | None = None,
        min_confidence: float | None = None,
        explain: bool = False,
        unfamiliar: bool = False,
    ) -> pd.DataFrame:
        """Returns `prediction` and any `probability_CLASS` columns, under the index of `data`.

        Args:
            data: Strings, tuples, dicts or a DataFrame. A tagger also takes a list of words in
                place of a string, and then gives a tag for each word.
            task: The task to predict. Without it, a multitask model gives `TASK_prediction` and so
                on, for each task that the data has texts for.
            text: The text columns of dicts or a DataFrame, if they differ from those in training.
            top_k: Adds columns for this many of the most probable predictions.
            min_confidence: The confidence below which the model abstains, and `prediction` is
                missing. The default is the threshold of an export that has one.
            explain: Adds `evidence`, the words with the largest attribution.
            unfamiliar: Adds `unfamiliar`, which marks out-of-distribution texts.

        Example:
            >>> model.predict(["My favourite tea."], top_k=3)
        """
        options = ColumnOptions(
            top_k=top_k, min_confidence=min_confidence, explain=explain, unfamiliar=unfamiliar
        )
        check_column_options(options)
        groups = read_task_texts(data, self._model.find_tasks(task, text))
        plans = plan_columns(
            [each for group, _ in groups for each in group],
            options,
            names_tasks=task is None and len(self._model.tasks) > 1,
        )
        predictors = [
            (ColumnPredictor(self._model, self._get_pipeline(group), plans), texts)
            for group, texts in groups
        ]
        return predict_frame(predictors)

    def embed(
        self,
        data: TextData,
        *,
        pooling: EmbeddingPooling | None = None,
        text: str | Sequence[str] | None = None,
        layers: int | Sequence[int] | None = None,
    ) -> Any:
        """Returns a float32 array with the encoder's embedding of each text or pair.

        Args:
            data: Strings, tuples, dicts or a DataFrame.
            pooling: By default the run's, or a sentence-transformers model's own, with its prompt
                and normalisation. "none" gives a list of DataFrames, with a row for each token.
            text: The text columns of dicts or a DataFrame.
            layers: The layers to read, counted from 0, or from -1 for the last, which is the
                default. The vectors of several layers are concatenated.

        Example:
            >>> model.embed(["My favourite tea."], pooling="none", layers=[-1, -2])
        """
        plan = plan_embedding(self._model, pooling, layers)
        tasks = self._model.tasks
        default_columns = tasks[0].text if len(tasks) == 1 else name_text_columns(1)
        texts = build_text_frame(data, as_column_names(text) or default_columns)
        pipeline = self._get_embedding_pipeline(plan.spec)
        if plan.pooling == "none":
            return embed_tokens(pipeline, plan, texts)
        return embed_texts(pipeline, plan, texts)

    @has_signature_of(EvaluateSignature)
    def evaluate(self, data: Any, **keywords: Any) -> dict[str, Any]:
        """Scores the model on a DataFrame or a file of labelled texts, as `tfbert.evaluate` does.

        It takes that job's keywords, except `run`, and returns the same dict. The run's folder
        tells which rows the model has trained on. Without the folder, there is a warning instead.

        Example:
            >>> model.evaluate(new_table, by="country")["overall"]
        """
        # It loads the reports, which `predict` does without.
        from tfbert.jobs.evaluate import evaluate_models

        @takes_urls("output_file")
        def run_job(settings: EvaluateSettings) -> dict[str, Any]:
            model = relocate_run(self._model, self._absolute_folder)
            if settings.output_file is not None:
                inputs = [settings.data, *find_model_files(model.folder)]
                check_output_file(Path(settings.output_file), settings.overwrite, inputs)
            return evaluate_models([model], settings)

        keywords.setdefault("eval_batch_size", self._batch_size)
        return run_job(EvaluateSettings(run=_LOADED_RUN, data=data, **keywords))

    @has_signature_of(ExportSignature)
    def export(self, output_dir: str | Path | None = None, **keywords: Any) -> Path:
        """Exports the model as `tfbert.export` does, by default to ONNX, and returns the folder.

        It takes that job's keywords, except `run`. The dev rows are in the run's folder. Without
        that, int8 is not scored, and there can be no early exit and no `target_precision`.

        Example:
            >>> model.export("served", format="onnx", quantize="int8")
        """
        from tfbert.jobs.export import export_model

        if self._model.is_export:
            raise TfbertError(
                f"{self._model.display_name} is an export itself. Load the run that made it."
            )

        @takes_urls("output_dir")
        def run_job(settings: ExportSettings) -> Path:
            return export_model(relocate_run(self._model, self._absolute_folder), settings)

        keywords.setdefault("format", ExportSignature.format)
        return run_job(ExportSettings(run=_LOADED_RUN, output_dir=output_dir, **keywords))

    @cached_property
    def _engine(self) -> Engine:
        if self._model.graph is None and not predicts_with_onnx(self._model):
            return self._keras_engine
        return choose_engine(self._model, EngineUse.PREDICTION)

    @cached_property
    def _keras_engine(self) -> Engine:
        # `keras_model` works on any back end, so TensorFlow is not loaded before this.
        return choose_engine(self._model, EngineUse.PROBING, batch_size=self._batch_size)

    def _get_embedding_pipeline(self, spec: EmbeddingSpec) -> EmbeddingPipeline:
        if spec not in self._embedding_pipelines:
            if self._model.graph is None:
                engine = open_embedding_graph(self._model, spec) or self._keras_engine
            else:
                engine = self._engine
            self._embedding_pipelines[spec] = build_embedding_pipeline(self._model, engine)
        return self._embedding_pipelines[spec]

    def _get_pipeline(self, tasks: Sequence[Task]) -> Pipeline:
        names = tuple(task.name for task in tasks)
        if names not in self._pipelines:
            self._pipelines[names] = build_pipeline(self._model, self._engine, *tasks)
        return self._pipelines[names]


def copy_with_embedding(
    trained: TrainedModel, pooling: Pooling | None, layers: Layers
) -> TrainedModel:
    """Returns a copy whose encoder, when it is exported alone, embeds by this pooling and layer."""
    model = with_default_embedding(trained._model, pooling, layers)
    return TrainedModel(model, trained._batch_size, trained.metrics, trained._absolute_folder)
