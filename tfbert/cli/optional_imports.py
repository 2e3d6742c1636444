"""Keeps TensorFlow and Keras from importing libraries for features that tfbert does not use."""

import sys
from collections.abc import Sequence
from importlib.abc import MetaPathFinder
from types import FrameType, ModuleType

_IMPORTERS = ("tensorflow", "keras")
# They try each of these, and do without it if that fails. Together those take seconds to load.
_HIDDEN = ("jax", "sklearn", "matplotlib", "boto3")


class _Hider(MetaPathFinder):
    """Makes the import of a hidden library fail, but only while one of the importers loads."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> None:
        if name in _HIDDEN and _is_importer_loading():
            raise ModuleNotFoundError(f"{name} is hidden from TensorFlow.", name=name)


def hide_optional_libraries() -> None:
    """Hides them from now on. Our own code, on any thread, still finds them."""
    if not any(isinstance(finder, _Hider) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Hider())


def _is_importer_loading() -> bool:
    """Returns whether this thread is within the top-level code of TensorFlow or of Keras."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_globals.get("__name__") in _IMPORTERS and frame.f_code.co_name == "<module>":
            return True
        frame = frame.f_back
    return False
