"""TF Hub's models, from a server on loopback."""

import io
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from tests import toys
from tests.toys import loaded
from tfbert import TfbertError
from tfbert.io.vocabulary_files import save_vocabulary
from tfbert.pretrained.named_models import SIZES
from tfbert.pretrained.shapes import list_encoder_shapes

WEIGHTS = toys.random_weights(list_encoder_shapes(toys.CONFIG))


def saved_model(weights):
    """A SavedModel with an axis for the heads, the erf GELU and a cased vocabulary."""
    module = tf.Module()
    module.do_lower_case = tf.Variable(False)
    module.parts = [
        tf.Variable(v.reshape(16, 2, 8) if name.endswith("query/kernel") else v, name=name)
        for name, v in weights.items()
    ]
    module.gelu = tf.function(lambda x: tf.nn.gelu(x), [tf.TensorSpec([None])], autograph=False)
    save_vocabulary(toys.VOCABULARY, Path())
    module.vocab_file = tf.saved_model.Asset("vocab.txt")
    tf.saved_model.save(module, "saved")
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        tar.add("saved", ".")
    return archive.getvalue()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A server on loopback, which answers each path in `server.archives` once."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            archive = server.archives.pop(self.path.removesuffix("?tf-hub-format=compressed"), b"")
            self.send_response(200 if archive else 404)
            self.end_headers()
            self.wfile.write(archive)

    monkeypatch.setenv("TFHUB_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.archives, server.url = {}, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_a_handle_is_downloaded_once_and_its_config_worked_out(hub, monkeypatch):
    hub.archives["/bert/2"] = saved_model(WEIGHTS)
    bert = loaded(f"{hub.url}/bert/2")
    assert vars(bert.encoder) == vars(toys.CONFIG) | {"hidden_act": "gelu_erf"}
    assert (bert.vocabulary.tokens, bert.vocabulary.do_lower_case) == (toys.TOKENS, False)
    np.testing.assert_equal(bert.weights, WEIGHTS)

    monkeypatch.setitem(SIZES["tfhub"], "mini", f"{hub.url}/bert/2")
    np.testing.assert_equal(loaded("mini", hub="tfhub").weights, WEIGHTS)


def test_each_failure_of_a_handle_has_its_own_message(hub):
    archive = saved_model({"conv/kernel": np.zeros(3, np.float32)})
    hub.archives |= {"/other": archive, "/cut": archive[:-200]}
    messages = {"other": "not a BERT", "cut": "download a whole model", "absent": "no model at"}
    for path, message in messages.items():
        with pytest.raises(TfbertError, match=message):
            loaded(f"{hub.url}/{path}")
