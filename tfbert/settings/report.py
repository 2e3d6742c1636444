"""The settings of `report`."""

from dataclasses import MISSING, dataclass
from pathlib import Path

from tfbert.settings.base import Settings
from tfbert.settings.flags import flag


@dataclass(frozen=True, kw_only=True)
class ReportSettings(Settings):
    """Rebuild a run's report from its folder."""

    run: str | Path = flag(MISSING, "The folder of a finished run.")
    records: str | Path | None = flag(
        None,
        "The run's record set, which is needed to fit any missing baselines. "
        "Default: where it was during training.",
    )
    overwrite: bool = flag(False, "Fit the baselines again, even if the run has them.")
