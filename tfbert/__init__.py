"""The official BERT recipe on TensorFlow 2 and Keras 3.

The names in `__all__` are the public API. Every submodule is internal.
"""

import sys as _sys
from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from tfbert.errors import TfbertError
from tfbert.settings.distill import DistillSettings
from tfbert.settings.grid import GridSettings
from tfbert.settings.records import MakeRecordsSettings
from tfbert.settings.training import FinetuneSettings, PretrainSettings
from tfbert.settings.using import EvaluateSettings, ExportSettings, PredictSettings, ReportSettings

if TYPE_CHECKING:
    from tfbert.estimators.classifier import BertClassifier
    from tfbert.estimators.embedder import BertEmbedder
    from tfbert.estimators.regressor import BertRegressor
    from tfbert.jobs.distill import distill
    from tfbert.jobs.evaluate import evaluate
    from tfbert.jobs.export import export
    from tfbert.jobs.finetune import finetune
    from tfbert.jobs.grid import grid
    from tfbert.jobs.load_encoder import load_encoder
    from tfbert.jobs.load_run import TrainedModel, load_run
    from tfbert.jobs.load_tokenizer import load_tokenizer
    from tfbert.jobs.make_records import make_records
    from tfbert.jobs.predict import predict
    from tfbert.jobs.pretrain import pretrain
    from tfbert.jobs.report import report

__version__ = "0.2.0"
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
]
_MODULES = {
    "BertClassifier": "estimators.classifier",
    "BertEmbedder": "estimators.embedder",
    "BertRegressor": "estimators.regressor",
    "TrainedModel": "jobs.load_run",
}

# Keras opens a .keras file only once its classes are imported. With Keras loaded, that is quick.
if _sys.modules.get("keras"):
    _import_module("tfbert.model.multitask")


def __getattr__(name: str) -> object:
    # A job imports TensorFlow, which takes seconds, so each loads at its first use.
    if name in __all__:
        return getattr(_import_module(f"tfbert.{_MODULES.get(name, f'jobs.{name}')}"), name)
    raise AttributeError(f"module 'tfbert' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
