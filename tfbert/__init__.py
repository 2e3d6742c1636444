"""The official BERT recipe on TensorFlow 2 and Keras 3.

The names in `__all__` are the public API. Every submodule is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tfbert.errors import TfbertError
from tfbert.settings.grid import GridSettings
from tfbert.settings.records import MakeRecordsSettings
from tfbert.settings.training import FinetuneSettings, PretrainSettings
from tfbert.settings.using import EvaluateSettings, PredictSettings

if TYPE_CHECKING:
    from tfbert.jobs.evaluate import evaluate
    from tfbert.jobs.finetune import finetune
    from tfbert.jobs.grid import grid
    from tfbert.jobs.make_records import make_records
    from tfbert.jobs.predict import predict
    from tfbert.jobs.pretrain import pretrain

__all__ = [
    "EvaluateSettings",
    "FinetuneSettings",
    "GridSettings",
    "MakeRecordsSettings",
    "PredictSettings",
    "PretrainSettings",
    "TfbertError",
    "evaluate",
    "finetune",
    "grid",
    "make_records",
    "predict",
    "pretrain",
]


def __getattr__(name: str) -> Any:
    # A job imports TensorFlow, which takes seconds, so each loads at its first use.
    if name in __all__:
        return getattr(import_module(f"tfbert.jobs.{name}"), name)
    raise AttributeError(f"module 'tfbert' has no attribute {name!r}")
