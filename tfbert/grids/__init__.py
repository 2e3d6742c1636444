"""Grids: train every combination of some settings with several seeds, and compare the results."""
