"""Decides the tasks of a data set: their files, columns and task types."""
