"""A hub on loopback, which may fail. A failure is never taken for a file's absence."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from huggingface_hub import constants, hf_hub_download

import tfbert
from tests import toys
from tfbert.runtime.serving import ServedModel

TEXTS = ["great tea", "jam"]


def sentence_model(folder, **own):
    toys.save_huggingface(folder)
    steps = enumerate(("Transformer", "Pooling", "Normalize"))
    modules = [{"path": f"{n}_{s}", "type": f"sentence_transformers.models.{s}"} for n, s in steps]
    (folder / "1_Pooling").mkdir()
    files = {
        "modules.json": modules,
        "1_Pooling/config.json": {"pooling_mode_mean_tokens": True},
        "config_sentence_transformers.json": own,
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return folder


@pytest.fixture(params=["hub", "mirror"])
def hub(request, monkeypatch):
    """The hub's own 404 names the commit and the cause. A mirror's is bare."""
    state = SimpleNamespace(folder=sentence_model(Path("served").absolute()), fails={}, asked=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.asked.append(name := self.path.split("/", 5)[-1])
            content = path.read_bytes() if (path := state.folder / name).is_file() else b""
            status = state.fails.get(name) or state.fails.get("*") or (200 if content else 404)
            self.send_response(status)
            if status == 200 or (status == 404 and request.param == "hub"):
                self.send_header("X-Repo-Commit", "a" * 40)
                self.send_header("ETag", hashlib.sha1(content).hexdigest())
                self.send_header("X-Error-Code", "" if content else "EntryNotFound")
            self.send_header("Content-Length", len(content) * (status == 200))
            self.end_headers()
            self.wfile.write(content * (status == 200 and self.command == "GET"))

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    def download(*arguments, **options):
        return hf_hub_download(*arguments, **options, endpoint=f"http://127.0.0.1:{port}")

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(Path("cache").absolute()))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # between the library's tries
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        port = server.server_port
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield state
        server.shutdown()


def lengths():
    return np.linalg.norm(tfbert.load_run("some/bert").embed(TEXTS), axis=1)


@pytest.mark.parametrize(
    ("name", "status"), [("modules.json", 429), ("added_tokens.json", 503), ("tokenizer.json", 403)]
)
def test_a_failure_is_an_error_and_is_not_remembered(hub, name, status):
    hub.fails[name] = status
    with pytest.raises(tfbert.TfbertError, match=f"its {name} is not cached.*{status}"):
        lengths()
    hub.fails.clear()
    np.testing.assert_allclose(lengths(), 1, atol=1e-6)


def test_a_warm_cache_asks_for_no_absent_file_and_needs_no_hub(hub):
    lengths()
    assert "added_tokens.json" in hub.asked
    hub.fails["*"], hub.asked[:] = 429, []
    np.testing.assert_allclose(lengths(), 1, atol=1e-6)
    assert [name for name in hub.asked if not (hub.folder / name).exists()] == []


def test_training_needs_no_file_of_sentence_transformers(hub, command, toy_records):
    hub.fails["modules.json"] = 429
    flags = "--num_train_steps=0", "--baselines=false"
    assert "Report: " in command("finetune", "--model=some/bert", "--records", toy_records, *flags)


def test_the_default_prompt_stands_before_each_text_in_exports_too():
    prompts = {"query": "this is ", "other": "jam "}
    plain = tfbert.load_run(sentence_model(Path("plain"), prompts=prompts))
    expected = plain.embed([f"this is {text}" for text in TEXTS])
    assert abs(expected - plain.embed(TEXTS)).max() > 0.01
    folder = sentence_model(Path("m"), prompts=prompts, default_prompt_name="query")
    onnx, graph = (
        tfbert.export(tfbert.ExportSettings(run=folder, format=each, encoder_only=True))
        for each in ("onnx", "savedmodel")
    )
    served = tf.saved_model.load(str(graph))
    for found in (
        tfbert.load_run(folder).embed(TEXTS),
        tfbert.load_run(onnx).embed(TEXTS),
        [each["embedding"] for each in ServedModel(onnx)(TEXTS)],
        served.signatures["serving_default"](text=tf.constant(TEXTS))["embedding"],
    ):
        np.testing.assert_allclose(found, expected, atol=1e-5)
