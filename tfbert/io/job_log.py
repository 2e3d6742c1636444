"""Collects what a job has to tell a program: its warnings, and the fields of its result."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any


@dataclass
class JobLog:
    """What has been logged so far."""

    warnings: list[str] = field(default_factory=list)
    result: dict[str, Any] = field(default_factory=dict)
    is_up_to_date: bool = False


_OPEN_LOGS = ContextVar[tuple[JobLog, ...]]("open_logs", default=())


@contextmanager
def open_job_log() -> Iterator[JobLog]:
    """Yields a log of the block. Any logs around it get the same entries."""
    log = JobLog()
    token = _OPEN_LOGS.set((*_OPEN_LOGS.get(), log))
    try:
        yield log
    finally:
        _OPEN_LOGS.reset(token)


def log_warning(message: str) -> None:
    """Adds a warning to every open log."""
    for log in _OPEN_LOGS.get():
        log.warnings.append(message)


def log_up_to_date() -> None:
    """Notes in every open log that the job had nothing to do."""
    for log in _OPEN_LOGS.get():
        log.is_up_to_date = True


def log_result(fields: Mapping[str, Any]) -> None:
    """Adds JSON values to the result in every open log."""
    for log in _OPEN_LOGS.get():
        log.result.update(fields)
