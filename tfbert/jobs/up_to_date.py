"""The one seam at which a job logs its result, and is skipped if its output is up to date."""

import os
import re
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar, cast

from tfbert.io.console import say, warn
from tfbert.io.job_log import JobLog, log_result, log_up_to_date, open_job_log
from tfbert.io.output_folder import is_being_replaced
from tfbert.io.receipt_names import FOLDER_RECEIPT, name_file_receipt
from tfbert.io.receipts import Receipt, read_receipt, write_receipt
from tfbert.io.remote import takes_urls
from tfbert.jobs.fingerprints import are_commits_current, find_hub_commits, fingerprint_request
from tfbert.jobs.outputs import checksum_output, describe_output
from tfbert.runtime.errors import TfbertError, reword
from tfbert.settings.base import Settings

_Job = TypeVar("_Job", bound=Callable[..., Any])

_RETURNS_ITS_RESULT = "evaluate"  # every other job returns the path of its output
_SUGGESTED_COMMAND = re.compile(r"^    tfbert (\w+) .*", re.MULTILINE)


def keeps_receipt(job: _Job) -> _Job:
    """Decorates a job so that it logs its result, and does not repeat work that is finished.

    The job must be named after its command. It goes under `takes_urls`, as it needs local files.
    """
    command = job.__name__

    @wraps(job)
    def run_unless_up_to_date(settings: Settings) -> Any:
        output = _get_named_output(settings)
        request = None if output is None else fingerprint_request(command, settings, output)
        if output is not None and request is not None:
            receipt = _find_valid_receipt(settings, output, request)
            if receipt is not None:
                return _replay(command, output, receipt)

        with open_job_log() as log:
            returned = job(settings)
            if command == _RETURNS_ITS_RESULT:
                log_result(returned)
        if output is not None and request is not None:
            _leave_receipt(command, settings, output, request, log)
        if command != _RETURNS_ITS_RESULT:
            log_result(describe_output(command, returned))
        return returned

    return cast(_Job, run_unless_up_to_date)


def replay_if_up_to_date(command: str, settings: Settings) -> bool:
    """Reports a local folder that is up to date, as its job would, and tells whether it was.

    The command line asks this before it imports a job that needs TensorFlow.
    """
    output = _get_named_output(settings)
    if output is None or settings.overwrite or not (output / FOLDER_RECEIPT).is_file():
        return False

    @takes_urls("output_dir")
    def replay(local_settings: Settings) -> bool:
        request = fingerprint_request(command, local_settings, output)
        receipt = None if request is None else _find_valid_receipt(settings, output, request)
        if receipt is not None:
            _replay(command, output, receipt)
        return receipt is not None

    return replay(settings)


def _get_named_output(settings: Settings) -> Path | None:
    """Returns the output that can have a receipt, which is one that the user has named."""
    # A worker that ended early would leave the others waiting for it.
    may_have_workers = os.environ.get("TF_CONFIG", "").strip() not in ("", "{}")
    if may_have_workers and hasattr(settings, "num_train_steps"):
        return None
    output = getattr(settings, "output_dir", None) or getattr(settings, "output_file", None)
    return Path(output) if output else None


def _get_receipt_path(settings: Settings, output: Path) -> Path:
    if hasattr(settings, "output_dir"):
        return output / FOLDER_RECEIPT
    return output.parent / name_file_receipt(output.name)


def _find_valid_receipt(settings: Settings, output: Path, request: str) -> Receipt | None:
    """Returns the output's receipt if it is for this request, and nothing has changed since."""
    if settings.overwrite:
        return None
    receipt = read_receipt(_get_receipt_path(settings, output))
    if receipt is None or receipt.request != request:
        return None
    if is_being_replaced(output):  # the command then resumes the replacement
        return None
    try:
        is_intact = checksum_output(output) == receipt.outputs
    except (TfbertError, OSError):
        return None
    return receipt if is_intact and are_commits_current(receipt.hub_commits) else None


def _replay(command: str, output: Path, receipt: Receipt) -> Any:
    """Logs and warns as the finished job did, and returns what it returned."""
    advice = reword("Add --overwrite to redo it.")
    say(f"{output} is up to date: the same command made it from the same inputs. {advice}")
    log_up_to_date()
    for message in receipt.warnings:
        warn(message)
    log_result(receipt.result)
    if command == _RETURNS_ITS_RESULT:
        return receipt.result
    log_result(describe_output(command, output))
    return output


def _leave_receipt(
    command: str, settings: Settings, output: Path, request: str, log: JobLog
) -> None:
    # If an input has changed meanwhile, nobody knows which of its versions the job has read.
    if fingerprint_request(command, settings, output) != request:
        return
    hub_commits = find_hub_commits(settings)
    outputs = checksum_output(output)
    if hub_commits is None or not outputs:
        return
    warnings = log.warnings
    if command == "export":  # exports are shared, and the flags of a command name local paths
        warnings = [_SUGGESTED_COMMAND.sub(r"    tfbert \1 ...", message) for message in warnings]
    receipt = Receipt(
        request=request,
        hub_commits=hub_commits,
        outputs=outputs,
        warnings=warnings,
        result=log.result,
    )
    write_receipt(_get_receipt_path(settings, output), receipt)
