"""The provenance of a new run: its command, its data and the versions that train it."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from tfbert.io.console import restore_urls
from tfbert.io.provenance import DataFile, Provenance, collect_versions
from tfbert.runtime.errors import redact_urls
from tfbert.settings.train import TrainingSettings


def describe_provenance(
    job: str, settings: TrainingSettings, *, records: Path, data: Sequence[DataFile]
) -> Provenance:
    """Returns the provenance of a run that the command `job` trains on this record set."""
    flags = settings.format_command_flags(records)
    # Each argument is cleaned before it is quoted, so that no quote is taken for part of a URL.
    public_flags = [redact_urls(restore_urls(flag)) for flag in flags]
    return Provenance(
        command=shlex.join(["tfbert", job, *public_flags]),
        versions=collect_versions(),
        data=tuple(data),
    )
