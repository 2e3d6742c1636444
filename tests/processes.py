"""tfbert in processes of its own, which a test may signal, kill or limit."""

import json
import os
import signal
import socket
import subprocess
import sys
import textwrap
import time
from contextlib import ExitStack
from pathlib import Path

_ROOT = Path(__file__).parents[1]
_PATIENCE = 300
STARTED = []  # for the fixture that ends them


def start(*arguments, prelude="", cwd=None, **environment):
    """`prelude` is Python, which runs first and may call this module's other functions."""
    # A shell's background job ignores Ctrl-C, and its children would too.
    setup = (
        "from tests.processes import *\nsignal.signal(signal.SIGINT, signal.default_int_handler)"
    )
    program = f"{setup}\n{prelude}\nfrom tfbert.cli import main\nexit(main())"
    process = subprocess.Popen(
        [sys.executable, "-c", program, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": str(_ROOT), "PYTHONHASHSEED": "random"} | environment,
        cwd=cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    STARTED.append(process)
    return process


def python(program, without=(), **environment):
    """What a program prints, in a process that cannot import these packages."""
    # Python's own way to make an import fail.
    prelude = f"import sys; sys.modules.update(dict.fromkeys({list(without)}))\n"
    done = subprocess.run(
        [sys.executable, "-c", prelude + textwrap.dedent(program)],
        env=os.environ | {"PYTHONPATH": str(_ROOT)} | environment,
        capture_output=True,
        text=True,
        timeout=_PATIENCE,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def finish(process, status=0):
    printed, _ = process.communicate(timeout=_PATIENCE)
    assert process.returncode == status, printed
    assert "Traceback" not in printed, printed
    return printed


def wait_for(path, process):
    deadline = time.monotonic() + _PATIENCE
    while not path.exists():
        assert process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.02)


def tf_configs(count=2):
    with ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in servers]}
    tasks = ({"type": "worker", "index": n} for n in range(count))
    return [json.dumps({"cluster": cluster, "task": task}) for task in tasks]


def signal_at(name, owner, method, call, argument=""):
    """The process signals itself just before that call of a method, of those that mention this."""
    real, calls = getattr(owner, method), []

    def counted(*arguments, **options):
        if not argument or argument in str(arguments):
            calls.append(None)
            if len(calls) == call:
                os.kill(os.getpid(), getattr(signal, name))
        return real(*arguments, **options)

    setattr(owner, method, counted)


def signal_at_step(name, step):
    from tfbert.training.step import TrainStep

    signal_at(name, TrainStep, "__call__", step)


def kill_before_naming(file, call=1):
    """When the file is written but not yet in its place."""
    signal_at("SIGKILL", Path, "replace", call, file)


def split_the_cpu():
    import tensorflow as tf

    [cpu] = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
