"""The signatures of the methods `evaluate` and `export`, for editors, notebooks and `help`.

Each class is a job's settings without `run`, and with one field made positional. So the methods
follow the jobs, and repeat none of their keywords. The classes are never instantiated.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from tfbert.settings.export import ExportSettings
from tfbert.settings.flags import DataFrame
from tfbert.settings.inference import EvaluateSettings


@dataclass(frozen=True, kw_only=True)
class EvaluateSignature(EvaluateSettings):
    """`evaluate(data, *, ...)`"""

    run: str = field(default="", init=False)
    data: str | Path | DataFrame = field(kw_only=False)


@dataclass(frozen=True, kw_only=True)
class ExportSignature(ExportSettings):
    """`export(output_dir=None, *, format="onnx", ...)`"""

    run: str = field(default="", init=False)
    output_dir: str | Path | None = field(default=None, kw_only=False)
    format: Literal["onnx", "savedmodel", "huggingface", "kerashub"] = "onnx"
