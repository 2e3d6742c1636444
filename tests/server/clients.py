"""Servers on loopback for a test, and a small client."""

import json
import re
import socket
import subprocess
import threading
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from typing import Any, NamedTuple

import uvicorn
from prometheus_client.parser import text_string_to_metric_families

from tests import processes
from tfbert.runtime.server.app import build_app
from tfbert.runtime.server.limits import Limits

HOST = "127.0.0.1"


class Answer(NamedTuple):
    status: int
    body: Any
    headers: Any


class Client(NamedTuple):
    port: int

    @property
    def url(self):
        return f"http://{HOST}:{self.port}"

    def connect(self):
        return closing(HTTPConnection(HOST, self.port, timeout=60))

    def call(self, method, path, body=None, **headers):
        with self.connect() as connection:
            connection.request(method, path, body, headers)
            return read_answer(connection)

    def get(self, path, **headers):
        return self.call("GET", path, **headers)

    def post(self, document, query="", **headers):
        body = document if isinstance(document, bytes) else json.dumps(document)
        return self.call("POST", f"/predict?{query}", body, **headers)

    def read_metric(self, name, **labels):
        """Returns the sum of the samples with this name and these labels."""
        families = text_string_to_metric_families(self.get("/metrics").body)
        samples = [sample for family in families for sample in family.samples]
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )


def read_answer(connection):
    response = connection.getresponse()
    body = response.read().decode()
    is_json = response.headers["content-type"] == "application/json"
    return Answer(response.status, json.loads(body) if is_json else body, response.headers)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextmanager
def serve_in_thread(model, api_key=None, shutdown_seconds=None, **limits):
    app = build_app(model, limits=Limits(**limits), api_key=api_key)
    config = uvicorn.Config(
        app, log_config=None, access_log=False, timeout_graceful_shutdown=shutdown_seconds
    )
    server = uvicorn.Server(config)
    with socket.create_server((HOST, 0)) as listener:
        client = Client(listener.getsockname()[1])
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            wait_until(lambda: server.started)
            yield client
        finally:
            server.should_exit = True
            thread.join()


def start_server(*command, **options):
    """Starts a server's process on a free port. Returns it and a client, once it is healthy."""
    words = [*map(str, command), "--port=0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    process = subprocess.Popen(words, **pipes, **options)
    processes.STARTED.append(process)
    line = process.stdout.readline()
    announced = re.fullmatch(rf"Serving the model \w+ on http://{HOST}:(\d+)\n", line)
    assert announced, line + process.stdout.read()
    client = Client(int(announced[1]))

    def is_healthy():
        assert process.poll() is None, process.stdout.read()
        try:
            return client.get("/health").status == 200
        except ConnectionError:
            return False

    wait_until(is_healthy)
    return process, client
