"""model.onnx alone, fed as another language would feed it, against its run in Keras and NumPy."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import tokenizers
from onnx.reference import ReferenceEvaluator

import tfbert
from tests import toy_runs, toys
from tests.exports.onnx_helpers import exported, needs_reference_evaluator
from tests.pretrained.families import models
from tests.toy_runs import NAMES, PRICE, SAME, TEA, TOPICS, make_run
from tfbert.models.run.storage import save_model
from tfbert.runtime.model_config import HeadConfig
from tfbert.runtime.ngram_features import KEY_LIMIT, compute_ngram_keys, count_ngram_features
from tfbert.runtime.ngram_model import NgramModel
from tfbert.runtime.serving import ServedModel
from tfbert.runtime.task import Task
from tfbert.runtime.tokenizer import build_tokenizer
from tfbert.runtime.trained_task import EncoderPart

pytestmark = pytest.mark.filterwarnings("ignore:Cut ")

RNG = np.random.default_rng(0)
WORD_COUNTS = (0, 1, 3, 3, 7, 13, 14, 15, 40, 700)  # the last is more than the model's positions
TEXTS = [" ".join(RNG.choice(toys.FILLERS, count)) for count in WORD_COUNTS]
TEXTS.append("the [SEP] tea")

MANY = Task("many", classes=tuple(f"c{index:03}" for index in range(1000)))
TICKET = Task("ticket", text=("a", "b", "c"), classes=("x", "y"), thresholds=(0.9, 0.1))
TASKS = (
    replace(TEA, clean="none"),
    SAME,
    TICKET,
    TOPICS,
    replace(PRICE, label_range=(28.0, 31.0)),
    MANY,
)


@pytest.fixture(autouse=True)
def _more_heads(monkeypatch):
    monkeypatch.setitem(toy_runs.HEADS, "many", HeadConfig("many", 1000))
    monkeypatch.setitem(toy_runs.HEADS, "ticket", HeadConfig("ticket", 2))


def make_ngram_model(column_count, output_count, **fields):
    """Random weights for half of the texts' n-grams. A third of those are common."""
    rng = np.random.default_rng(output_count)
    tokens = build_tokenizer(toys.VOCABULARY)(TEXTS)
    used_keys = np.unique(compute_ngram_keys(tokens) % KEY_LIMIT)[::2]
    keys = np.concatenate([used_keys, np.arange(KEY_LIMIT - 1000, KEY_LIMIT + 1)])
    is_common = np.isin(keys, used_keys[::3])
    idf = np.where(is_common, 1.5, 8).astype(np.float32)
    feature_count = count_ngram_features(keys, column_count)
    has_weight = rng.random((feature_count, output_count)) < max(0.05, 2 / output_count)
    return NgramModel(
        keys=keys,
        idf=idf,
        symmetric=False,
        starts=np.append(0, has_weight.sum(axis=1).cumsum()),
        scales=rng.random(feature_count, np.float32) / 50,
        outputs=has_weight.nonzero()[1].astype(np.uint16),
        weights=rng.integers(-127, 128, has_weight.sum(), np.int8),
        bias=rng.normal(size=output_count),
        encoder_weight=0.9,
        ngram_weight=0.6,
        shift=rng.normal(size=output_count),
        **fields,
    )


def make_ensemble_run(tasks, ngram_fields=None, **options):
    model = toys.loaded(make_run(tasks=tasks, **options))
    trained_tasks = []
    for trained, head in zip(model.trained_tasks, model.config.heads, strict=True):
        if not head.per_token:
            ngrams = make_ngram_model(len(trained.task.text), head.outputs, **ngram_fields or {})
            trained = replace(trained, ngram_model=ngrams, encoder_part=EncoderPart((), {}))
        trained_tasks.append(trained)
    return save_model(model.run, model.with_tasks(trained_tasks)).folder


def make_rows(task):
    columns = [np.roll(TEXTS, 3 * index).tolist() for index in range(len(task.text))]
    return list(zip(*columns, strict=True))


