"""The public error of --fail_if_worse. It is here so that `import tfbert` loads no job."""

from typing import Any

from tfbert.runtime.errors import TfbertError


class WorseRunError(TfbertError):
    """With `fail_if_worse`, a later run is worse than the first.

    `result` is the dict that `evaluate` would have returned.
    """

    # Unpickling passes only the message, and sets the result afterwards.
    def __init__(self, message: str = "", result: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.result = result or {}
