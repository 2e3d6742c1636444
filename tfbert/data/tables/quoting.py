"""Quotes the user's own names in messages.

For a Python caller, a message's flags become keywords everywhere but within quotes. So a sheet, a
column or a file that has `--text` in its name keeps that name only if it is quoted.
"""

from collections.abc import Iterable

from tfbert.runtime.errors import listing


def list_quoted(names: Iterable[object], most: int = 12) -> str:
    """Joins the first `most` names, each in quotes, and counts the rest."""
    return listing((repr(str(name)) for name in names), most)
