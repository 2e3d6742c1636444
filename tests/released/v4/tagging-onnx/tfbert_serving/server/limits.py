"""The server's limits, and the refusals that it gives past them."""

from dataclasses import dataclass
from http import HTTPStatus


@dataclass(frozen=True, kw_only=True)
class Limits:
    """What one worker takes. `/info` shows these fields."""

    max_body_bytes: int = 2_000_000
    max_body_seconds: float = 30  # for a body to arrive, so that no client keeps a place for ever
    max_rows: int = 1024  # of one request
    max_requests: int = 512  # that are being read, are waiting or are running

    # A request beyond either of these is large. It waits in a queue of its own, so that it never
    # holds up the small ones.
    max_small_rows: int = 32
    max_small_bytes: int = 16_000
    max_large_requests: int = 16  # that are waiting or running


class RefusalError(Exception):
    """A request that gets no prediction. Its message goes to the client alone."""

    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status
