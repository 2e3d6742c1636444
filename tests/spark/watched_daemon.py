"""Spark's daemon of Python workers, with a log of all that they ask of ONNX Runtime."""

import json
import os
import threading
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime
from pyspark import TaskContext, daemon


def log(event, **fields):
    # Each executor starts a daemon of its own, which forks its workers.
    entry = {"event": event, "worker": os.getpid(), "executor": os.getppid(), **fields}
    with Path(os.environ["WORKER_LOG"]).open("a") as file:
        file.write(json.dumps(entry) + "\n")


class WatchedSession(onnxruntime.InferenceSession):
    def __init__(self, graph, options, providers):
        log("load", threads=options.intra_op_num_threads)
        super().__init__(graph, options, providers)

    def run(self, *arguments):
        threads = [thread.name for thread in threading.enumerate()]
        log(
            "run",
            task=TaskContext.get().taskAttemptId(),
            threads=1 + sum(name.startswith("ThreadPoolExecutor") for name in threads),
        )
        return super().run(*arguments)


if __name__ == "__main__":
    onnxruntime.InferenceSession = WatchedSession
    daemon.manager()
