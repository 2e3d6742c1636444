"""Chooses the engine that runs a model: Keras on TensorFlow, or ONNX Runtime.

Each library takes long to import, so only the chosen one is.
"""

from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto
from pathlib import Path

from tfbert.models.gpu_presence import has_gpu, has_only_one_cpu
from tfbert.models.model import Model
from tfbert.models.vocabulary_pruning import pad_pruned_vocabulary
from tfbert.runtime.engine import EmbeddingSpec, Engine
from tfbert.runtime.model_config import BertConfig, ModelConfig

# Up to this hidden size, the ops are so small that on one CPU TensorFlow takes three times as long.
_MAX_LIGHT_WIDTH = 256
# Up to so many weights, a graph opens sooner than TensorFlow starts, and then runs as fast as XLA.
# For a base model, with 110 million, it does neither.
_MAX_SMALL_MODEL_WEIGHTS = 64_000_000


class EngineUse(Enum):
    """What an engine is for. A model that has an ONNX graph runs that, whatever the use."""

    # For users' rows. ONNX Runtime for a small model on a CPU, and otherwise Keras.
    PREDICTION = auto()
    # Beside training, in its process. A light encoder on one CPU takes ONNX Runtime.
    SCORING = auto()
    # For any layer's vectors, for the inputs of a head on every token, and for timings that
    # foretell a step's cost. Keras.
    PROBING = auto()
    # For many texts, once. Keras where there is a GPU, and otherwise as on the CPU.
    BULK = auto()
    # Without loading TensorFlow. ONNX Runtime, unless the model is too large for its file.
    CPU = auto()


def choose_engine(
    model: Model,
    use: EngineUse,
    *,
    batch_size: int = 128,
    xla: bool = True,
    devices: Sequence[str] = (),
    with_vectors: bool = False,
) -> Engine:
    """Returns an engine that runs the model.

    `with_vectors` lets the engine give vectors for any use. The other keywords matter only if
    the engine is Keras.
    """
    if model.graph is not None:
        return _open_whole_model(model, model.graph, use, with_vectors)
    if _prefers_onnx(model, use):
        from tfbert.models.onnx.model import build_engine_graph, fits_onnx
        from tfbert.runtime.onnx_engine import OnnxEngine

        weights = pad_pruned_vocabulary(model.weights, model.encoder.vocab_size)
        if fits_onnx(weights):
            return OnnxEngine(
                build_engine_graph(model.with_weights(weights)),
                model.config,
                model.layout,
                tasks_with_vectors=_list_tasks_with_vectors(model, use, with_vectors),
            )
        xla = False

    from tfbert.models.keras_engine import KerasEngine

    return KerasEngine(
        model.config, model.layout, model.weights, batch_size=batch_size, xla=xla, devices=devices
    )


def open_embedding_graph(model: Model, spec: EmbeddingSpec) -> Engine | None:
    """Returns an ONNX engine for just this embedding, or None where Keras is to give it.

    A graph has one pooling, of the last layer.
    """
    last_layer = (model.encoder.num_hidden_layers - 1,)
    if spec.layers not in (None, last_layer) or not predicts_with_onnx(model):
        return None
    pooling = "mean" if spec.pooling == "none" else spec.pooling
    config = ModelConfig(model.encoder, heads=(), pooling=pooling)
    return choose_engine(replace(model, config=config, trained_tasks=()), EngineUse.CPU)


def predicts_with_onnx(model: Model) -> bool:
    """Returns whether ONNX Runtime gives users their results sooner than TensorFlow does here."""
    weight_count = sum(array.size for array in model.weights.values())
    return weight_count <= _MAX_SMALL_MODEL_WEIGHTS and not has_gpu()


def reload_engine(engine: Engine, model: Model) -> Engine:
    """Returns a scoring engine for a model whose weights have changed since `engine` was chosen."""
    if not hasattr(engine, "set_weights"):  # an ONNX graph holds its weights as constants
        return choose_engine(model, EngineUse.SCORING)
    engine.set_weights(model.weights)
    return engine


def is_light(encoder: BertConfig) -> bool:
    """Returns whether ONNX Runtime scores this encoder faster than TensorFlow does here."""
    # A pruned encoder may be wider, and yet have no more weights in a layer.
    max_layer_weights = 12 * _MAX_LIGHT_WIDTH**2
    return encoder.mean_layer_weights <= max_layer_weights and has_only_one_cpu()


def with_onnx_graph(model: Model, *, int8: bool = False) -> Model:
    """Returns the model with its ONNX graph in memory, so that it runs as its export would.

    An export keeps its own graph. A model too large for a float32 file gets int8 in any case.
    """
    if isinstance(model.graph, Path):
        return replace(model, graph=model.graph.read_bytes())
    if model.is_export:
        return model
    from tfbert.models.onnx.model import build_whole_graph, fits_onnx

    int8 = int8 or not fits_onnx(model.weights)
    return replace(model, graph=build_whole_graph(model, is_int8=int8))


def _prefers_onnx(model: Model, use: EngineUse) -> bool:
    if use is EngineUse.PREDICTION:
        return predicts_with_onnx(model)
    if use is EngineUse.SCORING:
        return is_light(model.encoder)
    if use is EngineUse.BULK:
        return not has_gpu()
    return use is EngineUse.CPU


def _open_whole_model(
    model: Model, graph: Path | bytes, use: EngineUse, with_vectors: bool
) -> Engine:
    from tfbert.runtime.onnx_engine import WholeModelEngine

    return WholeModelEngine(
        graph,
        model.config,
        model.layout,
        vocabulary=model.vocabulary,
        trained_tasks=model.trained_tasks,
        tasks_with_vectors=_list_tasks_with_vectors(model, use, with_vectors),
    )


def _list_tasks_with_vectors(model: Model, use: EngineUse, with_vectors: bool) -> list[str]:
    # Scoring fits the out-of-distribution detector to the vectors, and prediction applies it.
    if with_vectors or use is EngineUse.SCORING:
        return [head.task for head in model.config.heads if not head.per_token]
    return [trained.name for trained in model.trained_tasks if trained.ood_detector]
