"""Turns text into records for MLM and NSP, by the official recipe. Start at `writer.py`."""
