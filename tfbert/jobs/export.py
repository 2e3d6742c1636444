"""The `export` command: writes a run's model in a format that other tools open."""

import textwrap
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from tfbert.exports.contents import Contents, Exported, select_contents
from tfbert.exports.folder import EXPORT_FOLDER, write_export_file
from tfbert.exports.target_precision import add_thresholds, check_can_add_thresholds
from tfbert.io.console import say, warn, wrap_paragraph
from tfbert.io.files import slugify
from tfbert.io.output_folder import atomic_folder, find_unused_folder
from tfbert.io.remote import takes_urls
from tfbert.jobs.api import takes_keywords
from tfbert.jobs.up_to_date import keeps_receipt
from tfbert.models.load import open_model
from tfbert.models.model import Model
from tfbert.models.run.files import RUNS_FOLDER
from tfbert.runtime.errors import TfbertError
from tfbert.settings.export import ExportSettings


@takes_keywords(ExportSettings)
@takes_urls("output_dir")
@keeps_receipt
def export(settings: ExportSettings) -> Path:
    """Exports a run in the chosen format, and returns the export's folder.

    It prints how to load the export, and where its predictions may differ from the run's.

    Example:
        >>> export(run="runs/a", format="onnx", quantize="int8")
    """
    model = open_model(settings.run, is_trained=True).load(embeds=True)
    return export_model(model, settings)


def export_model(model: Model, settings: ExportSettings) -> Path:
    """Exports a model that is in memory, and returns the folder. It does not read `settings.run`.

    The model's run folder may be gone. The export is then whole, and a note names the scores that
    are left out. Only an early exit and a threshold, which need the dev rows, may be refused.
    """
    if model.is_export:
        raise TfbertError(f"{model.folder} is an export itself. Give --run the run that made it.")
    contents = select_contents(model, settings)
    if settings.target_precision is not None:
        check_can_add_thresholds(contents.model)
    folder = _choose_folder(model, settings)

    # Only the chosen format's module is imported, since some of them load TensorFlow.
    writer = import_module(f"tfbert.exports.{settings.format}")
    with atomic_folder(folder, EXPORT_FOLDER, settings.overwrite) as partial:
        contents = _tune(contents, settings)
        exported = writer.write(partial, contents)
        exported = replace(exported, notes=[*exported.notes, *contents.notes])
        export_id = write_export_file(partial, settings.format, contents, exported)
    _announce(folder, export_id, exported)
    return folder


def _tune(contents: Contents, settings: ExportSettings) -> Contents:
    """Tunes and scores on dev whatever the export has and its run has not."""
    if settings.format == "onnx":
        from tfbert.exports.onnx_tuning import tune_for_onnx

        contents = tune_for_onnx(contents, settings.target_precision)
    if settings.target_precision is not None:
        # This comes last, since int8 and an early exit both change the confidences.
        contents = add_thresholds(contents, settings.target_precision)
    return contents


def _choose_folder(model: Model, settings: ExportSettings) -> Path:
    if settings.output_dir:
        return Path(settings.output_dir)
    name = slugify(f"{model.folder.resolve().name}-{settings.format}")
    return Path(find_unused_folder(RUNS_FOLDER, name))


def _announce(folder: Path, export_id: str, exported: Exported) -> None:
    say(f"Wrote {folder}, with the id {export_id}. To load it:\n")
    say(textwrap.indent(f"folder = {str(folder)!r}\n{exported.code}\n", "    "))
    for note in exported.notes:
        say(wrap_paragraph(note))
    for message in exported.warnings:
        warn(message)
