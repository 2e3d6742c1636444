"""A run or an ONNX export, ready to take texts."""

from tfbert.configs.export_names import MODEL_FILE
from tfbert.configs.weights import Weights
from tfbert.console import warn
from tfbert.kinds import kind_of
from tfbert.runs.folder import Run
from tfbert.serving.pipeline import Forward, Pipeline
from tfbert.tasks import Task
from tfbert.text.subwords import plain_tokenizer


def forward_of(run: Run, weights: Weights, batch_size: int) -> Forward:
    """Each loads only its own library."""
    if run.is_export:
        from tfbert.serving.session import Session

        return Session(run.folder / MODEL_FILE, run.model, run.layout)
    from tfbert.runs.inference import Predictor
    from tfbert.runs.models import inference_model

    return Predictor(inference_model(run, weights), batch_size)


def pipeline_of(run: Run, forward: Forward, task: Task | None, is_quiet: bool = False) -> Pipeline:
    """To a task's outputs, or else to embeddings."""
    windowing = kind_of(task).windowing if task else None
    tokenizer = plain_tokenizer(run.vocabulary, run.clean(task))
    merge = windowing.merge if windowing else None
    return Pipeline(forward, tokenizer, run.layout, task, merge, None if is_quiet else warn)
