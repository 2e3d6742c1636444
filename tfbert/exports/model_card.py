"""The README.md of a Hugging Face export."""

import json
import re
from pathlib import Path

from tfbert.exports.contents import Contents, Exported
from tfbert.files import read_json
from tfbert.kinds import kind_of
from tfbert.pretrained.families import FAMILIES
from tfbert.pretrained.sources import is_size
from tfbert.runs.folder import METRICS_FILE, Run


def model_card(contents: Contents, exported: Exported) -> str:
    run, config = contents.run, contents.run.model.encoder
    tag = next((kind_of(t).transformers_model(t).pipeline_tag for t in contents.tasks), "fill-mask")
    header = [
        "library_name: transformers",
        f"pipeline_tag: {'feature-extraction' if contents.encoder_only else tag}",
        f"tags: [{config.family}, tfbert]",
    ]
    made = "copied"
    if not run.source:
        steps = run.settings["num_train_steps"]
        made = f"{'fine-tuned' if run.tasks else 'pretrained'} for {steps:,} steps, starting"
    parts = [
        "\n".join(["---", *header, "---"]),
        f"# {', '.join(task.name for task in contents.tasks) or 'BERT'}",
        f"A {FAMILIES[config.family].TITLE} of depth {config.num_hidden_layers} and width "
        f"{config.hidden_size}, which tfbert {made} from {_origin(run)}.",
    ]
    for task in contents.tasks:
        answer = kind_of(task).answer_in_words(task, _code)
        parts.append(f"It reads {' and '.join(map(_code, task.text))}, and answers {answer}.")
        parts += [] if run.source else _scores(run.folder, task.name)
    parts.append(f'```python\nfolder = "."  # or its name on the hub\n{exported.code}\n```')
    if exported.notes:
        parts += ["## Limits", "\n".join(f"- {note}" for note in exported.notes)]
    return "\n\n".join(parts) + "\n"


def _origin(run: Run) -> str:
    """A card is for publishing, so it names a hub's model, and never a folder or a bucket."""
    if run.source:
        is_name = re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?(@[\w.-]+)?", run.source)
        return _code(run.source) if is_name and not Path(run.source).exists() else "another model"
    model = run.settings["model"]
    if model and (is_size(model) or run.model_commit):
        return _code(model)
    has_start = model or run.settings["init_checkpoint"] or run.settings.get("teacher")
    return "another model" if has_start else "random weights"


def _scores(run: Path, task: str) -> list[str]:
    splits = {
        split: each[task] for split, each in read_json(run / METRICS_FILE).items() if task in each
    }
    if not splits:
        return []
    names = list(next(iter(splits.values())))
    rows = [
        ["Split", *names],
        ["---"] * (len(names) + 1),
        *([split, *(f"{each[name]:.3f}" for name in names)] for split, each in splits.items()),
    ]
    return [
        "These scores are with tfbert's own preprocessing. Dev also chose the weights.",
        "\n".join(f"| {' | '.join(row)} |" for row in rows),
    ]


def _code(text: str) -> str:
    """A user's text as a code span, in which Markdown and HTML stay text."""
    escaped = json.dumps(text, ensure_ascii=False)[1:-1].replace("`", "\\u0060")
    return f"`{escaped}`"
