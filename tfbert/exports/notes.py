"""The notes that several formats share, on where an export differs from its run.

Notes are stored in the export, so they name no local folder.
"""

from tfbert.exports.contents import Contents
from tfbert.kinds import kind_of
from tfbert.models.model import Model
from tfbert.models.run.kept_data import read_run_metrics
from tfbert.runtime.hierarchy import add_relatives
from tfbert.runtime.task import Task
from tfbert.runtime.trained_task import EncoderPart


def list_embedding_notes(contents: Contents) -> list[str]:
    """Says what an export without tasks returns, and which step of the model it lacks."""
    if contents.model.tasks:
        return []
    notes = [f"It returns `embedding`, by the pooling {contents.model.config.pooling}."]
    missing_step = contents.sentence_steps.lacking
    if missing_step:
        notes.append(f"It lacks {missing_step}, which the model has in sentence-transformers.")
    return notes


def list_encoder_part_notes(model: Model) -> list[str]:
    """Says what the encoder scores alone, for a format that leaves the n-gram model out."""
    notes = []
    for trained in model.trained_tasks:
        if trained.encoder_part is None:
            continue
        sentences = ["It holds only the encoder and its head, recalibrated, and no n-gram model."]
        if model.run and len(add_relatives([trained.name], model.run.tasks)) > 1:
            sentences.append("It is not decided together with the other tasks of its hierarchy.")
        if trained.encoder_part.scores:
            sentences.append(_compare_with_whole_model(model, trained.task, trained.encoder_part))
        sentences.append("For the whole model, use --format onnx.")
        notes.append(" ".join(sentences))
    return notes


def _compare_with_whole_model(model: Model, task: Task, encoder_part: EncoderPart) -> str:
    """Returns a sentence with both scores, on the first split that was scored."""
    split = next(iter(encoder_part.scores))
    metric_title = kind_of(task).metrics[task.metric]
    encoder_score = f"Its {split} {metric_title} is {encoder_part.scores[split][task.metric]:.3f}"
    metrics = read_run_metrics(model)
    if metrics is None:
        return f"{encoder_score}. The whole model's was not kept."
    return f"{encoder_score}, and the whole model's {metrics[split][task.name][task.metric]:.3f}."
