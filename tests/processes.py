"""tfbert in processes of its own, which a test may signal, kill or limit."""

import json
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import textwrap
import time
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

_ROOT = Path(__file__).parents[1]
_PATIENCE = 300
_STATE = {"compiles": True}  # which a test's processes take from the test
STARTED = []  # for the fixture that ends them


def start(*arguments, prelude="", cwd=None, is_fresh=False, **environment):
    """`prelude` is Python, which runs first and may call this module's other functions.

    Importing TensorFlow would be most of the time, so the process is forked from a server that has
    done so. One that `is_fresh` starts and ends as the command does, with a hash seed of its own.
    """
    # A shell's background job ignores Ctrl-C, and its children would too.
    setup = (
        "from tests.processes import *\nsignal.signal(signal.SIGINT, signal.default_int_handler)"
    )
    setup += "" if _STATE["compiles"] else "\ncompile_graphs(False)"
    setup += "" if is_fresh else "\ndraw_no_plots()"
    program = f"{setup}\n{prelude}\nfrom tfbert.cli import main\nsys.exit(main())"
    words, ours = list(map(str, arguments)), {"PYTHONPATH": str(_ROOT), "PYTHONHASHSEED": "random"}
    if is_fresh:
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "cwd": cwd}
        command = [sys.executable, "-c", program, *words]
        process = subprocess.Popen(command, env=os.environ | ours | environment, **options)
    else:
        with mock.patch.dict(os.environ, ours):
            process = _Forked(program, words, cwd or ".", os.environ | environment)
    STARTED.append(process)
    return process


class _Forked:
    """With as much of `Popen` as the tests use."""

    def __init__(self, *job):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["tests.preload"])
        self._reader, writer = context.Pipe(duplex=False)
        self._process = context.Process(target=_run, args=(writer, *job))
        self._process.start()
        writer.close()
        self.pid, self.kill = self._process.pid, self._process.kill

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def communicate(self, timeout):
        printed = b""
        while self._reader.poll(timeout) and (block := os.read(self._reader.fileno(), 2**16)):
            printed += block
        self._process.join(timeout)
        return printed.decode(), None


def _run(output, program, arguments, folder, environment):
    for descriptor in (1, 2):
        os.dup2(output.fileno(), descriptor)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv[1:] = arguments
    exec(program, {})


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
        assert process.poll() is None, process.communicate(timeout=_PATIENCE)[0]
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


def compile_graphs(is_on):
    """With XLA where tfbert asks for it, and with TensorFlow's own optimizer. Or with neither."""
    import tensorflow as tf

    function = getattr(tf.function, "real", tf.function)

    def plain(*arguments, jit_compile=None, **options):
        return function(*arguments, **options)

    plain.real, _STATE["compiles"] = function, is_on
    tf.function = function if is_on else plain
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": not is_on})


def draw_no_plots(patch=setattr):
    """They take a third of a toy run's time."""
    from tfbert.reports import plots

    for name in [name for name in vars(plots) if name.startswith("plot_")]:
        patch(plots, name, lambda *_, **__: "data:,")
