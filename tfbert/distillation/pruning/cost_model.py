"""What each part of a model's int8 export costs on this machine, and what a student may spend.

A text's time has three parts. The tokenizer, the n-gram model and the embeddings take the same time
in any student. Each layer has a fixed cost, for its norms, residuals and quantizing. Only the rest
goes by the heads and the units. All three are measured, since their shares differ between
processors, and between short texts and long ones.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tfbert.distillation.pruning.sublayers import keep_first_features, keep_lowest_layers
from tfbert.distillation.throughput import measure_throughputs
from tfbert.models.engines import EngineUse, choose_engine, with_onnx_graph
from tfbert.models.model import Model
from tfbert.models.prediction import build_pipeline
from tfbert.runtime.layout import Layout
from tfbert.runtime.model_config import BertConfig, LayerSize
from tfbert.runtime.texts import Texts

UNIT_MULTIPLE = 16  # integer products work on blocks of so many columns
_SMALLEST_SIZE = LayerSize(heads=1, units=UNIT_MULTIPLE)
_KERNELS_OF_A_HEAD = 4
_KERNELS_OF_A_UNIT = 2

_TIMING_SECONDS = 5
_THIN_LAYER_SHARE = 1 / 4  # of a layer's heads and units, which a student's layers seldom exceed
# Noise can make the difference of two timings negative, so each part has at least this share.
_MIN_LAYERS_SHARE = 0.1  # of the teacher's time
_MIN_PART_SHARE = 0.02  # of the layers' time

# Where reading the text takes most of the time, thinner layers would lose accuracy for little gain.
_MAX_LAYERS_SPEEDUP = 2  # times --speedup
# Thin layers do more than a few whole ones, so the depth falls only as this root of the speedup.
_DEPTH_ROOT = 4
_MAX_FIXED_SHARE = 0.55  # of the layers' time, or too little is left for their heads and units


@dataclass(frozen=True, kw_only=True)
class CostModel:
    """The seconds that each part takes for one text."""

    teacher_seconds: float  # of the whole teacher
    base_seconds: float  # of all that is no layer
    layer_seconds: float  # of a layer without any heads or units
    head_seconds: float
    unit_seconds: float

    def estimate_feature_seconds(self, sizes: Sequence[LayerSize]) -> float:
        """Estimates the time of the heads and the units of layers with these sizes."""
        heads = sum(size.heads for size in sizes)
        units = sum(size.units for size in sizes)
        return heads * self.head_seconds + units * self.unit_seconds

    def estimate_speedup(self, sizes: Sequence[LayerSize]) -> float:
        """Estimates the throughput of a student with these layers, relative to the teacher's."""
        fixed_seconds = self.base_seconds + len(sizes) * self.layer_seconds
        return self.teacher_seconds / (fixed_seconds + self.estimate_feature_seconds(sizes))


class Allowance(NamedTuple):
    """What a student may have."""

    depth: int
    feature_seconds: float  # for the heads and the units of all its layers


class Timings(NamedTuple):
    """The seconds for one text: of the teacher, and of three models that are cut from it."""

    teacher: float
    thin: float  # with all layers, each of `_choose_thin_size`
    thinnest: float  # with all layers, each as small as a layer can be
    single: float  # with only one layer, as small as can be


def time_models(
    teacher: Model, student_layout: Layout, texts_by_task: Mapping[str, Texts]
) -> Timings:
    """Times the int8 exports from raw text. A multitask model's times are means over its tasks.

    The three that are cut read as many tokens as the student will, which may not be the teacher's.
    """
    uncut = replace(teacher, layout=student_layout)
    thinnest = keep_first_features(uncut, _SMALLEST_SIZE)
    models = [
        teacher,
        keep_first_features(uncut, _choose_thin_size(teacher.encoder)),
        thinnest,
        keep_lowest_layers(thinnest, depth=1),
    ]
    exports = [with_onnx_graph(model, int8=True) for model in models]
    engines = [choose_engine(export, EngineUse.CPU) for export in exports]

    throughputs = []
    for task_name, texts in texts_by_task.items():
        task = teacher.find_task(task_name)
        pipelines = [
            build_pipeline(export, engine, task, quiet=True)
            for export, engine in zip(exports, engines, strict=True)
        ]
        seconds = _TIMING_SECONDS / len(texts_by_task)
        throughputs.append(measure_throughputs(pipelines, texts, seconds))
    mean_seconds = np.reciprocal(throughputs).mean(axis=0)
    return Timings(*mean_seconds.tolist())


