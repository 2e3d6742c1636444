"""Scores an ONNX export in int8 on dev, beside the same model in float32."""

from tfbert.exports.dev_trials import DevSamples, Trial, compare_trials
from tfbert.kinds import kind_of
from tfbert.models.engines import EngineUse, choose_engine
from tfbert.models.model import Model
from tfbert.models.onnx.model import estimate_onnx_size
from tfbert.models.prediction import predict_and_time
from tfbert.models.run.kept_data import has_lost_run_folder
from tfbert.runtime.engine import Engine


def try_int8(model: Model, int8_engine: Engine, int8_bytes: int, dev: DevSamples) -> list[str]:
    """Returns notes on the size, the scores and the throughput in int8 and in float32."""
    int8_megabytes = int8_bytes / 1e6
    float_megabytes = estimate_onnx_size(model.weights, is_int8=False) / 1e6
    notes = [f"int8 takes {int8_megabytes:.1f} MB, and float32 {float_megabytes:.1f} MB."]
    if dev:
        notes += _compare_with_float32(model, int8_engine, dev)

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


def _compare_with_float32(model: Model, int8_engine: Engine, dev: DevSamples) -> list[str]:
    float_engine = choose_engine(model, EngineUse.CPU)
    notes = []
    for task_name, sample in dev.items():
        task = model.find_task(task_name)
        texts = kind_of(task).align_texts(sample.texts, sample.labels)
        in_int8 = Trial("in int8", predict_and_time(model, int8_engine, task, texts))
        in_float32 = Trial("in float32", predict_and_time(model, float_engine, task, texts))
        notes.append(compare_trials(task, sample.labels, fast=in_int8, exact=in_float32))
    return notes
