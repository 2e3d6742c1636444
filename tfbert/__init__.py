"""The official BERT recipe on TensorFlow 2 and Keras 3.

The names in `__all__` are the public API. Every submodule is internal.
"""

import sys as _sys
from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from tfbert.io.gate_error import WorseRunError
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.errors import set_translator as _set_translator
from tfbert.settings.distill import DistillSettings
from tfbert.settings.export import ExportSettings
from tfbert.settings.finetune import FinetuneSettings
from tfbert.settings.grid import GridSettings
from tfbert.settings.inference import EvaluateSettings, PredictSettings
from tfbert.settings.keywords import translate_flags as _translate_flags
from tfbert.settings.make_records import MakeRecordsSettings
from tfbert.settings.pretrain import PretrainSettings
from tfbert.settings.report import ReportSettings
from tfbert.settings.review import ReviewSettings
from tfbert.settings.serve import ServeSettings

# For type checkers and editors. At run time, `_LAZY_MODULES` finds the same names.
if TYPE_CHECKING:
    from tfbert.estimators.classifier import BertClassifier
    from tfbert.estimators.embedder import BertEmbedder
    from tfbert.estimators.regressor import BertRegressor
    from tfbert.jobs.distill import distill
    from tfbert.jobs.evaluate import evaluate
    from tfbert.jobs.export import export
    from tfbert.jobs.finetune import finetune
    from tfbert.jobs.grid import grid
    from tfbert.jobs.load.encoder import load_encoder
    from tfbert.jobs.load.tokenizer import load_tokenizer
    from tfbert.jobs.load.trained_model import TrainedModel, load_run
    from tfbert.jobs.make_records import make_records
    from tfbert.jobs.predict import predict
    from tfbert.jobs.pretrain import pretrain
    from tfbert.jobs.report import report
    from tfbert.jobs.review import review
    from tfbert.jobs.serve import serve

__version__ = "0.4.0"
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
    "ServeSettings",
    "TfbertError",
    "TrainedModel",
    "WorseRunError",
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
    "serve",
]

# These import libraries that take seconds to load, so each is imported at its first use.
_LAZY_MODULES = {
    "BertClassifier": "tfbert.estimators.classifier",
    "BertEmbedder": "tfbert.estimators.embedder",
    "BertRegressor": "tfbert.estimators.regressor",
    "TrainedModel": "tfbert.jobs.load.trained_model",
    "distill": "tfbert.jobs.distill",
    "evaluate": "tfbert.jobs.evaluate",
    "export": "tfbert.jobs.export",
    "finetune": "tfbert.jobs.finetune",
    "grid": "tfbert.jobs.grid",
    "load_encoder": "tfbert.jobs.load.encoder",
    "load_run": "tfbert.jobs.load.trained_model",
    "load_tokenizer": "tfbert.jobs.load.tokenizer",
    "make_records": "tfbert.jobs.make_records",
    "predict": "tfbert.jobs.predict",
    "pretrain": "tfbert.jobs.pretrain",
    "report": "tfbert.jobs.report",
    "review": "tfbert.jobs.review",
    "serve": "tfbert.jobs.serve",
}

# Errors and warnings name keywords in place of flags, except while a command runs.
_set_translator(_translate_flags)

# Keras opens a .keras file only once its classes are imported. With Keras loaded, that is quick.
if _sys.modules.get("keras"):
    _import_module("tfbert.models.multitask_model")


def __getattr__(name: str) -> object:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module 'tfbert' has no attribute {name!r}")
    module = _import_module(_LAZY_MODULES[name])
    return getattr(module, name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
