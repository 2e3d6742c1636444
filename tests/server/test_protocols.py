"""What the server's routes take and give."""

import json
from dataclasses import replace

import numpy as np
import pytest
from huggingface_hub import InferenceClient
from huggingface_hub.errors import HfHubHTTPError
from scipy.special import softmax

from tests.exports.onnx_helpers import EVERY_KIND, PAIRS, TEXTS, data_for, exported
from tests.server.clients import serve_in_thread
from tests.toy_runs import TEA, make_run
from tfbert.runtime.serving import ServedModel

pytestmark = pytest.mark.filterwarnings("ignore:Cut ")


@pytest.fixture(scope="module")
def tea(tea_model):
    with serve_in_thread(tea_model) as client:
        yield client


@pytest.fixture(scope="module")
def every_kind(every_kind_model):
    with serve_in_thread(every_kind_model) as client:
        yield client


def rank(result):
    ranked = sorted(result["probabilities"].items(), key=lambda item: -item[1])
    return [{"label": label, "score": pytest.approx(score, abs=1e-5)} for label, score in ranked]


@pytest.mark.parametrize("task", EVERY_KIND, ids=lambda task: task.name)
def test_rows_get_what_the_python_model_gives(every_kind, every_kind_model, task):
    rows = data_for(task)
    assert every_kind.post(rows, f"task={task.name}").body == every_kind_model(rows, task.name)


def test_without_a_task_a_row_gets_all_that_it_has_texts_for(every_kind, every_kind_model):
    rows = [{"text": "great tea", "a": "tea", "b": "jam"}]
    [result] = every_kind.post(rows).body
    assert [result] == every_kind_model(rows)
    assert {"tea_prediction", "same_prediction", "price_prediction"} <= set(result)


def test_the_url_has_the_options(tea, tea_model):
    answer = tea.post(TEXTS, "top_k=2&min_confidence=0.6&explain=True")
    assert answer.body == tea_model(TEXTS, top_k=2, min_confidence=0.6, explain=True)


def test_odd_but_valid_bodies_are_read(tea, tea_model):
    assert tea.post([]).body == []
    assert tea.post(b'\xef\xbb\xbf["tea \\ud83d", null]').body == tea_model(["tea \ufffd", ""])


def test_inputs_get_sorted_labels_and_scores(tea, tea_model):
    first, second = map(rank, tea_model(TEXTS[:2]))
    assert tea.post({"inputs": TEXTS[0], "truncate": True}).body == first
    assert tea.post({"inputs": [[TEXTS[0]], [TEXTS[1]]]}).body == [first, second]
    assert tea.post({"inputs": TEXTS[:2]}).body == [first, second]  # this model reads no pairs

    raw = tea.post({"inputs": TEXTS[0], "raw_scores": True}).body
    assert softmax([each["score"] for each in raw]).tolist() == [each["score"] for each in first]


def test_inputs_take_pairs_and_other_task_types(every_kind, every_kind_model):
    first, second = map(rank, every_kind_model(PAIRS[:2], "same"))
    assert every_kind.post({"inputs": PAIRS[0]}, "task=same").body == first
    assert every_kind.post({"inputs": PAIRS[:2]}, "task=same").body == [first, second]

    [topics] = every_kind_model(["tea"], "topics")
    assert every_kind.post({"inputs": "tea"}, "task=topics").body == rank(topics)
    [price] = every_kind_model(["tea"], "price")
    expected = [{"label": "price", "score": pytest.approx(price["prediction"])}]
    assert every_kind.post({"inputs": "tea"}, "task=price").body == expected


def test_the_first_label_is_the_prediction_and_says_whether_it_abstained():
    model = ServedModel(exported(make_run(tasks=(replace(TEA, thresholds=(0.001, 1, 1)),))))
    results = model(TEXTS)
    assert any(result["prediction"] != rank(result)[0]["label"] for result in results)
    threshold = float(np.mean([each["probabilities"][each["prediction"]] for each in results]))
    with serve_in_thread(model) as client:
        rows = client.post({"inputs": TEXTS}, f"min_confidence={threshold}").body
    assert [row[0]["label"] for row in rows] == [result["prediction"] for result in results]
    abstained = [result["abstained"] for result in model(TEXTS, min_confidence=threshold)]
    assert [row[0]["abstained"] for row in rows] == abstained
    assert len(set(abstained)) == 2


