"""export: a run's model in a format that other tools open."""

import textwrap
from importlib import import_module
from pathlib import Path

from tfbert.exports import EXPORT_FOLDER, Contents, write_description
from tfbert.io.console import say, warn, wrap_paragraph
from tfbert.io.files import slugify
from tfbert.io.output_folder import atomic_folder, find_unused_folder
from tfbert.io.remote import takes_urls
from tfbert.jobs.api import takes_keywords
from tfbert.models.load import open_model
from tfbert.models.model import Model
from tfbert.models.run.files import RUNS_FOLDER
from tfbert.runtime.errors import TfbertError
from tfbert.settings.export import ExportSettings

_HOLD_ALL = ("onnx", "savedmodel")  # every task, with its n-grams


@takes_keywords(ExportSettings)
@takes_urls("output_dir")
def export(settings: ExportSettings) -> Path:
    """Writes the export, says how to load it and where it differs, and returns its folder.

    export(run="runs/a", format="onnx", quantize="int8")
    """
    return export_model(open_model(settings.run, is_trained=True).load(embeds=True), settings)


def export_model(model: Model, settings: ExportSettings) -> Path:
    """Exports a model that is in memory. It does not read `settings.run`."""
    if model.is_export:
        raise TfbertError(f"{model.folder} is an export itself. Give --run the run that made it.")
    trained = () if settings.encoder_only else model.trained_tasks
    if settings.task is not None or (trained and settings.format not in _HOLD_ALL):
        trained = (model.find_trained_task(settings.task),)
    if settings.format not in _HOLD_ALL:
        trained = tuple(each.without_ngram_model() for each in trained)
    flags = settings.encoder_only, settings.quantize, settings.early_exit
    contents = Contents(model, dict(model.weights), tuple(t.task for t in trained), *flags, trained)
    name = slugify(f"{model.folder.resolve().name}-{settings.format}")
    folder = Path(settings.output_dir or find_unused_folder(RUNS_FOLDER, name))

    writer = import_module(f"tfbert.exports.{settings.format}")  # only some load TensorFlow
    with atomic_folder(folder, EXPORT_FOLDER, settings.overwrite) as partial:
        exported = writer.write(partial, contents)
        write_description(partial, settings.format, contents, exported)

    say(f"Wrote {folder}. To load it:\n")
    say(textwrap.indent(f"folder = {str(folder)!r}\n{exported.code}\n", "    "))
    for note in exported.notes:
        say(wrap_paragraph(note))
    for message in exported.warnings:
        warn(message)
    return folder
