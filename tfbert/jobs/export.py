"""export: a run's model in a format that other tools open."""

import textwrap
from pathlib import Path

from tfbert.console import say
from tfbert.exports import huggingface, kerashub, savedmodel
from tfbert.exports.contents import EXPORT_FOLDER, Contents, write_description
from tfbert.files import slug
from tfbert.folders import whole_folder
from tfbert.outputs import unused_folder
from tfbert.runs.folder import RUNS_FOLDER
from tfbert.runs.opening import open_run
from tfbert.settings.using import ExportSettings

_WRITERS = {
    "savedmodel": savedmodel.write,
    "huggingface": huggingface.write,
    "kerashub": kerashub.write,
}


def export(settings: ExportSettings) -> Path:
    """Writes the export, says how to load it and where it differs, and returns its folder."""
    run, weights = open_run(settings.run)
    tasks = () if settings.encoder_only else run.tasks
    if settings.task is not None or (tasks and settings.format != "savedmodel"):
        tasks = (run.task(settings.task),)
    contents = Contents(run, dict(weights), tasks, settings.encoder_only)
    name = slug(f"{run.folder.resolve().name}-{settings.format}")
    folder = Path(settings.output_dir or unused_folder(RUNS_FOLDER, name))

    with whole_folder(folder, EXPORT_FOLDER, settings.overwrite) as partial:
        exported = _WRITERS[settings.format](partial, contents)
        write_description(partial, settings.format, contents, exported.notes)

    say(f"Wrote {folder}. To load it:\n")
    say(textwrap.indent(f"folder = {str(folder)!r}\n{exported.code}\n", "    "))
    for note in exported.notes:
        say(textwrap.fill(note, 100, break_on_hyphens=False))
    return folder
