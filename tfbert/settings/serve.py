"""The settings of `serve`."""

from dataclasses import MISSING, dataclass
from pathlib import Path
from typing import ClassVar

from tfbert.settings.base import Settings
from tfbert.settings.flags import flag


@dataclass(frozen=True, kw_only=True)
class ServeSettings(Settings):
    """Serve a run or an ONNX export over HTTP, with dynamic batching and metrics."""

    overwrite: ClassVar[bool] = False  # type: ignore[misc]  # no flag, as a server writes nothing

    run: str | Path = flag(
        MISSING, "An ONNX export, a finished run's folder, or a fine-tuned Hugging Face model."
    )
    host: str = flag(
        "127.0.0.1",
        "The address to listen on. 0.0.0.0 opens the server to other machines, so then set an "
        "API key in the environment variable TFBERT_API_KEY.",
    )
    port: int = flag(8000, "The port to listen on. 0 takes a free one.", at_least=0, at_most=65535)
    workers: int = flag(
        1,
        "The number of worker processes. Each loads the model, and uses its share of the cores.",
        at_least=1,
    )
