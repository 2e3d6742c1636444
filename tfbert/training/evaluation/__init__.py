"""Scoring weights on dev and test, and choosing which to keep."""
