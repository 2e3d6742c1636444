"""The official BERT recipe on TensorFlow 2 and Keras 3.

The names in `__all__` are the public API. Every submodule is internal.
"""

import sys as _sys
from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from tfbert.runtime.errors import TfbertError
from tfbert.settings.data import (
    EvaluateSettings,
    ExportSettings,
    MakeRecordsSettings,
    PredictSettings,
    ReportSettings,
    ReviewSettings,
)
from tfbert.settings.training import (
    DistillSettings,
    FinetuneSettings,
    GridSettings,
    PretrainSettings,
)

if TYPE_CHECKING:
    from tfbert.estimators import BertClassifier, BertEmbedder, BertRegressor
    from tfbert.jobs.evaluate import evaluate
    from tfbert.jobs.export import export
    from tfbert.jobs.grid import grid
    from tfbert.jobs.load import TrainedModel, load_encoder, load_run, load_tokenizer
    from tfbert.jobs.make_records import make_records
    from tfbert.jobs.predict import predict
    from tfbert.jobs.report import report
    from tfbert.jobs.review import review
    from tfbert.jobs.train import distill, finetune, pretrain

__version__ = "0.3.0"
__all__ = [
    "BertClassifier",
    "BertEmbedder",
    "BertRegressor",
    "DistillSettings",
    "EvaluateSettings",
    "ExportSettings",
    "FinetuneSettings",
    "GridSettings",
    "MakeRecordsSettings",
    "PredictSettings",
    "PretrainSettings",
    "ReportSettings",
    "ReviewSettings",
    "TfbertError",
    "TrainedModel",
    "distill",
    "evaluate",
    "export",
    "finetune",
    "grid",
    "load_encoder",
    "load_run",
    "load_tokenizer",
    "make_records",
    "predict",
    "pretrain",
    "report",
    "review",
]
_MODULES = {  # of the names that have none of their own in `jobs`
    **dict.fromkeys(("BertClassifier", "BertEmbedder", "BertRegressor"), "estimators"),
    **dict.fromkeys(("TrainedModel", "load_encoder", "load_run", "load_tokenizer"), "jobs.load"),
    **dict.fromkeys(("distill", "finetune", "pretrain"), "jobs.train"),
}

# Keras opens a .keras file only once its classes are imported. With Keras loaded, that is quick.
if _sys.modules.get("keras"):
    _import_module("tfbert.models.heads")


def __getattr__(name: str) -> object:
    # A job imports TensorFlow, which takes seconds, so each loads at its first use.
    if name in __all__:
        return getattr(_import_module(f"tfbert.{_MODULES.get(name, f'jobs.{name}')}"), name)
    raise AttributeError(f"module 'tfbert' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
