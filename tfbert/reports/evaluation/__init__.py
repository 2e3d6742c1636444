"""How trained models do on a table of new rows: alone, in slices, and side by side."""

from tfbert.reports.drift import DriftMonitor as Drift  # noqa: F401  # MOVED
