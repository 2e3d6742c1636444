"""A loaded model's embeddings: which layers, which pooling, and any sentence-transformers steps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np
import pandas as pd

from tfbert.jobs.load.texts import TextFrame
from tfbert.models.model import Model
from tfbert.pretrained.weights import has_pooler
from tfbert.runtime.choices import EmbeddingPooling, Pooling
from tfbert.runtime.embedding_pipeline import EmbeddingPipeline
from tfbert.runtime.engine import EmbeddingSpec
from tfbert.runtime.errors import TfbertError, listing
from tfbert.runtime.model_config import SentenceModel
from tfbert.runtime.texts import Texts
from tfbert.settings.flags import get_choices

Layers = int | Sequence[int] | None

_MIN_NORM = 1e-12  # so that a vector of zeros stays one when it is normalised


@dataclass(frozen=True)
class EmbeddingPlan:
    """How to embed texts, with all defaults filled in."""

    pooling: EmbeddingPooling
    layers: tuple[int, ...]  # counted from 0
    width: int  # of a vector, with all layers side by side
    sentence_model: SentenceModel | None  # if its prompt and its normalisation apply

    @property
    def spec(self) -> EmbeddingSpec:
        return EmbeddingSpec(self.pooling, self.layers)


def plan_embedding(model: Model, pooling: EmbeddingPooling | None, layers: Layers) -> EmbeddingPlan:
    """Fills in the model's own defaults, and refuses what the model cannot give."""
    poolings = get_choices(EmbeddingPooling)
    if pooling is not None and pooling not in poolings:
        raise TfbertError(f"pooling is {pooling!r}. Use one of: {listing(poolings)}.")
    layer_indices = _resolve_layers(layers, model.encoder.num_hidden_layers)
    if model.is_export:
        _check_export_can_embed(model, pooling, layers)

    asks_for_default = pooling is None and layers is None
    sentence_model = model.sentence_model if asks_for_default else None
    if sentence_model and sentence_model.lacking:
        raise TfbertError(
            f"In sentence-transformers, {model.display_name} has {sentence_model.lacking}, which "
            "tfbert lacks. For the encoder's own vectors, name a `pooling`."
        )
    return EmbeddingPlan(
        pooling=_choose_pooling(model, pooling, layer_indices),
        layers=layer_indices,
        width=model.encoder.hidden_size * len(layer_indices),
        sentence_model=sentence_model,
    )


def embed_texts(pipeline: EmbeddingPipeline, plan: EmbeddingPlan, texts: TextFrame) -> np.ndarray:
    """Returns a pooled vector for each row, in the shape [rows, width]."""
    no_rows = np.zeros((0, plan.width), np.float32)
    parts = pipeline.embed(_iter_prompted(plan, texts), plan.spec)
    vectors = np.concatenate([no_rows, *parts])
    if plan.sentence_model and plan.sentence_model.normalizes:
        norms = np.linalg.norm(vectors, axis=1, keepdims=True)
        vectors /= np.maximum(norms, _MIN_NORM)
    return vectors


def embed_tokens(
    pipeline: EmbeddingPipeline, plan: EmbeddingPlan, texts: TextFrame
) -> list[pd.DataFrame]:
    """Returns a DataFrame for each row, with its tokens as the index and their vectors as rows."""
    rows = pipeline.embed_tokens(_iter_prompted(plan, texts), plan.layers)
    return [pd.DataFrame(row.vectors, index=row.tokens) for row in rows]


def with_default_embedding(model: Model, pooling: Pooling | None, layers: Layers) -> Model:
    """Returns the model with these as its default vectors, which are what an export gives."""
    plan = plan_embedding(model, pooling, layers)
    if not _is_last_layer(model, plan.layers):
        raise TfbertError(f"layers is {layers!r}, but an export gives only the last layer.")
    if pooling is None and layers is None:
        return model
    return replace(model, sentence_model=SentenceModel(pooling or model.embedding_pooling))


def _resolve_layers(layers: Layers, depth: int) -> tuple[int, ...]:
    """Returns the layers as indices from 0. The default is the last layer."""
    if layers is None:
        return (depth - 1,)
    numbers = list(np.ravel(layers))
    are_whole = all(isinstance(number, Integral) for number in numbers)
    if not numbers or not are_whole or min(numbers) < -depth or max(numbers) >= depth:
        raise TfbertError(f"layers is {layers!r}. Give whole numbers from {-depth} to {depth - 1}.")
    return tuple(int(number) % depth for number in numbers)


def _check_export_can_embed(model: Model, pooling: EmbeddingPooling | None, layers: Layers) -> None:
    if model.tasks or layers is not None or pooling not in (None, "none"):
        raise TfbertError(
            "An ONNX export gives vectors only if it was made with --encoder_only, and then "
            'from its last layer, by its own pooling or by "none". For others, load its run.'
        )


def _choose_pooling(
    model: Model, pooling: EmbeddingPooling | None, layers: tuple[int, ...]
) -> EmbeddingPooling:
    reads_last_layer = _is_last_layer(model, layers)
    if pooling is None:
        pooling = model.embedding_pooling
        if pooling == "pooler" and not reads_last_layer:
            pooling = "mean"
    if pooling != "pooler":
        return pooling
    if not model.is_export and not has_pooler(model.weights):
        raise TfbertError(f"{model.display_name} has no pooler. Use the pooling mean or cls.")
    if not reads_last_layer:
        raise TfbertError("The pooler reads only the last layer. Use the pooling mean or cls.")
    return pooling


def _is_last_layer(model: Model, layers: tuple[int, ...]) -> bool:
    return layers == (model.encoder.num_hidden_layers - 1,)


def _iter_prompted(plan: EmbeddingPlan, texts: TextFrame) -> Iterator[Texts]:
    if plan.sentence_model is None:
        return texts.iter_chunks()
    return map(plan.sentence_model.add_prompt, texts.iter_chunks())
