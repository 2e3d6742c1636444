"""export: a run's model in a format that other tools open."""

import textwrap
from importlib import import_module
from pathlib import Path

from tfbert.exports import EXPORT_FOLDER, Contents, write_description
from tfbert.io.console import say, warn, wrapped
from tfbert.io.files import slug, unused_folder, whole_folder
from tfbert.io.remote import takes_urls
from tfbert.models.load import open_model
from tfbert.models.run import RUNS_FOLDER
from tfbert.runtime.errors import TfbertError
from tfbert.settings.data import ExportSettings

_HOLD_ALL = ("onnx", "savedmodel")  # every task, with its n-grams


@takes_urls("output_dir")
def export(settings: ExportSettings) -> Path:
    """Writes the export, says how to load it and where it differs, and returns its folder.

    export(ExportSettings(run="runs/a", format="onnx", quantize="int8"))
    """
    model = open_model(settings.run, is_trained=True).load(embeds=True)
    run = model.run
    if run.is_export:
        raise TfbertError(f"{run.folder} is an export itself. Give --run the run that made it.")
    tasks = () if settings.encoder_only else run.tasks
    if settings.task is not None or (tasks and settings.format not in _HOLD_ALL):
        tasks = (run.task(settings.task),)
    heads = {task.name: model.ngrams[task.name] for task in tasks if task.name in model.ngrams}
    if settings.format not in _HOLD_ALL:
        tasks, heads = tuple(map(run.without_ngrams, tasks)), {}
    flags = settings.encoder_only, settings.quantize, settings.early_exit
    familiar = {t.name: model.familiar[t.name] for t in tasks if t.name in model.familiar}
    contents = Contents(run, dict(model.weights), tasks, *flags, heads, familiar)
    name = slug(f"{run.folder.resolve().name}-{settings.format}")
    folder = Path(settings.output_dir or unused_folder(RUNS_FOLDER, name))

    writer = import_module(f"tfbert.exports.{settings.format}")  # only some load TensorFlow
    with whole_folder(folder, EXPORT_FOLDER, settings.overwrite) as partial:
        exported = writer.write(partial, contents)
        write_description(partial, settings.format, contents, exported)

    say(f"Wrote {folder}. To load it:\n")
    say(textwrap.indent(f"folder = {str(folder)!r}\n{exported.code}\n", "    "))
    for note in exported.notes:
        say(wrapped(note))
    for message in exported.warnings:
        warn(message)
    return folder
