"""The README.md of a Hugging Face export. It is for publishing, so it names no folder or bucket."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

from tfbert.exports.contents import Contents, Exported
from tfbert.exports.transformers_heads import describe_transformers_head
from tfbert.models.model import Model
from tfbert.models.run.kept_data import read_run_metrics
from tfbert.models.run.settings import get_run_settings
from tfbert.pretrained.families import FAMILIES
from tfbert.pretrained.named_models import is_size
from tfbert.pretrained.pruned import describe_pruning
from tfbert.runtime.errors import counted
from tfbert.runtime.task import Task
from tfbert.runtime.trained_task import TrainedTask

_HUB_NAME = re.compile(r"\w[\w.-]*(/[\w.-]+)?(@[\w.-]+)?")  # owner/name@revision


def make_model_card(contents: Contents, exported: Exported) -> str:
    """Returns the card in Markdown: the model's origin and task, its scores, usage and limits."""
    model = contents.model
    title = ", ".join(task.name for task in model.tasks) or FAMILIES[model.encoder.family].title
    paragraphs = [_make_front_matter(contents), f"# {title}", _describe_encoder(model)]
    if model.encoder.pruned_sizes:
        paragraphs.append(describe_pruning(model.encoder))
    if model.run:
        paragraphs.append(f"The training run has the id `{model.run.id}`.")
    for trained in model.trained_tasks:
        columns = " and ".join(map(_quote, trained.task.text))
        prediction = _describe_prediction(trained.task)
        paragraphs.append(f"The model reads {columns}, and predicts {prediction}.")
        paragraphs += _describe_scores(model, trained)
    code = f'folder = "."  # or its name on the hub\n{exported.code}'
    paragraphs += ["## Usage", f"```python\n{code}\n```"]
    if exported.notes:
        paragraphs += ["## Limitations", "\n".join(f"- {note}" for note in exported.notes)]
    return "\n\n".join(paragraphs) + "\n"


def _make_front_matter(contents: Contents) -> str:
    model = contents.model
    if contents.encoder_only:
        pipeline_tag = "feature-extraction"
    elif model.tasks:
        pipeline_tag = describe_transformers_head(model.tasks[0]).pipeline_tag
    else:
        pipeline_tag = "fill-mask"
    lines = [
        "library_name: transformers",
        f"pipeline_tag: {pipeline_tag}",
        f"tags: [{model.encoder.family}, tfbert]",
    ]
    return "\n".join(["---", *lines, "---"])


def _describe_encoder(model: Model) -> str:
    encoder = model.encoder
    layers = counted(encoder.num_hidden_layers, "layer")
    return (
        f"This {FAMILIES[encoder.family].title} model has {layers} and a hidden size of "
        f"{encoder.hidden_size}. {_describe_training(model)}"
    )


def _describe_training(model: Model) -> str:
    origin = _name_origin(model)
    if model.run is None:
        return f"tfbert copied it from {origin}."
    step_count = get_run_settings(model.run).num_train_steps
    if step_count == 0:
        return f"tfbert took the encoder from {origin}, and did not train it further."
    verb = "fine-tuned" if model.run.tasks else "pretrained"
    return f"tfbert {verb} it for {counted(step_count, 'step')}, starting from {origin}."


def _name_origin(model: Model) -> str:
    """Names what the model started from, but only if that is public."""
    run = model.run
    if run is None:
        is_public = _HUB_NAME.fullmatch(model.name) and not Path(model.name).exists()
        return _quote(model.name) if is_public else "another model"
    settings = get_run_settings(run)
    first_model = settings.model
    if first_model and (is_size(first_model) or run.model_commit):
        return _quote(first_model)
    if first_model or settings.init_checkpoint or run.teachers:
        return "another model"
    return "random weights"


def _describe_prediction(task: Task) -> str:
    classes = ", ".join(map(_quote, task.classes))
    if task.kind == "classification":
        return f"one of {classes}"
    if task.kind == "multilabel":
        return f"any of {classes}"
    if task.kind == "tagging":
        return f"one of {classes} for each word"
    if task.kind == "span" and task.version_2_with_negative:
        return "the answer's span in the second text, or no answer"
    if task.kind == "span":
        return "the answer's span in the second text"
    return "a number"


def _describe_scores(model: Model, trained: TrainedTask) -> list[str]:
    """Returns the paragraphs on the scores of what is exported, which has no n-gram model."""
    if model.run is None:
        return []
    if trained.encoder_part:
        scores_by_split = trained.encoder_part.scores
    else:
        metrics = read_run_metrics(model)
        if metrics is None:
            return ["Its scores are left out, as the run's metrics.json was missing."]
        scores_by_split = {
            split: by_task[trained.name]
            for split, by_task in metrics.items()
            if trained.name in by_task
        }
    if not scores_by_split:
        return []
    return [
        "## Evaluation",
        "The scores were measured with tfbert's own preprocessing. The dev set was also used for "
        "model selection, so its scores may be optimistic.",
        _format_score_table(scores_by_split),
    ]


def _format_score_table(scores_by_split: Mapping[str, Mapping[str, float]]) -> str:
    metric_names = list(next(iter(scores_by_split.values())))
    heading = ["Split", *metric_names]
    rows = [heading, ["---"] * len(heading)]
    for split, scores in scores_by_split.items():
        rows.append([split, *(f"{scores[name]:.3f}" for name in metric_names)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _quote(text: str) -> str:
    """Returns a user's text as a code span, in which Markdown and HTML stay text."""
    escaped = json.dumps(text, ensure_ascii=False)[1:-1].replace("`", "\\u0060")
    return f"`{escaped}`"
