"""Scores an ONNX export in int8 on dev, beside the same model in float32."""

from dataclasses import replace

from tfbert.exports.dev_trials import DevSamples, Trial, compare_trials
from tfbert.kinds import kind_of
from tfbert.models.engines import EngineUse, choose_engine, with_onnx_graph
from tfbert.models.model import Model
from tfbert.models.onnx.model import estimate_onnx_size, fits_onnx
from tfbert.models.prediction import predict_and_time
from tfbert.models.run.kept_data import has_lost_run_folder


def try_int8(model: Model, dev: DevSamples) -> list[str]:
    """Returns notes on the size, the scores and the throughput in int8 and in float32.

    The model has its graph in int8.
    """
    assert isinstance(model.graph, bytes)
    int8_megabytes = len(model.graph) / 1e6
    float_model = replace(model, graph=None)
    if fits_onnx(model.weights):
        float_model = with_onnx_graph(float_model)
    float_bytes = estimate_onnx_size(model.weights, is_int8=False)
    if isinstance(float_model.graph, bytes):
        float_bytes = len(float_model.graph)
    float_megabytes = float_bytes / 1e6
    notes = [f"int8 takes {int8_megabytes:.1f} MB, and float32 {float_megabytes:.1f} MB."]
    if dev:
        notes += _compare_with_float32(model, float_model, dev)

    unscored = ", ".join(task.name for task in model.tasks if task.name not in dev)
    if unscored and has_lost_run_folder(model):
        notes.append(
            f"No dev rows of {unscored} were found, as the run's folder was not kept, "
            "so int8 was not scored there. "
            "Compare `evaluate` on this export with `evaluate` on the model."
        )
    elif unscored:
        notes.append(
            f"No dev rows of {unscored} were found, so int8 was not scored there. "
            "Compare `evaluate` on this export with `evaluate` on the run."
        )
    return notes


def _compare_with_float32(model: Model, float_model: Model, dev: DevSamples) -> list[str]:
    int8_engine = choose_engine(model, EngineUse.CPU)
    float_engine = choose_engine(float_model, EngineUse.CPU)
    notes = []
    for task_name, sample in dev.items():
        task = model.find_task(task_name)
        texts = kind_of(task).align_texts(sample.texts, sample.labels)
        in_int8 = Trial("in int8", predict_and_time(model, int8_engine, task, texts))
        in_float32 = Trial("in float32", predict_and_time(float_model, float_engine, task, texts))
        notes.append(compare_trials(task, sample.labels, fast=in_int8, exact=in_float32))
    return notes
