"""The settings of `export`."""

from dataclasses import MISSING, dataclass
from pathlib import Path
from typing import Literal

from tfbert.runtime.choices import Quantization
from tfbert.settings.base import Settings
from tfbert.settings.flags import flag


@dataclass(frozen=True, kw_only=True)
class ExportSettings(Settings):
    """Export a run's model to ONNX, a SavedModel, Transformers or KerasHub."""

    run: str | Path = flag(MISSING, "A finished run's folder, or a fine-tuned Hugging Face model.")
    format: Literal["onnx", "savedmodel", "huggingface", "kerashub"] = flag(
        MISSING,
        "`onnx` is a folder that predicts without TensorFlow, `savedmodel` a SavedModel from raw "
        "text to predictions, `huggingface` a Transformers folder, and `kerashub` a preset.",
    )
    quantize: Quantization = flag(
        "none",
        "`int8` quantizes an ONNX export, which makes it faster and a quarter of the size. "
        "The quantized model is scored on dev.",
    )
    early_exit: bool = flag(
        False,
        "Speed up an ONNX export with an early exit (a cascade): where the n-gram model is "
        "confident, it predicts alone and the encoder is skipped.",
    )
    target_precision: float | None = flag(
        None,
        "A target precision, such as 0.97. The classifier abstains below the lowest confidence "
        "threshold at which its precision on dev reaches the target, with 95% confidence.",
        above=0,
        below=1,
    )
    output_dir: str | Path | None = flag(
        None, "The export's folder. Default: a new folder under runs/."
    )
    task: str | None = flag(
        None,
        "Which task of a multitask run to export. "
        "Default: the only task, or all tasks in ONNX and in a SavedModel.",
    )
    encoder_only: bool = flag(False, "Export the encoder without its task heads.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("task", needs="encoder_only", to_be=(False,))
        self._require("quantize", needs="format", to_be=("onnx",))
        self._require("early_exit", needs="format", to_be=("onnx",))
        self._require("early_exit", needs="encoder_only", to_be=(False,))
        self._require("target_precision", needs="format", to_be=("onnx", "savedmodel"))
        self._require("target_precision", needs="encoder_only", to_be=(False,))
