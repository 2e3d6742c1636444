"""load_run, load_encoder and load_tokenizer: models and their features, to use from Python."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd

from tfbert.data.tables import frame_table, require_columns
from tfbert.io.console import warn
from tfbert.io.remote import local_copies, localize_model
from tfbert.kinds import kind_of
from tfbert.models.engines import EngineUse, choose_engine, with_onnx_graph
from tfbert.models.limits import resize_layout
from tfbert.models.load import open_model
from tfbert.models.model import Model
from tfbert.models.prediction import build_embedding_pipeline, build_pipeline
from tfbert.models.prediction_columns import build_prediction_columns
from tfbert.pretrained.weights import has_pooler
from tfbert.reports.evaluation import Drift
from tfbert.runtime.arrays import Arrays, make_object_array
from tfbert.runtime.choices import Clean, EmbeddingPooling
from tfbert.runtime.embedding_pipeline import EmbeddingPipeline
from tfbert.runtime.engine import EmbeddingSpec, Engine
from tfbert.runtime.errors import TfbertError, listing
from tfbert.runtime.features import featurize
from tfbert.runtime.layout import Features, Layout
from tfbert.runtime.pipeline import Pipeline, PredictedChunk
from tfbert.runtime.task import Task
from tfbert.runtime.texts import as_column_names, name_text_columns
from tfbert.runtime.tokenizer import Tokenizer, build_tokenizer
from tfbert.settings.flags import get_choices
from tfbert.settings.inference import PredictSettings
from tfbert.settings.table import TableOptions

if TYPE_CHECKING:
    import keras

Data: TypeAlias = Iterable[str | Sequence[str] | Mapping[str, Any]] | pd.DataFrame


def load_run(
    run: str | Path, *, eval_batch_size: int = 128, max_seq_length: int | None = None
) -> "TrainedModel":
    """Opens a run, an ONNX export, a fine-tuned hub model or, for `embed`, any pretrained model.

    load_run("runs/reviews-tiny").predict(["My favourite tea."])
    """
    if eval_batch_size < 1:
        raise TfbertError(f"eval_batch_size is {eval_batch_size}, and must be at least 1.")
    with local_copies():
        model = open_model(localize_model(run)).load(embeds=True)
        model = with_onnx_graph(model) if model.is_export else model
    model = replace(model, layout=resize_layout(model.layout, max_seq_length, model.encoder))
    return TrainedModel(model, eval_batch_size)


class TrainedModel:
    """What `load_run` returns. It keeps what it compiles, so only the first calls are slow.

    It holds the whole model, so it needs the folder no more, and can be pickled.
    """

    def __init__(self, model: Model, batch_size: int) -> None:
        self._model, self._batch_size = model, batch_size
        self._pipelines: dict[str | None, Pipeline] = {}

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return TrainedModel, (self._model, self._batch_size)

    def __repr__(self) -> str:
        return f"<tfbert.TrainedModel of {self._model.display_name}, with the tasks {self.tasks}>"

    @property
    def tasks(self) -> tuple[str, ...]:
        """The names of the run's tasks. A model that is only pretrained has none."""
        return tuple(task.name for task in self._model.tasks)

    @cached_property
    def keras_model(self) -> "keras.Model":
        """A copy of the encoder and heads, from `load_tokenizer`'s features to `{TASK: logits}`.

        It is calibrated by itself, and lacks the n-grams that `predict` adds.
        """
        from tfbert.models.multitask_model import MultitaskModel
        from tfbert.models.variables import build_from_weights

        if self._model.is_export:
            raise TfbertError(
                f"{self._model.display_name} is an ONNX export. Its run has the Keras model."
            )
        if not self.tasks:
            raise TfbertError(
                f"{self._model.display_name} is only pretrained, so it has no heads. "
                "Use load_encoder."
            )
        return build_from_weights(
            self._model.weights, MultitaskModel, self._model.config, self._model.layout
        )

    def predict(
        self,
        data: Data,
        *,
        task: str | None = None,
        text: str | Sequence[str] | None = None,
        top_k: int | None = None,
        min_confidence: float | None = None,
        explain: bool = False,
        unfamiliar: bool = False,
    ) -> pd.DataFrame:
        """`prediction`, and any `probability_CLASS` for each class, under the index of `data`.

        `data` is strings, tuples, or dicts or a DataFrame with the task's columns or `text`.
        A tagger also takes a list of words in place of a string, and then gives a tag for each.
        `top_k` adds the likeliest answers. Under `min_confidence`, `prediction` is missing.
        `explain` adds `evidence`, the words that weighed most. `unfamiliar` marks the texts that
        are far from all that was trained on.

            model.predict(["My favourite tea."], top_k=3)
        """
        if (top_k, min_confidence) != (None, None):  # for its checks
            asked: dict[str, Any] = {"top_k": top_k, "min_confidence": min_confidence}
            PredictSettings(run="", data="", output_file="", **asked)
        chosen = self._model.find_task(task).with_text_columns(text)
        frame, names = framed(data, chosen.text, kind_of(chosen).reading.has_words)
        if len(frame) and len(names) not in chosen.text_column_counts:
            several = f"{chosen.examples}, each as a tuple or a dict"
            takes = several if chosen.text[1:] else "single strings"
            raise TfbertError(f"The task {chosen.name} takes {takes}.")
        pipeline, outputs = self._pipeline(chosen), [self._model.make_empty_outputs(chosen)]
        more = partial(pipeline.make_extra_columns, explain=explain, unfamiliar=unfamiliar)
        added = {name: list[Any]() for name in more(PredictedChunk([[]], outputs[0]))}
        drift = Drift(chosen, pipeline.trained.ood_detector)
        chunks = _text_chunks(frame, names, kind_of(chosen).reading.has_words)
        for _, part in pipeline.predict(enumerate(chunks), checks_every_row=unfamiliar):
            outputs.append(part.outputs)
            drift.add(part)
            for name, cells in more(part).items():
                added[name] += cells
        for message in drift.warnings():
            warn(message)
        found = build_prediction_columns(chosen, np.concatenate(outputs), top_k, min_confidence)
        found |= added
        if min_confidence is not None:  # or a gap would turn whole numbers into floats
            found["prediction"] = pd.array(found["prediction"])
        return _as_frame(found, frame.index)

    def embed(
        self,
        data: Data,
        *,
        pooling: EmbeddingPooling | None = None,
        text: str | Sequence[str] | None = None,
        layers: int | Sequence[int] | None = None,
    ) -> Any:
        """An array of the encoder's float32 vector for each text or pair.

        `pooling` is by default the run's, or a sentence-transformers model's own, with its prompt
        and normalisation. "none" gives a list of DataFrames, each with a row for each token.
        `layers` are counted from 0, or from -1 for the last, which is the default. The vectors of
        several stand side by side.

            model.embed(["My favourite tea."], pooling="none", layers=[-1, -2])
        """
        if pooling not in (None, *get_choices(EmbeddingPooling)):
            allowed = listing(get_choices(EmbeddingPooling))
            raise TfbertError(f"pooling is {pooling!r}. Use one of: {allowed}.")
        run, depth = self._model, self._model.config.encoder.num_hidden_layers
        chosen = _layer_indices(layers, depth)
        if run.is_export and (run.tasks or layers is not None or pooling not in (None, "none")):
            raise TfbertError(
                "An ONNX export gives vectors only if it was made with --encoder_only, and then "
                'from its last layer, by its own pooling or by "none". For others, load its run.'
            )
        sentences = run.sentence_model if pooling is None and layers is None else None
        if sentences and sentences.lacking:
            raise TfbertError(
                f"In sentence-transformers, {run.display_name} has {sentences.lacking}, "
                "which tfbert "
                "lacks. For the encoder's own vectors, name a `pooling`."
            )
        is_last = chosen == (depth - 1,)
        usual_pooling = run.embedding_pooling
        pooling = pooling or (usual_pooling if is_last or usual_pooling != "pooler" else "mean")
        if pooling == "pooler" and not (run.is_export or has_pooler(self._model.weights)):
            raise TfbertError(f"{run.display_name} has no pooler. Use the pooling mean or cls.")
        if pooling == "pooler" and not is_last:
            raise TfbertError("The pooler reads only the last layer. Use the pooling mean or cls.")
        usual = run.tasks[0].text if len(run.tasks) == 1 else name_text_columns(1)
        frame, names = framed(data, as_column_names(text) or usual)
        chunks = (sentences.add_prompt(c) if sentences else c for c in _text_chunks(frame, names))
        if pooling == "none":
            rows = self._embedder.embed_tokens(chunks, chosen)
            return [pd.DataFrame(row.vectors, row.tokens) for row in rows]
        parts = list(self._embedder.embed(chunks, EmbeddingSpec(pooling, chosen)))
        nothing = np.zeros((0, run.config.encoder.hidden_size * len(chosen)), np.float32)
        vectors = np.concatenate([nothing, *parts])
        if sentences and sentences.normalizes:
            vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        return vectors

    @cached_property
    def _engine(self) -> Engine:
        # `keras_model` works on any back end, so TensorFlow waits until here.
        return choose_engine(self._model, EngineUse.PREDICTION, batch_size=self._batch_size)

    @cached_property
    def _embedder(self) -> EmbeddingPipeline:
        return build_embedding_pipeline(self._model, self._engine)

    def _pipeline(self, task: Task) -> Pipeline:
        if task.name not in self._pipelines:
            self._pipelines[task.name] = build_pipeline(self._model, self._engine, task)
        return self._pipelines[task.name]


