"""What the folder of every export has: export.json, which describes it and lists its files."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from tfbert.exports.contents import Contents, Exported
from tfbert.exports.provenance import ExportProvenance, describe_export_provenance
from tfbert.io.export_id import compute_export_id
from tfbert.io.migrations import list_export_files
from tfbert.io.output_folder import FolderFormat, list_files
from tfbert.io.stored import write_versioned
from tfbert.models.run.files import RUN_FOLDER
from tfbert.runtime.export_names import EXPORT_FILE
from tfbert.runtime.task import Task
from tfbert.settings.windows import WINDOW_FLAGS

EXPORT_FOLDER = FolderFormat(EXPORT_FILE, list_export_files)
_TASK_FIELDS = ("name", "text", "kind", "clean", "classes")
_OPTIONAL_TASK_FIELDS = ("thresholds", "min_confidence", "label_range", *WINDOW_FLAGS)


def write_export_file(
    folder: Path,
    target: str,
    contents: Contents,
    exported: Exported,
    provenance: ExportProvenance | None = None,
) -> str:
    """Writes export.json into a folder that a format's writer has filled, and returns its id.

    A copy of an earlier export keeps that one's `provenance`.
    """
    file_names = [name.as_posix() for name in list_files(folder)]
    fields = {
        "target": target,
        "encoder_only": contents.encoder_only,
        "tasks": [_describe_task(task) for task in contents.model.tasks],
        "layout": asdict(contents.model.layout),
        **exported.fields,
        "notes": exported.notes,
        "files": file_names,
    }
    if provenance is None:
        export_id = compute_export_id(folder, fields, file_names)
        provenance = describe_export_provenance(contents.model, export_id)
    # Later versions changed only a writer's own fields, so a format without any stays at 1.
    version = None if exported.fields else 1
    write_versioned(folder / EXPORT_FILE, "export", asdict(provenance) | fields, version)
    return provenance.id


def find_model_files(folder: Path) -> list[Path]:
    """Returns the files that belong to the run or the export in a folder."""
    return [*RUN_FOLDER.find_own_files(folder), *EXPORT_FOLDER.find_own_files(folder)]


def _describe_task(task: Task) -> dict[str, Any]:
    fields = {name: getattr(task, name) for name in _TASK_FIELDS}
    for name in _OPTIONAL_TASK_FIELDS:
        value = getattr(task, name)
        if value not in (None, ()):
            fields[name] = value
    return fields
