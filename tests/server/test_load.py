"""Batching, limits and the API key. A text can hold the model up, so no test depends on timing."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests import toys
from tests.server.clients import read_answer, serve_in_thread, wait_until
from tfbert.runtime.server.batcher import Batcher
from tfbert.runtime.serving import ServedModel

pytestmark = pytest.mark.filterwarnings("ignore:Cut ")
TEXTS = [text for text, _ in toys.reviews(12)]


class SlowModel(ServedModel):
    """Waits at a text that starts with "hold" until it is released, and fails on "private"."""

    def __init__(self, folder):
        super().__init__(folder)
        self.is_holding = threading.Event()
        self.released = threading.Event()
        self.batches = []

    def run(self, inputs, options):
        [texts] = inputs.groups[0].texts or [[]]
        self.batches.append(texts)
        if any(text.startswith("hold") for text in texts):
            self.is_holding.set()
            assert self.released.wait(60)
        if "private" in texts:
            raise RuntimeError(f"cannot read {texts}")
        return super().run(inputs, options)


@pytest.fixture
def model(tea_export):
    return SlowModel(tea_export)


@pytest.fixture
def queued(monkeypatch):
    """The future of every request that has reached a queue."""
    futures = []
    submit = Batcher.submit

    def note_request(batcher, request, size):
        future = submit(batcher, request, size)
        futures.append(future)
        return future

    monkeypatch.setattr(Batcher, "submit", note_request)
    return futures


def post_while_busy(client, model, queued, requests):
    """Queues the requests while the model is held up, releases it, and returns their answers."""
    with ThreadPoolExecutor(len(requests) + 1) as pool:
        pool.submit(client.post, ["hold"])
        assert model.is_holding.wait(60)
        model.batches.clear()
        futures = [pool.submit(client.post, *request) for request in requests]
        wait_until(lambda: len(queued) == len(requests) + 1)
        model.released.set()
    return [future.result() for future in futures]


def test_what_arrives_while_the_model_is_busy_is_one_batch(model, tea_model, queued):
    requests = [(TEXTS[:1],), ([],), (TEXTS[1:4],), *(([text],) for text in TEXTS[4:])]
    with serve_in_thread(model) as client:
        answers = post_while_busy(client, model, queued, requests)
    assert [sorted(batch) for batch in model.batches if batch] == [sorted(TEXTS)]
    for (texts,), answer in zip(requests, answers, strict=True):
        expected = [pytest.approx(each["probabilities"], abs=1e-5) for each in tea_model(texts)]
        assert [each["probabilities"] for each in answer.body] == expected


def test_each_request_of_a_batch_keeps_its_own_form_and_options(model, queued):
    requests = [(["tea"],), (["tea"], "top_k=1"), ({"inputs": "tea"},), ({"inputs": ["tea"]},)]
    with serve_in_thread(model) as client:
        answers = post_while_busy(client, model, queued, requests)
        assert [answer.body for answer in answers] == [client.post(*r).body for r in requests]


def test_a_request_that_fails_takes_no_other_with_it_and_its_text_is_not_logged(
    model, queued, caplog
):
    texts = [*TEXTS[:3], "private", *TEXTS[3:6]]
    with serve_in_thread(model) as client:
        answers = post_while_busy(client, model, queued, [([text],) for text in texts])
        assert client.read_metric("tfbert_rows_total") == 7  # with the one that held it up
    assert [answer.status for answer in answers] == [200, 200, 200, 500, 200, 200, 200]
    assert "RuntimeError" in caplog.text
    assert "private" not in caplog.text


@pytest.mark.parametrize(
    "large",
    [(["hold"] * 33,), (["hold" + " tea" * 5000],), (["hold"], "explain=true")],
    ids=["rows", "bytes", "explain"],
)
def test_large_requests_hold_up_no_small_one(model, large):
    with serve_in_thread(model, max_large_requests=1) as client, ThreadPoolExecutor() as pool:
        held = pool.submit(client.post, *large)
        assert model.is_holding.wait(60)
        statuses = [client.post(["tea"]).status, client.post(*large).status]
        model.released.set()
        assert [*statuses, held.result().status] == [200, 429, 200]


def test_a_large_request_is_dropped_when_its_client_disconnects(model, queued):
    with serve_in_thread(model) as client, ThreadPoolExecutor() as pool:
        pool.submit(client.post, ["hold"] * 33)
        assert model.is_holding.wait(60)
        with client.connect() as connection:
            connection.request("POST", "/predict", json.dumps(["abandoned"] * 33))
            wait_until(lambda: len(queued) == 2)
        wait_until(queued[1].cancelled)
        model.released.set()
        assert client.post(["tea"] * 33).status == 200
    assert not any("abandoned" in batch for batch in model.batches)


def test_the_deadline_of_a_shutdown_refuses_the_requests_that_are_left(model, queued):
    with ThreadPoolExecutor() as pool:
        with serve_in_thread(model, shutdown_seconds=0.1) as client:
            held = [pool.submit(client.post, ["hold"] * 33) for _ in range(3)]
            wait_until(lambda: len(queued) == 3)
        model.released.set()  # only after the server has ended
    assert [future.result().status for future in held] == [503] * 3


def test_a_full_queue_refuses_at_once_and_stays_healthy(model, queued):
    with serve_in_thread(model, max_requests=3) as client, ThreadPoolExecutor() as pool:
        held = [pool.submit(client.post, ["hold"]) for _ in range(3)]
        wait_until(lambda: len(queued) == 3)
        refused = client.post(["tea"])
        health = client.get("/health")
        model.released.set()
        assert [future.result().status for future in held] == [200] * 3
        assert client.post(["tea"]).status == 200
    assert (refused.status, refused.body["error_type"], health.status) == (429, "Overloaded", 200)
    assert refused.headers["retry-after"] == "1"


def test_sizes_past_the_limits_are_refused_before_the_body_ends(tea_model):
    with serve_in_thread(tea_model, max_body_bytes=100, max_rows=3) as client:
        assert client.post(["tea"] * 3).status == 200
        assert client.post(["tea"] * 4).status == 413
        assert client.call("POST", "/predict", **{"Content-Length": "101"}).status == 413
        with client.connect() as connection:
            connection.putrequest("POST", "/predict")
            connection.putheader("Transfer-Encoding", "chunked")
            connection.endheaders(b"65\r\n" + b" " * 101 + b"\r\n")
            assert read_answer(connection).status == 413


def test_a_body_that_never_comes_gives_up_its_place(tea_model):
    with serve_in_thread(tea_model, max_body_seconds=0.2, max_requests=1) as client:
        assert client.call("POST", "/predict", b"[", **{"Content-Length": "9"}).status == 408
        assert client.post(["tea"]).status == 200


def test_the_api_key_guards_all_that_tells_of_the_model(tea_model):
    routes = [("POST", "/predict"), ("POST", "/"), ("GET", "/info"), ("GET", "/metrics")]
    with serve_in_thread(tea_model, api_key="secret") as client:
        for method, path in routes:
            body = json.dumps(["tea"]) if method == "POST" else None
            assert client.call(method, path, body).status == 401
            for header, status in [("Bearer secret", 200), ("Bearer secre", 401), ("é", 401)]:
                assert client.call(method, path, body, Authorization=header).status == status
        for path in ("/health", "/", "/openapi.json"):
            assert client.get(path).status == 200
