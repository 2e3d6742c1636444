"""Pickles a call together with this package's code, for a process that lacks the package."""

from collections.abc import Callable
from importlib import resources
from typing import Any

# Pickle can only name functions that the other process has, and `eval` is one. `exec` defines
# `call_in_package`, and returns None.
_RUN_IMPORTER = "exec(sources['code_importer']) or call_in_package(*call, sources)"


def _read_sources() -> dict[str, str]:
    """Returns the code of this package's modules by their names, without any subpackage."""
    if hasattr(__spec__.loader, "sources"):  # the package itself came from a pickle
        return dict(__spec__.loader.sources)  # type: ignore[union-attr]
    sources = {}
    for file in resources.files(__package__).iterdir():
        if file.name.endswith(".py"):
            sources[file.name.removesuffix(".py")] = file.read_text(encoding="utf-8")
    return sources


# Read at import, since the files may be replaced or removed while their code still runs.
SOURCES = _read_sources()


def reduce_to_call(function: Callable[..., Any], *arguments: Any) -> tuple[Any, ...]:
    """Returns what `__reduce__` needs so that unpickling calls a function of this package.

    The arguments must be of Python's own types, as they are unpickled before the package is there.
    """
    call = (function.__module__, function.__name__, arguments)
    return eval, (_RUN_IMPORTER, {"sources": SOURCES, "call": call})
