"""Calibration on held-out rows: the temperature, the class priors and the thresholds."""
