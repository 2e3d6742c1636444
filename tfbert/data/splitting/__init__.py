"""Divides the rows of each task into train, dev and test. Start at `gather.py`."""
