"""The README.md of a Hugging Face export. It is for publishing, so it names no folder or bucket."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

from tfbert.exports.contents import Contents, Exported
from tfbert.exports.transformers_heads import describe_prediction, describe_transformers_head
from tfbert.models.model import Model
from tfbert.models.run.kept_data import read_run_metrics
from tfbert.models.run.settings import get_run_settings
from tfbert.pretrained.families import FAMILIES
from tfbert.pretrained.named_models import is_size
from tfbert.pretrained.pruned import describe_pruning
from tfbert.runtime.trained_task import TrainedTask

_HUB_NAME = re.compile(r"\w[\w.-]*(/[\w.-]+)?(@[\w.-]+)?")  # owner/name@revision


def make_model_card(contents: Contents, exported: Exported) -> str:
    """Returns the card in Markdown: the model's origin, its task and scores, code, and limits."""
    model = contents.model
    title = ", ".join(task.name for task in model.tasks) or "BERT"
    paragraphs = [_make_front_matter(contents), f"# {title}", _describe_encoder(model)]
    if model.run:
        paragraphs.append(f"Its run has the id `{model.run.id}`.")
    if model.encoder.pruned_sizes:
        paragraphs.append(describe_pruning(model.encoder))
    for trained in model.trained_tasks:
        columns = " and ".join(map(_quote, trained.task.text))
        prediction = describe_prediction(trained.task, _quote)
        paragraphs.append(f"It reads {columns}, and predicts {prediction}.")
        paragraphs += _describe_scores(model, trained)
    paragraphs.append(f'```python\nfolder = "."  # or its name on the hub\n{exported.code}\n```')
    if exported.notes:
        paragraphs += ["## Limits", "\n".join(f"- {note}" for note in exported.notes)]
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
    if model.run is None:
        history = "copied"
    else:
        verb = "fine-tuned" if model.run.tasks else "pretrained"
        history = f"{verb} for {get_run_settings(model.run).num_train_steps:,} steps, starting"
    encoder = model.encoder
    return (
        f"A {FAMILIES[encoder.family].title} of depth {encoder.num_hidden_layers} and width "
        f"{encoder.hidden_size}, which tfbert {history} from {_name_origin(model)}."
    )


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


def _describe_scores(model: Model, trained: TrainedTask) -> list[str]:
    """Returns the paragraphs on the scores of what is exported, which has no n-gram model."""
    if model.run is None:
        return []
    if trained.encoder_part:
        scores_by_split = trained.encoder_part.scores
    else:
        metrics = read_run_metrics(model)
        if metrics is None:
            return ["Its scores are left out, as the run's metrics.json was gone at the export."]
        scores_by_split = {
            split: by_task[trained.name]
            for split, by_task in metrics.items()
            if trained.name in by_task
        }
    if not scores_by_split:
        return []
    return [
        "These scores are with tfbert's own preprocessing. Dev also chose the weights.",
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
