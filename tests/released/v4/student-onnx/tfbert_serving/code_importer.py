"""Imports this package from source code that a pickle has brought.

The text of this file runs in a process that may not have the package. So it imports only from
the standard library.
"""

import hashlib
import importlib
import sys
from collections.abc import Mapping, Sequence
from importlib.abc import InspectLoader, MetaPathFinder
from importlib.machinery import ModuleSpec
from typing import Any


class SourceImporter(MetaPathFinder, InspectLoader):
    """Serves a package's modules from memory. A worker that is killed then leaves no files."""

    def __init__(self, package: str, sources: Mapping[str, str]) -> None:
        self._package = package
        self.sources = sources

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, _, module = fullname.partition(".")
        if package != self._package or (module and module not in self.sources):
            return None
        return ModuleSpec(fullname, self, is_package=not module)

    def get_source(self, fullname: str) -> str:
        _, _, module = fullname.partition(".")
        return self.sources[module or "__init__"]

    def get_code(self, fullname: str) -> Any:
        return self.source_to_code(self.get_source(fullname), fullname)  # named for tracebacks


def call_in_package(
    module: str, function: str, arguments: Sequence[Any], sources: Mapping[str, str]
) -> Any:
    """Calls a module's function, in a package that has exactly these sources.

    The process's own package serves if it is the same, so that its classes and errors are those
    that the caller knows. Otherwise the sources get a name of their own, and exports of different
    releases can share a process.
    """
    package, _, module_name = module.rpartition(".")
    if not _has_sources(package, sources):
        digest = hashlib.sha256(repr(sorted(sources.items())).encode()).hexdigest()
        package = f"tfbert_serving_{digest[:16]}"
        if package not in sys.modules:
            sys.meta_path.append(SourceImporter(package, sources))
    imported = importlib.import_module(f"{package}.{module_name}")
    return getattr(imported, function)(*arguments)


def _has_sources(package: str, sources: Mapping[str, str]) -> bool:
    try:
        carried_code = importlib.import_module(f"{package}.carried_code")
    except ImportError:
        return False
    return sources == carried_code.SOURCES
