"""Writes a model in the formats that other tools open.

Each choice of --format is a module here, whose `write` fills a folder from a `Contents`.
"""

from tfbert.exports.folder import find_model_files as model_files  # noqa: F401  # MOVED