def encode(folder, rows):
    """Returns a padded batch from the `tokenizers` library, with no truncation."""
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    if len(rows[0]) <= 2:
        encodings = [tokenizer.encode(*row) for row in rows]
        ids = [encoding.ids for encoding in encodings]
        segments = [encoding.type_ids for encoding in encodings]
    else:
        ids = [tokenizer.encode(first).ids for first, *_ in rows]
        for row_ids, (_, *others) in zip(ids, rows, strict=True):
            row_ids += [id for text in others for id in tokenizer.encode(text).ids[1:]]
        segments = [[0] * len(row_ids) for row_ids in ids]
    masks = [[1] * len(row_ids) for row_ids in ids]
    width = max(map(len, ids)) + 2
    lists = {"input_ids": ids, "attention_mask": masks, "token_type_ids": segments}
    return {
        name: np.array([row + [0] * (width - len(row)) for row in values])
        for name, values in lists.items()
    }


def open_graph(folder):
    """Returns a function from rows to the file's outputs by name."""
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    input_names = [value.name for value in session.get_inputs()]
    output_names = [value.name for value in session.get_outputs()]

    def run(rows):
        inputs = encode(folder, rows)
        outputs = session.run(None, {name: inputs[name] for name in input_names})
        return dict(zip(output_names, outputs, strict=True))

    return run


def assert_predicts_as(expected, task, outputs, prefix=""):
    prediction = outputs[f"{prefix}prediction"]
    if task.kind == "regression":
        np.testing.assert_allclose(prediction, expected["prediction"], rtol=1e-5)
        return
    probabilities = expected.filter(like="probability_")
    np.testing.assert_allclose(outputs[f"{prefix}probabilities"], probabilities, atol=2e-5)
    names = np.array(task.classes)
    if task.kind == "multilabel":
        assert [names[mask].tolist() for mask in prediction] == expected["prediction"].tolist()
    else:
        assert names[prediction].tolist() == expected["prediction"].astype(str).tolist()


@pytest.mark.parametrize(
    "options",
    [
        {"truncation": "head+tail", "prefix_id": 9},
        {"truncation": "tail", "config": replace(toys.CONFIG, type_vocab_size=1)},
    ],
)
def test_the_graph_alone_predicts_every_task_of_a_multitask_run(options):
    run = tfbert.load_run(make_ensemble_run((*TASKS, NAMES), **options))
    folder = exported("run")
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    graph = open_graph(folder)
    loaded = tfbert.load_run(folder)
    for task in TASKS:
        rows = make_rows(task)
        expected = run.predict(rows, task=task.name)
        assert_predicts_as(expected, task, graph(rows), prefix=f"{task.name}_")
        found = loaded.predict(rows, task=task.name)
        np.testing.assert_allclose(
            found.select_dtypes(float), expected.select_dtypes(float), rtol=1e-5, atol=2e-5
        )


@needs_reference_evaluator
def test_the_standard_s_own_evaluator_runs_it():
    run = tfbert.load_run(make_ensemble_run((SAME,)))
    folder = exported("run")
    model = onnx.load(folder / "model.onnx")
    assert {opset.domain for opset in model.opset_import} == {"", "ai.onnx.ml"}
    rows = make_rows(SAME)[:6]
    [probabilities] = ReferenceEvaluator(model).run(["probabilities"], encode(folder, rows))
    np.testing.assert_allclose(probabilities, run.predict(rows).iloc[:, 1:], atol=2e-5)


@pytest.mark.parametrize("name", ["roberta", "distilbert", "modernbert"])
def test_a_family_without_segment_ids_finds_the_texts_of_a_pair(name):
    source = models.copied(name, "SequenceClassification")
    rows = [row for row in make_rows(SAME) if "[SEP]" not in "".join(row)]
    expected = tfbert.load_run(source).predict(rows).filter(like="probability_")
    found = open_graph(exported(source))(rows)["probabilities"]
    np.testing.assert_allclose(found, expected, atol=2e-5)


