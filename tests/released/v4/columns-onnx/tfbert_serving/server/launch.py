"""Starts the server's workers under uvicorn, and stops them."""

import argparse
import gc
import ipaddress
import json
import os
import signal
import socket
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import uvicorn
from starlette.types import ASGIApp

from ..errors import TfbertError
from ..export_folder import read_export_fields
from ..machine import ALL_CORES
from ..serving import ServedModel
from .app import build_app
from .limits import Limits
from .metrics import SHARED_FOLDER_VARIABLE

API_KEY_VARIABLE = "TFBERT_API_KEY"
_WORKER_VARIABLE = "_TFBERT_WORKER"  # uvicorn hands a worker nothing but its environment

_SHUTDOWN_SECONDS = 25  # Kubernetes kills a container 30 seconds after SIGTERM
# Longer than a load balancer's usual 60, or that would send requests into closed connections.
_KEEP_ALIVE_SECONDS = 75


def run_server(folder: Path, *, host: str, port: int, workers: int) -> None:
    """Serves an export until SIGTERM or Ctrl-C, and then finishes the requests in flight."""
    api_key = _read_api_key()
    export_id = read_export_fields(folder)["id"]  # a worker that failed would only be restarted
    address, port = _check_address(host, port)
    if api_key is None and not ipaddress.ip_address(address).is_loopback:
        print(
            f"warning: Anyone who can reach {host} can use the model. Set {API_KEY_VARIABLE}.",
            file=sys.stderr,
        )
    url_host = f"[{address}]" if ":" in address else address
    print(f"Serving the model {export_id} on http://{url_host}:{port}", flush=True)

    with ExitStack() as stack:
        worker_settings = {"folder": str(folder), "threads": max(ALL_CORES // workers, 1)}
        stack.enter_context(_set_variable(_WORKER_VARIABLE, json.dumps(worker_settings)))
        if workers > 1:
            metrics_folder = stack.enter_context(TemporaryDirectory(prefix="tfbert-metrics-"))
            stack.enter_context(_set_variable(SHARED_FOLDER_VARIABLE, metrics_folder))
        stack.enter_context(_take_sigterm_as_normal_end())
        uvicorn.run(
            f"{__name__}:build_worker_app",
            factory=True,
            host=address,
            port=port,
            workers=workers,
            lifespan="on",
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )


def build_worker_app() -> ASGIApp:
    """Loads the model in a worker, and returns its app. uvicorn calls this by its name."""
    settings = json.loads(os.environ[_WORKER_VARIABLE])
    model = ServedModel(Path(settings["folder"]), settings["threads"])
    app = build_app(model, limits=Limits(), api_key=_read_api_key())
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    gc.freeze()  # or a full collection would visit the whole vocabulary, while requests wait
    return app


def main(folder: Path, description: str) -> None:
    """Runs an export's serve.py."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--host", default="127.0.0.1", help="Default: %(default)s.")
    parser.add_argument("--port", type=int, default=8000, help="Default: %(default)s.")
    parser.add_argument("--workers", type=int, default=1, help="Processes. Default: %(default)s.")
    flags = parser.parse_args()
    if flags.workers < 1:
        parser.error("--workers must be at least 1")
    try:
        run_server(folder, host=flags.host, port=flags.port, workers=flags.workers)
    except TfbertError as error:
        parser.exit(2, f"error: {error}\n")


def _read_api_key() -> str | None:
    api_key = os.environ.get(API_KEY_VARIABLE)
    if api_key is None:
        return None
    # A secret that failed to load is often empty, and must not leave the server open.
    if not api_key.strip():
        raise TfbertError(f"{API_KEY_VARIABLE} is empty. Give it a key, or unset it.")
    return api_key.strip()


def _check_address(host: str, port: int) -> tuple[str, int]:
    """Returns the address and the port at which the server can listen. Port 0 takes a free one."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        with socket.create_server((host, port), family=family) as probe:
            return probe.getsockname()[:2]
    except (OSError, OverflowError, TypeError) as error:
        raise TfbertError(
            f"Cannot listen on {host!r} at the port {port}: {error}. "
            "Choose another --host or --port."
        ) from None


@contextmanager
def _set_variable(name: str, value: str) -> Iterator[None]:
    previous = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        del os.environ[name]
        if previous is not None:
            os.environ[name] = previous


@contextmanager
def _take_sigterm_as_normal_end() -> Iterator[None]:
    """uvicorn raises the signal again after its shutdown, which would give the status 143."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