def _layer_indices(layers: Any, depth: int) -> tuple[int, ...]:
    given = list(np.ravel(-1 if layers is None else layers))
    if not given or not all(isinstance(n, Integral) and -depth <= int(n) < depth for n in given):
        raise TfbertError(f"layers is {layers!r}. Give whole numbers from {-depth} to {depth - 1}.")
    return tuple(int(n) % depth for n in given)


def load_encoder(model: str | Path) -> "keras.Model":
    """The encoder of anything that --model takes. It gives `sequence_output` and `pooled_output`.

    load_encoder("tiny")(load_tokenizer("tiny")(["My favourite tea."]))["pooled_output"]
    """
    from tfbert.models.bert import Encoder
    from tfbert.models.variables import build_from_weights

    with local_copies():
        loaded = open_model(localize_model(model)).load()
    run, weights = loaded, loaded.weights
    if run.is_export:
        raise TfbertError(
            f"{run.display_name} is an ONNX export, and holds no Keras model. Name its run."
        )
    if not has_pooler(weights):
        warn(f"{run.display_name} has no pooler, so its encoder gives no `pooled_output`.")
    return build_from_weights(weights, Encoder, run.config.encoder, has_pooler(weights))


def load_tokenizer(
    model: str | Path, *, max_seq_length: int | None = None, task: str | None = None
) -> Callable[[Data], dict[str, np.ndarray]]:
    """A function from strings, or pairs of them, to `input_ids`, `input_mask` and `segment_ids`.

    That of a run cleans and truncates texts as its records were, or as those of its `task`.

        load_tokenizer("tiny")(["My favourite tea."])["input_ids"]
    """
    with local_copies():
        opened = open_model(localize_model(model))
        run = opened.load() if opened.stored else None
        if not run and task is not None:
            raise TfbertError(f"{model} is only pretrained, and has no task {task!r}. Drop `task`.")
        vocabulary, layout = opened.vocabulary, opened.layout(max_seq_length)
    clean: Clean = "none"
    if run:
        needs_task = task is not None or len({each.clean for each in run.tasks}) > 1
        clean = run.find_task(task).clean if needs_task else run.embedding_clean
    return partial(_features, build_tokenizer(vocabulary, clean), layout, run.tasks if run else ())


