"""Contenders that stay alive and take turns, so that each round sees one state of the machine.

A contender is a process. After each round it prints a line, and then waits for one. Its side of
this exchange is in trials/trial.py.
"""

import json
import os
import subprocess
import sys
import time

from common import KEEP_MEMORY, wait_for_peak_megabytes

_KEEPS_MEMORY = ("PyTorch", "pytorch", "pipeline", "encoder")  # the contenders that run PyTorch


class Contender:
    """A contender's process, and what has been measured of it."""

    def __init__(self, name, command, log_folder):
        self.throughputs = []  # in examples per second, for each round
        self.start_up_seconds = None
        self.compile_seconds = None
        self.peak_megabytes = None

        self._name = name
        self._log = log_folder / f"{name}.log"
        environment = dict(os.environ)
        if name in _KEEPS_MEMORY:
            environment |= KEEP_MEMORY
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [str(word) for word in command],
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self._started = time.time()

    def take_turn(self, examples):
        """Waits for one round, of this many examples. The first round begins unasked."""
        if self.throughputs:
            print(file=self._process.stdin, flush=True)
        line = self._process.stdout.readline()
        if not line:
            sys.exit(f"{self._log.read_text()}\n{self._name} failed, as shown above.")
        seconds, work_began, self.compile_seconds = json.loads(line)
        self.start_up_seconds = work_began - self._started
        self.throughputs.append(examples / seconds)

    def finish(self):
        """Ends the process, and notes its peak memory."""
        self._process.stdin.close()
        self.peak_megabytes = wait_for_peak_megabytes(self._process, self._log)


def run_rounds(commands, *, rounds, examples, log_folder):
    """Lets the commands take turns at rounds of `examples`, and returns a Contender by name."""
    contenders = {}
    for _ in range(rounds):
        for name, command in commands.items():
            # Each starts only at its turn, so that its start-up disturbs no other.
            if name not in contenders:
                contenders[name] = Contender(name, command, log_folder)
            contenders[name].take_turn(examples)
    for contender in contenders.values():
        contender.finish()
    return contenders