@pytest.mark.parametrize("path", ["", "/predict"])
def test_hugging_face_s_client_classifies(tea_model, path):
    with serve_in_thread(tea_model, api_key="secret") as server:
        client = InferenceClient(server.url + path, token="secret")
        scores = client.text_classification("great tea", top_k=2)
        with pytest.raises(HfHubHTTPError, match="401"):
            InferenceClient(server.url + path, token="wrong").text_classification("great tea")
    expected = rank(tea_model(["great tea"])[0])[:2]
    assert [{"label": each.label, "score": each.score} for each in scores] == expected


@pytest.mark.parametrize(
    ("body", "query", "status", "cause"),
    [
        (b"tea", "", 400, "not JSON"),
        (b'["\xff"]', "", 400, "UTF-8"),
        (b"[" * 100_000, "", 400, "nested deeper"),
        ({"text": "tea"}, "", 422, "Send a list of rows"),
        ([{"body": "tea"}], "task=tea", 422, "no key 'text'"),
        ([["tea", "jam"]], "task=tea", 422, "single texts"),
        (["tea"], "task=coffee", 422, "no task 'coffee'"),
        (["tea"], "topk=2", 422, "no parameter 'topk'"),
        (["tea"], "top_k=two", 422, "a whole number"),
        (["tea"], "min_confidence=nan", 422, "from 0 to 1"),
        (["tea"], "task=price&top_k=2", 422, "drop top_k"),
        (["tea"], "task=names&explain=1", 422, "no explain"),
        ({"inputs": "tea"}, "", 422, "?task=NAME"),
        ({"inputs": "tea"}, "task=names", 422, "no labels with scores"),
        ({"inputs": "tea", "parameters": {"top_k": [1]}}, "task=tea", 422, "whole number"),
        (
            {"inputs": "tea", "parameters": {"function_to_apply": "sigmoid"}},
            "task=tea",
            422,
            "soft",
        ),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_is_told_the_cause(every_kind, body, query, status, cause):
    answer = every_kind.post(body, query)
    assert answer.status == status
    assert cause in answer.body["error"]


def test_an_encoder_gives_embeddings():
    model = ServedModel(exported(make_run(), encoder_only=True))
    with serve_in_thread(model) as client:
        assert client.post(TEXTS).body == model(TEXTS)


def test_info_has_the_ids_the_tasks_and_the_limits(tea, tea_export):
    info = tea.get("/info").body
    assert info["id"] == json.loads((tea_export / "export.json").read_text())["id"]
    assert info["tasks"][0]["classes"] == ["bad", "fair", "good"]
    assert info["scores"]["dev"]["tea"] == {"accuracy": 0.25}
    assert info["limits"]["max_rows"] == 1024
    assert str(tea_export.parent) not in json.dumps(info)


def test_the_metrics_count_requests_classes_and_abstentions(tea_model):
    best = [max(result["probabilities"].values()) for result in tea_model(TEXTS)]
    threshold = float(np.mean(best))
    with serve_in_thread(tea_model) as client:
        results = client.post(TEXTS, f"min_confidence={threshold}").body
        client.post(b"tea")
        predictions = [result["prediction"] for result in results]
        for label in TEA.classes:
            count = client.read_metric("tfbert_predictions_total", task="tea", label=label)
            assert count == predictions.count(label)
        assert client.read_metric("tfbert_abstained_total") == predictions.count(None) > 0
        assert client.read_metric("tfbert_rows_total") == len(TEXTS)
        assert client.read_metric("tfbert_requests_total", status="400") == 1
        assert client.read_metric("tfbert_request_duration_seconds_count") == 1


def test_the_openapi_description_has_the_real_routes_and_parameters(tea):
    paths = tea.get("/openapi.json").body["paths"]
    assert set(paths) == {"/predict", "/health", "/info", "/metrics"}
    for path in set(paths) - {"/predict"}:
        assert tea.get(path).status == 200
    described = ", ".join(each["name"] for each in paths["/predict"]["post"]["parameters"])
    assert tea.post(["tea"], "other=1").body["error"].endswith(f"are: {described}.")


def test_the_page_loads_nothing_from_elsewhere_and_writes_no_html(tea):
    page = tea.get("/")
    assert page.headers["content-security-policy"].startswith("default-src 'none'")
    assert "://" not in page.body
    assert "innerHTML" not in page.body