def _features(tokenizer: Tokenizer, layout: Layout, tasks: Sequence[Task], data: Data) -> Arrays:
    frame, _ = framed(data, ())
    # The columns of a task are known by name, so the order of a dict's keys does not matter.
    if own := next((t.text for t in tasks if t.text[2:] and set(t.text) <= set(frame)), None):
        frame = frame[list(own)]
    if frame.shape[1] not in (1, 2, *(len(task.text) for task in tasks)):
        raise TfbertError(
            f"The data has {frame.shape[1]} columns. Give one of texts, two for pairs, or those "
            "that the model was trained on."
        )
    names = name_text_columns(frame.shape[1])
    chunks = list(_text_chunks(frame.set_axis(names, axis=1), names)) or [[[]]]
    parts = (featurize(tokenizer, texts, layout)[0] for texts in chunks)
    ids, mask, segments = map(np.concatenate, zip(*parts, strict=True))
    # Records are padded with 0, but Transformers knows the padding by its own id.
    pad = tokenizer.vocabulary.stated and tokenizer.vocabulary.stated.pad
    return Features(np.where(mask, ids, pad or 0), mask, segments)._asdict()


# --- Texts as a caller hands them over in Python: strings, tuples of them, dicts or a DataFrame


def framed(
    data: Data, names: Sequence[str], has_words: bool = False
) -> tuple[pd.DataFrame, Sequence[str]]:
    """The data as a DataFrame, and its text columns. `names` are those of one, or of dicts.

    With `has_words`, a list is the words of one text, and not a pair.
    """
    if isinstance(data, pd.DataFrame):
        return data, names
    if isinstance(data, str | bytes | dict) or not isinstance(data, Iterable):
        raise TfbertError(
            f"The data is a {type(data).__name__}. Give a list of strings, pairs or dicts, or a "
            "DataFrame."
        )

    def cells(each: Any) -> tuple[Any, ...]:
        if not pd.api.types.is_list_like(each):
            return (each,)
        return (list(each),) if has_words else tuple(each)

    index, items = data.index if isinstance(data, pd.Series) else None, list[Any](data)
    if items and all(isinstance(each, Mapping) for each in items):
        return pd.DataFrame(items, index, dtype=object), names
    rows = list(map(cells, items))
    widths = set(map(len, rows)) or {1}
    others = (isinstance(cell, bytes | Mapping) for row in (items, *rows) for cell in row)
    if len(widths) > 1 or widths == {0} or any(others):
        raise TfbertError(
            "Give a list in which all are strings, all are dicts, or all are tuples of as many "
            "strings, such as pairs."
        )
    names = name_text_columns(widths.pop())
    array = make_object_array(cell for row in rows for cell in row).reshape(-1, len(names))
    return pd.DataFrame(array, index, pd.Index(names, object), object), names


def _text_chunks(
    frame: pd.DataFrame, names: Sequence[str], has_words: bool = False
) -> Iterator[list[list[str]]]:
    """The named columns as text, some rows at a time."""
    if len(frame):
        table = replace(frame_table(frame), options=TableOptions(has_words=has_words))
        require_columns(table := table.with_nested(names), names)
        yield from (chunk.columns for chunk in table.chunks(names))


def _as_frame(columns: Mapping[str, Sequence[Any]], index: pd.Index) -> pd.DataFrame:
    """pandas' own constructor takes longer for 77 columns of floats than the model for a text."""
    cells = list(columns.values())
    floats = [n for n, column in enumerate(cells) if len(column) and type(column[0]) is float]
    values = np.array([cells[n] for n in floats]).reshape(len(floats), len(index))
    frame = pd.DataFrame(values.T, index, np.array(floats, int), copy=False)
    for place in sorted(set(range(len(cells))) - set(floats)):
        frame.insert(place, place, cells[place])
    frame.columns = pd.Index(list(columns))
    return frame
