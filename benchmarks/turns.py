"""Contenders that stay alive and take turns, so that each round sees one state of the machine."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

from common import megabytes

# Without these, glibc hands PyTorch's buffers back to the kernel at every step.
KEEP_MEMORY = {f"MALLOC_{name}_THRESHOLD_": "4000000000" for name in ("MMAP", "TRIM")}


@dataclass
class Contender:
    process: subprocess.Popen[str]
    log: Path
    started: float
    speeds: list[float] = field(default_factory=list)
    start_up: float = 0.0
    compiling: float = 0.0

    def take_turn(self, examples: int) -> None:
        if self.speeds:
            print(file=self.process.stdin, flush=True)
        if not (line := self.process.stdout.readline()):
            sys.exit(f"{self.log.read_text()}\n{self.log.stem} failed, as shown above.")
        seconds, began, self.compiling = json.loads(line)
        self.start_up = began - self.started
        self.speeds.append(examples / seconds)

    def finish(self) -> float:
        """Ends the process, and returns its peak memory in MB."""
        self.process.stdin.close()
        return megabytes(os.wait4(self.process.pid, 0)[2])


def start(command: list[str], log: Path) -> Contender:
    env = os.environ | (KEEP_MEMORY if log.stem.lower() in ("pytorch", "pipeline") else {})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with log.open("w") as errors:
        return Contender(
            subprocess.Popen(command, env=env, stderr=errors, **pipes), log, time.time()
        )


def row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def header(*cells: str) -> str:
    return f"\n{row(*cells)}\n{'|---' * len(cells)}|"
