"""`tfbert serve` and an export's serve.py, as processes."""

import json
import os
import re
import shlex
import shutil
import socket
import sys
from pathlib import Path

import pytest

import tfbert
from tests import processes
from tests.exports.onnx_helpers import assert_same
from tests.server.clients import HOST, read_answer, start_server, wait_until
from tests.toy_runs import SHORT, make_run
from tfbert.exports.provenance import read_export_provenance
from tfbert.exports.servable import open_servable_export
from tfbert.models.load import open_model
from tfbert.runtime.serving import ServedModel

ROOT = Path(__file__).parents[2]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex((HOST, port)) == 0


def test_a_run_is_served_and_sigterm_finishes_a_request_in_flight(tmp_path):
    run = make_run()
    (tmp_path / "temporary").mkdir()
    environment = os.environ | {"TMPDIR": str(tmp_path / "temporary")}
    command = (sys.executable, ROOT / "scripts/serve.py", "--run", run)
    process, client = start_server(*command, env=environment)

    body = json.dumps(SHORT).encode()
    with client.connect() as connection:
        connection.request("POST", "/predict", body[:1], {"Content-Length": str(len(body))})
        client.get("/health")  # by now the server has read the first request's head
        process.terminate()
        wait_until(lambda: not is_listening(client.port))
        connection.send(body[1:])
        answer = read_answer(connection)
    assert_same(answer.body, tfbert.load_run(run).predict(SHORT))
    assert "GREAT" not in processes.finish(process)
    assert not list((tmp_path / "temporary").iterdir())


def test_the_dockerfile_s_files_serve_without_tfbert_and_workers_share_their_metrics(tea_export):
    dockerfile = (tea_export / "Dockerfile").read_text()
    assert re.search(r"^USER [1-9]", dockerfile, re.MULTILINE)
    for line in re.findall(r"^COPY (.*)", dockerfile, re.MULTILINE):
        for name in [word for word in shlex.split(line)[:-1] if not word.startswith("--")]:
            source = tea_export / name
            (shutil.copytree if source.is_dir() else shutil.copy)(source, name)
    for package in ("tfbert", "tensorflow", "pandas"):
        Path(f"{package}.py").write_text("raise ImportError")

    process, client = start_server(sys.executable, "serve.py", "--workers=2")
    for _ in range(20):
        assert client.post(SHORT).status == 200
    assert [client.read_metric("tfbert_rows_total") for _ in range(5)] == [20 * len(SHORT)] * 5
    process.terminate()
    processes.finish(process)


@pytest.mark.filterwarnings("ignore:Cut ")
@pytest.mark.parametrize("name", ["v2/student-onnx", "v3/early-onnx", "v3/multilabel-onnx"])
def test_an_export_of_an_earlier_release_is_served_under_its_own_id(name):
    export = ROOT / "tests/released" / name
    with open_servable_export(open_model(export).load()) as folder:
        model = ServedModel(folder)
    loaded = tfbert.load_run(export)
    task = loaded.tasks[0]
    assert_same(model(SHORT, task), loaded.predict(SHORT, task=task))
    assert model.export_fields["id"] == read_export_provenance(export).id


def test_a_port_in_use_and_an_empty_key_are_refused(tea_export, refused, monkeypatch):
    with socket.create_server((HOST, 0)) as other:
        serve = ("serve", "--run", tea_export, "--port", other.getsockname()[1])
        assert "another --host or --port" in refused(*serve)
        monkeypatch.setenv("TFBERT_API_KEY", "")
        assert "TFBERT_API_KEY is empty" in refused(*serve)
