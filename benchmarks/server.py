"""Measures `tfbert serve` beside a plain FastAPI service, mosec and LitServe, on loopback.

    python benchmarks/server.py --data FOLDER --peers PYTHON

All serve one int8 export of `tiny`, with one worker, and `wrk` sends one Banking77 question in each
request. Then tfbert is held at ten times the clients, while each reply of some more is checked.
"""

import argparse
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from http.client import HTTPConnection
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pandas as pd
from common import ROOT, TRIALS, call_in_new_process, run_program
from tables import format_header, format_ratio, format_row, format_spread

import tfbert
from tfbert.runtime.serving import ServedModel

_HOST = "127.0.0.1"
_CLIENTS = 16
_OURS = "tfbert, `inputs`"
_START_SECONDS = 60


class Server(NamedTuple):
    """A running server."""

    process: subprocess.Popen
    port: int


def make_export(data, folder):
    """Trains `tiny` on Banking77, and returns its int8 export."""
    run = tfbert.finetune(
        model="tiny", data=data / "banking77/train.csv", label="category", output_dir=folder / "run"
    )
    return tfbert.export(run=run, format="onnx", quantize="int8", output_dir=folder / "export")


@contextmanager
def start_server(make_command, export):
    """Starts a server on a free port, waits until it listens, and ends it after the block."""
    with socket.create_server((_HOST, 0)) as probe:
        port = probe.getsockname()[1]
    environment = os.environ | {"EXPORT": str(export), "PORT": str(port), "PYTHONPATH": str(ROOT)}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    command = list(map(str, make_command(port)))
    process = subprocess.Popen(command, env=environment, start_new_session=True, **quiet)
    try:
        deadline = time.monotonic() + _START_SECONDS
        while not _is_listening(port):
            if process.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"{process.args} did not start.")
            time.sleep(0.2)
        yield Server(process, port)
    finally:
        os.killpg(process.pid, signal.SIGKILL)  # LitServe's workers would outlive it
        process.wait()


def _is_listening(port):
    with socket.socket() as client:
        return client.connect_ex((_HOST, port)) == 0


def make_wrk_command(server, bodies, *, clients, seconds):
    """Returns the command that loads a server with the lines of the file `bodies`."""
    options = ["--threads", 1, "--connections", clients, "--duration", seconds]
    url = f"http://{_HOST}:{server.port}/predict"
    return ["wrk", *options, "--script", TRIALS / "requests.lua", url, "--", bodies]


def run_wrk(server, bodies, *, clients, seconds):
    """Returns the requests per second, the 99th percentile of latency, and the failures."""
    output = run_program(make_wrk_command(server, bodies, clients=clients, seconds=seconds))
    return json.loads(output.splitlines()[-1])


def compare(contenders, *, rounds, seconds):
    """Lets the servers take turns, and prints their table. Each has a server and its bodies."""
    results = {name: [] for name in contenders}
    for server, bodies in contenders.values():
        run_wrk(server, bodies, clients=_CLIENTS, seconds=2)  # warms it up
    for _ in range(rounds):
        for name, (server, bodies) in contenders.items():
            results[name].append(run_wrk(server, bodies, clients=_CLIENTS, seconds=seconds))

    titles = ["Requests per second", "tfbert's, times this", "p99, ms", "tfbert's, times this"]
    print(format_header(f"{_CLIENTS} clients", *titles, "Failures"))
    for name, own in results.items():
        cells = []
        for key, digits in (("per_second", 0), ("p99_milliseconds", 1)):
            values = [result[key] for result in own]
            ours = [result[key] for result in results[_OURS]]
            cells += [format_spread(values, digits), format_ratio(ours, values)]
        print(format_row(name, *cells, str(sum(result["failures"] for result in own))))


def hold_under_load(server, bodies, expected_labels, *, seconds):
    """Checks replies and /health while `wrk` has ten times the clients, and prints the outcome."""
    command = make_wrk_command(server, bodies, clients=10 * _CLIENTS, seconds=seconds)
    load = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True)
    connection = HTTPConnection(_HOST, server.port)
    outcomes = Counter()
    megabytes = []
    slowest_health = 0
    for text, label in cycle(expected_labels.items()):
        if load.poll() is not None:
            break
        connection.request("POST", "/predict", json.dumps({"inputs": text}))
        response = connection.getresponse()
        reply = json.load(response)
        if response.status == 200:
            outcomes["its own prediction" if reply[0]["label"] == label else "another"] += 1
        else:
            outcomes[f"the status {response.status}"] += 1

        began = time.perf_counter()
        connection.request("GET", "/health")
        connection.getresponse().read()
        slowest_health = max(slowest_health, time.perf_counter() - began)
        megabytes.append(_read_resident_megabytes(server.process.pid))

    result = json.loads(load.stdout.read().splitlines()[-1])
    print(
        f"\nAt {10 * _CLIENTS} clients for {seconds} s: {result['per_second']:,.0f} requests per "
        f"second, p99 {result['p99_milliseconds']:.0f} ms, and {result['failures']} failures."
    )
    print("Checked requests got", ", ".join(f"{name}: {n:,}" for name, n in outcomes.items()))
    print(f"The slowest /health took {1000 * slowest_health:.0f} ms.")
    after_start = megabytes[len(megabytes) // 10]
    print(
        f"Memory: {after_start:.0f} MB after a tenth of the time, {megabytes[-1]:.0f} at the end."
    )


def _read_resident_megabytes(process_id):
    pages = int(Path(f"/proc/{process_id}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def main():
    """Prints the table, and the outcome under ten times the load."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that has banking77/")
    parser.add_argument("--peers", help="the python that has trials/server-requirements.txt")
    parser.add_argument("--export", type=Path, help="an export to serve. Default: a new one")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=5, help="of a round")
    parser.add_argument("--hold_seconds", type=int, default=120)
    flags = parser.parse_args()
    if not shutil.which("wrk"):
        sys.exit("This benchmark needs the program wrk.")
    texts = pd.read_csv(flags.data / "banking77/train.csv")["text"].sample(frac=1, random_state=0)

    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        export = flags.export or call_in_new_process(make_export, flags.data, folder)
        inputs = folder / "inputs.jsonl"
        inputs.write_text("".join(json.dumps({"inputs": text}) + "\n" for text in texts))
        rows = folder / "rows.jsonl"
        rows.write_text("".join(json.dumps([text]) + "\n" for text in texts))

        def make_our_command(port):
            return [sys.executable, "-m", "tfbert", "serve", "--run", export, "--port", port]

        def start_peer(name):
            return start_server(lambda port: [flags.peers, TRIALS / "servers.py", name], export)

        ours = stack.enter_context(start_server(make_our_command, export))
        contenders = {_OURS: (ours, inputs), "tfbert, a list of rows": (ours, rows)}
        bodies_by_peer = {"FastAPI": rows, "mosec": inputs, "LitServe": inputs}
        with ExitStack() as peers:
            for name, bodies in bodies_by_peer.items() if flags.peers else ():
                contenders[name] = (peers.enter_context(start_peer(name.lower())), bodies)
            compare(contenders, rounds=flags.rounds, seconds=flags.seconds)

        if flags.hold_seconds:
            labels = [result["prediction"] for result in ServedModel(export)(texts)]
            expected_labels = dict(zip(texts, labels, strict=True))
            hold_under_load(ours, inputs, expected_labels, seconds=flags.hold_seconds)


if __name__ == "__main__":
    main()