def fit_cost_model(config: BertConfig, timings: Timings) -> CostModel:
    """Derives each part's cost from the differences between the timed models."""
    depth = config.num_hidden_layers
    layers_seconds = max(timings.teacher - timings.single, _MIN_LAYERS_SHARE * timings.teacher)
    min_part_seconds = _MIN_PART_SHARE * layers_seconds

    thinnest_columns = _count_columns(config, limit=_SMALLEST_SIZE)
    added_columns = _count_columns(config, limit=_choose_thin_size(config)) - thinnest_columns
    added_seconds = max(timings.thin - timings.thinnest, min_part_seconds)
    column_seconds = added_seconds / max(added_columns, 1)

    smallest_layer_seconds = max(timings.thinnest - timings.single, 0) / max(depth - 1, 1)
    layer_seconds = smallest_layer_seconds - column_seconds * thinnest_columns / depth
    return CostModel(
        teacher_seconds=timings.teacher,
        base_seconds=max(timings.single - smallest_layer_seconds, 0),
        layer_seconds=max(layer_seconds, min_part_seconds / depth),
        head_seconds=_KERNELS_OF_A_HEAD * config.head_size * column_seconds,
        unit_seconds=_KERNELS_OF_A_UNIT * column_seconds,
    )


def choose_allowance(config: BertConfig, costs: CostModel, speedup: float) -> Allowance:
    """Divides the time that --speedup leaves between the layers' fixed costs and their features."""
    teacher_layers_seconds = max(
        costs.teacher_seconds - costs.base_seconds, _MIN_LAYERS_SHARE * costs.teacher_seconds
    )
    seconds = max(
        costs.teacher_seconds / speedup - costs.base_seconds,
        teacher_layers_seconds / (_MAX_LAYERS_SPEEDUP * speedup),
    )
    preferred_depth = config.num_hidden_layers / speedup ** (1 / _DEPTH_ROOT)
    affordable_depth = _MAX_FIXED_SHARE * seconds / costs.layer_seconds
    depth = max(round(min(preferred_depth, affordable_depth)), 1)

    smallest_seconds = costs.estimate_feature_seconds([_SMALLEST_SIZE] * depth)
    # The layers must gain the speedup themselves, whatever a noisy timing of the teacher says.
    largest_seconds = costs.estimate_feature_seconds(config.layer_sizes) / speedup
    feature_seconds = min(seconds - depth * costs.layer_seconds, largest_seconds)
    return Allowance(depth, max(feature_seconds, smallest_seconds))


def _choose_thin_size(config: BertConfig) -> LayerSize:
    """Returns a size like a student's, since thin products are less efficient than wide ones."""
    heads = round(_THIN_LAYER_SHARE * config.num_attention_heads)
    unit_blocks = round(_THIN_LAYER_SHARE * config.intermediate_size / UNIT_MULTIPLE)
    return LayerSize(heads=max(heads, 2), units=max(unit_blocks, 2) * UNIT_MULTIPLE)


def _count_columns(config: BertConfig, limit: LayerSize) -> int:
    """Counts the columns of all layers' kernels, where no layer is larger than `limit`."""
    heads = sum(min(size.heads, limit.heads) for size in config.layer_sizes)
    units = sum(min(size.units, limit.units) for size in config.layer_sizes)
    return heads * _KERNELS_OF_A_HEAD * config.head_size + units * _KERNELS_OF_A_UNIT
