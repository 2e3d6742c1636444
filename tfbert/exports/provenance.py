"""What export.json says of an export's origin. Exports are shared, so it holds no local path."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfbert.io.provenance import DataFile, collect_versions, get_tfbert_version
from tfbert.io.stored import read_versioned
from tfbert.models.model import Model
from tfbert.models.run.kept_data import read_run_metrics
from tfbert.runtime.export_names import EXPORT_FILE


@dataclass(frozen=True)
class ExportedRun:
    """The run that an export was made from. Its command is left out, as that names folders."""

    id: str | None
    tfbert_version: str | None
    scores: dict[str, Any] | None  # its metrics.json, unless its folder was gone at the export
    data: tuple[DataFile, ...]


@dataclass(frozen=True)
class ExportProvenance:
    """These fields of export.json. An export of an earlier release has only an id."""

    tfbert_version: str | None
    id: str
    versions: dict[str, str]  # of Python and the libraries that wrote the export
    run: ExportedRun | None  # a pretrained model has none


def describe_export_provenance(model: Model, export_id: str) -> ExportProvenance:
    """Returns the provenance of a new export of the model."""
    exported_run = None
    if model.run:
        exported_run = ExportedRun(
            id=model.run.id,
            tfbert_version=model.run.tfbert_version,
            scores=read_run_metrics(model),
            data=model.run.provenance.data,
        )
    return ExportProvenance(
        tfbert_version=get_tfbert_version(),
        id=export_id,
        versions=collect_versions(),
        run=exported_run,
    )


def read_export_provenance(folder: Path) -> ExportProvenance:
    """Reads the provenance of an export of any format and any release."""
    return read_versioned(folder / EXPORT_FILE, "export", ExportProvenance)
