"""The document that `--json` prints."""

import os
import sys

from tfbert.io.job_log import JobLog
from tfbert.io.json_and_toml import format_strict_json

JSON_FLAG = "--json"
JSON_HELP = "Print the result as one JSON document, and send all other output to stderr."
COMMANDS_WITH_JSON = (
    "make_records",
    "finetune",
    "pretrain",
    "distill",
    "review",
    "evaluate",
    "predict",
    "export",
)


def print_json_result(command: str | None, log: JobLog, status: int, error: str | None) -> None:
    """Prints how a command ended. It has the same keys whether or not the command succeeded."""
    document = {
        "command": command,
        "exit_status": status,
        "up_to_date": log.is_up_to_date,
        "error": error,
        "warnings": log.warnings,
        "result": log.result or None,
    }
    try:
        print(format_strict_json(document), flush=True)
    except BrokenPipeError:
        # The reader has left, which does not change how the command ended. Python would fail
        # again as it flushes at its exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