def test_in_int8_with_an_early_exit_a_padded_batch_gives_what_its_rows_give_alone():
    config = replace(toys.CONFIG, hidden_size=64, intermediate_size=128, num_hidden_layers=3)
    exit = {"exit_margin": 0.5, "exit_scale": 2.0}
    make_ensemble_run((TASKS[0],), exit, config=config, scale=0.1, pooling="mean")
    graph = open_graph(exported("run", quantize="int8"))
    rows = make_rows(TEA) + [(text,) for text, _ in toys.reviews(300)]
    together = graph(rows)["logits"]
    alone = np.concatenate([graph([row])["logits"] for row in rows])
    np.testing.assert_allclose(together, alone, rtol=5e-7, atol=2e-6)

    tokens = build_tokenizer(toys.VOCABULARY)([text for (text,) in rows])
    ngram_logits = make_ngram_model(1, 3)([tokens])
    second_best, best = np.sort(ngram_logits)[:, -2:].T
    exits = best - second_best >= 0.5
    assert 0.1 < exits.mean() < 0.9
    has_ngram_logits = np.isclose(together, 2 * ngram_logits, atol=1e-5).all(axis=1)
    assert has_ngram_logits.tolist() == exits.tolist()


def test_a_thousand_classes_stay_sparse_in_the_file():
    run = make_ensemble_run((MANY,))
    with_ngrams = (exported(run) / "model.onnx").stat().st_size
    without = exported(make_run("plain", tasks=(MANY,)), "plain-out") / "model.onnx"
    ngram_model = make_ngram_model(1, 1000)
    dense_bytes = len(ngram_model.scales) * 1000
    assert with_ngrams - without.stat().st_size < dense_bytes / 3


def test_the_graph_abstains_below_its_threshold():
    run = tfbert.load_run(make_run(tasks=TASKS[:1]))
    rows = make_rows(TEA)
    threshold = float(run.predict(rows, min_confidence=0)["confidence"].mean())
    expected = run.predict(rows, min_confidence=threshold)
    abstaining = make_run("abstaining", tasks=(replace(TASKS[0], min_confidence=threshold),))
    outputs = open_graph(exported(abstaining))(rows)
    assert 0 < expected["abstained"].sum() < len(rows)
    assert outputs["abstained"].tolist() == expected["abstained"].tolist()
    np.testing.assert_allclose(outputs["confidence"], expected["confidence"], atol=2e-5)


def test_an_encoder_truncates_as_embed_does():
    expected = tfbert.load_run(make_run(tasks=(SAME,))).embed(make_rows(SAME))
    outputs = open_graph(exported("run", encoder_only=True))(make_rows(SAME))
    np.testing.assert_allclose(outputs["sentence_embedding"], expected, atol=2e-5)
    assert outputs["last_hidden_state"].shape == (len(TEXTS), 16, toys.CONFIG.hidden_size)


@pytest.mark.parametrize("length", [8, 40])
def test_a_loaded_export_takes_another_length(length):
    run = make_ensemble_run((TASKS[0],), prefix_id=9)
    expected, found = (
        tfbert.load_run(source, max_seq_length=length).predict(TEXTS).iloc[:, 1:]
        for source in (run, exported(run))
    )
    np.testing.assert_allclose(found, expected, atol=2e-5)


def test_the_folder_s_examples_are_what_predict_py_gives():
    folder = exported(make_ensemble_run((TEA, SAME, NAMES)))
    model = ServedModel(folder)
    examples = json.loads((folder / "examples.json").read_text())
    assert [example["task"] for example in examples] == ["tea"] * 4 + ["same"] * 4 + ["names"] * 3
    assert len(examples[3]["inputs"]["input_ids"]) > 16
    for example in examples[:8]:
        [result] = model([example["texts"]], example["task"])
        stated = example["outputs"][f"{example['task']}_probabilities"]
        assert stated == pytest.approx(list(result["probabilities"].values()), abs=2e-6)

    readme = Path(folder, "README.md").read_text()
    assert readme.count("Replace each HTML tag") == 1
    assert '[CLS] "a" [SEP] "b" [SEP]' in readme
    assert f"input_ids: {examples[0]['inputs']['input_ids']}" in readme
