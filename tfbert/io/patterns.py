"""Glob patterns that name a table's parts, such as `export/day=2026-*/*.parquet`."""

import os
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

# The files by which the folder of a table that keeps its old versions is known.
TABLE_LOGS = {
    "Delta Lake": "_delta_log/*.json",
    "Iceberg": "metadata/*.metadata.json*",
    "Hudi": ".hoodie/hoodie.properties",
}

_WILDCARDS = frozenset("*?[")


def is_pattern(path: Path) -> bool:
    """Tells whether a path is a pattern. One that exists is none, whatever its name holds."""
    _, rest = split_pattern(path)
    return not _WILDCARDS.isdisjoint(str(rest))


def split_pattern(pattern: Path) -> tuple[Path, Path]:
    """Returns the start of a pattern that exists, and the rest. Only the rest has wildcards."""
    for start in (pattern, *pattern.parents):
        if os.path.lexists(start):
            return start, pattern.relative_to(start)
    return Path(), pattern


def find_matches(pattern: Path) -> list[Path]:
    """Returns the files and folders that a pattern matches. `**` stands for any folders."""
    start, rest = split_pattern(pattern)
    # Before Python 3.13, `**` within a longer name is an error.
    names = [name if name == "**" else name.replace("**", "*") for name in rest.parts]
    return sorted(start.glob(str(Path(*names))))


def is_found(path: Path) -> bool:
    """Tells whether a path exists, or is a pattern that matches anything."""
    return bool(find_matches(path)) if is_pattern(path) else path.exists()


def would_cover(source: Path, file: Path) -> bool:
    """Tells whether a file, which need not exist, lies in a folder or under a pattern's match."""
    if source.is_dir():
        return file.resolve().is_relative_to(source.resolve())
    if not is_pattern(source):
        return False
    start, rest = split_pattern(source)
    if not would_cover(start, file):
        return False
    names = file.resolve().relative_to(start.resolve()).parts
    return _matches_start(names, rest.parts)


def _matches_start(names: Sequence[str], patterns: Sequence[str]) -> bool:
    """Tells whether the first names of a path match these patterns, one by one."""
    if not patterns:
        return True
    if patterns[0] == "**":
        return any(_matches_start(names[skip:], patterns[1:]) for skip in range(len(names)))
    if not names or not fnmatchcase(names[0], patterns[0]):
        return False
    return _matches_start(names[1:], patterns[1:])
