"""export: a run's model in a format that other tools open."""

import textwrap
from importlib import import_module
from pathlib import Path

from tfbert.console import say
from tfbert.errors import TfbertError
from tfbert.exports.contents import EXPORT_FOLDER, Contents, write_description
from tfbert.files import slug
from tfbert.folders import whole_folder
from tfbert.jobs.edge import takes_urls
from tfbert.outputs import unused_folder
from tfbert.runs.folder import RUNS_FOLDER
from tfbert.runs.opening import open_run
from tfbert.settings.using import ExportSettings

_HOLD_ALL_TASKS = ("onnx", "savedmodel")


@takes_urls("output_dir")
def export(settings: ExportSettings) -> Path:
    """Writes the export, says how to load it and where it differs, and returns its folder.

    export(ExportSettings(run="runs/a", format="onnx", quantize="int8"))
    """
    run, weights = open_run(settings.run)
    if run.is_export:
        raise TfbertError(
            f"{run.folder} is an export itself. Give --run the run that it came from."
        )
    tasks = () if settings.encoder_only else run.tasks
    if settings.task is not None or (tasks and settings.format not in _HOLD_ALL_TASKS):
        tasks = (run.task(settings.task),)
    contents = Contents(run, dict(weights), tasks, settings.encoder_only, settings.quantize)
    name = slug(f"{run.folder.resolve().name}-{settings.format}")
    folder = Path(settings.output_dir or unused_folder(RUNS_FOLDER, name))

    writer = import_module(f"tfbert.exports.{settings.format}")  # only some load TensorFlow
    with whole_folder(folder, EXPORT_FOLDER, settings.overwrite) as partial:
        exported = writer.write(partial, contents)
        write_description(partial, settings.format, contents, exported)

    say(f"Wrote {folder}. To load it:\n")
    say(textwrap.indent(f"folder = {str(folder)!r}\n{exported.code}\n", "    "))
    for note in exported.notes:
        say(textwrap.fill(note, 100, break_on_hyphens=False))
    return folder
