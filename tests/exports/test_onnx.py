"""An ONNX export against its run, whose Keras model shares no arithmetic with it."""

import json
import os
import select
import shutil
import subprocess
import sys
import venv
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
import tokenizers
from onnx.reference import ReferenceEvaluator
from packaging.requirements import Requirement

import tfbert
from tests import processes, toys
from tests.pretrained.families import models
from tests.toy_runs import (
    ANSWER,
    AWKWARD,
    NAMES,
    PRICE,
    SAME,
    SHORT,
    TEA,
    TOPICS,
    make_run,
    printed_code,
)
from tfbert.runtime.serving import ServedModel

TEXTS = [*SHORT, *AWKWARD]
PAIRS = list(zip(TEXTS, reversed(TEXTS), strict=True))
EVERY_KIND = (TEA, SAME, PRICE, TOPICS, NAMES, ANSWER)


def exported(run, folder="out", **flags):
    return tfbert.export(tfbert.ExportSettings(run=run, format="onnx", output_dir=folder, **flags))


def data_for(task):
    return PAIRS if task.text[1:] else TEXTS


def assert_same(answers, frame):
    """predict.py's dicts and `predict`'s table."""
    found = pd.json_normalize(answers, max_level=1)
    found.columns = found.columns.str.replace("probabilities.", "probability_")
    pd.testing.assert_frame_equal(found, frame, atol=2e-5, rtol=2e-5)


@pytest.mark.parametrize(
    ("tasks", "options"),
    [
        (EVERY_KIND, {}),
        (EVERY_KIND, {"pooling": "mean", "head_kind": "mlp", "prefix_id": 9}),
        (EVERY_KIND, {"pooling": "cls", "head_kind": "bert", "truncation": "tail"}),
        # With no head that reads every token, the last block runs at [CLS] alone.
        ((TEA, SAME), {}),
        ((SAME,), {"pooling": "cls", "config": replace(toys.CONFIG, hidden_act="gelu_erf")}),
    ],
)
def test_every_kind_head_and_pooling_answers_as_the_run_does(tasks, options):
    run = tfbert.load_run(make_run(tasks=tasks, **options))
    alone, ours = ServedModel(folder := exported("run")), tfbert.load_run(folder)
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    assert alone.tasks == ours.tasks == run.tasks
    for task in tasks:
        expected = run.predict(data := data_for(task), task=task.name)
        assert_same(alone(data, task.name), expected)
        assert_same(alone(data[2:3], task.name), expected[2:3].reset_index(drop=True))
        pd.testing.assert_frame_equal(ours.predict(data, task=task.name), expected, atol=2e-5)
        assert alone([], task.name) == []
    if NAMES in tasks:
        words = [text.split() for text in SHORT]
        assert_same(alone(words, "names"), run.predict(words, task="names"))


@pytest.mark.parametrize(("name", "head"), models.MODELS)
def test_every_family_gives_its_keras_model_s_outputs(name, head):
    texts = [*TEXTS, "tea " * 40]  # beyond ModernBERT's local window
    run = tfbert.load_run(source := models.copied(name, head))
    if run.tasks:
        data = list(zip(texts, texts[::-1], strict=True)) if "Question" in head else texts
        assert_same(ServedModel(exported(source))(data), run.predict(data))
        assert len(ServedModel(exported(source, "small", quantize="int8"))(data)) == len(data)
    folder = exported(source, "encoder", encoder_only=True)
    found = [each["embedding"] for each in ServedModel(folder)(texts)]
    np.testing.assert_allclose(found, run.embed(texts), atol=2e-5)
    by_token = (model.embed(texts, pooling="none") for model in (tfbert.load_run(folder), run))
    pd.testing.assert_frame_equal(*map(pd.concat, by_token), atol=5e-5)


def test_an_encoder_keeps_its_run_s_clean_up_and_pooling(refused):
    expected = tfbert.load_run(make_run()).embed(TEXTS)
    model = tfbert.load_run(folder := exported("run", encoder_only=True))
    np.testing.assert_allclose(model.embed(TEXTS), expected, atol=2e-5)
    found = [each["embedding"] for each in ServedModel(folder)(TEXTS)]
    np.testing.assert_allclose(found, expected, atol=2e-5)
    with pytest.raises(tfbert.TfbertError, match="by its own pooling"):
        model.embed(TEXTS, pooling="cls")
    with pytest.raises(tfbert.TfbertError, match="holds only an encoder"):
        model.predict(TEXTS)


@pytest.mark.parametrize("quantize", ["none", "int8"])
def test_another_runtime_needs_only_the_graph_and_tokenizer_json(quantize):
    run = tfbert.load_run(make_run(tasks=(SAME,), scale=0.2))
    folder, pairs = exported("run", quantize=quantize), [("The tea.", "jam"), ("okay", "is stale")]
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.enable_padding(length=100)  # longer than the run's records
    encoded = tokenizer.encode_batch(pairs)
    names = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    inputs = {k: np.array([getattr(each, v) for each in encoded]) for k, v in names.items()}
    graph = onnx.load(folder / "model.onnx")
    assert {node.domain for node in graph.graph.node} == {""}
    [logits] = ReferenceEvaluator(graph).run(["logits"], inputs)
    chances = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    tolerance = 1e-5 if quantize == "none" else 0.01
    np.testing.assert_allclose(chances, run.predict(pairs).iloc[:, 1:], atol=tolerance)
    assert json.loads((folder / "labels.json").read_text()) == {"logits": ["0", "1"]}


def test_the_last_block_has_no_product_for_each_token_and_int8_cannot_overflow():
    graph = onnx.load(exported(make_run(), quantize="int8") / "model.onnx").graph
    constants = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
    kernels = [constants[node.input[1]] for node in graph.node if node.op_type == "MatMulInteger"]
    assert len(kernels) == 6 * (toys.CONFIG.num_hidden_layers - 1)
    # Without VNNI, two products with a uint8 are summed in an int16.
    assert 2**14 < 2 * 255 * max(int(abs(each).max()) for each in kernels) < 2**15
    [words] = [each for each in constants.values() if each.shape == (len(toys.TOKENS), 16)]
    assert words.dtype == np.int8


def test_int8_scores_itself_on_dev_as_evaluate_does(command, toy_run, toy_records):
    printed = command(
        "export", "--run", toy_run, "--format=onnx", "--quantize=int8", "--output_dir=out"
    )
    dev = pd.read_parquet(toy_records / "label/dev.parquet")
    ours, theirs = (
        tfbert.evaluate(tfbert.EvaluateSettings(run=each, data=dev))["label"]["accuracy"]
        for each in ("out", toy_run)
    )
    assert theirs > 0.8
    assert f"on {len(dev)} dev rows: accuracy {ours:.4f} in int8 and {theirs:.4f} in" in " ".join(
        printed.split()
    )
    assert "warning" not in printed


def test_a_loss_in_int8_is_warned_of(command, toy_run, toy_records, monkeypatch):
    flags = "--records", toy_records, "--num_train_steps=0", "--ngrams=false", "--output_dir=run"
    command("finetune", "--model", toy_run, *flags)
    monkeypatch.setattr("tfbert.models.onnx.int8._MAX_INT8", 0.4)  # every weight rounds to 0
    printed = command("export", "--run=run", "--format=onnx", "--quantize=int8")
    assert "warning: The task loses 0." in printed


def test_a_run_of_release_1_is_scored_on_its_records_if_they_are_there(command):
    released = Path(__file__).parents[1] / "released/v1"
    flags = "export", "--run", released / "run", "--format=onnx", "--quantize=int8"
    assert "No dev rows of tea, same, score were found" in command(*flags)
    shutil.copytree(released / "records", "records")
    printed = command(*flags)
    assert "tea, on " in printed
    assert "No dev rows" not in printed


def environment_with_only(requirements):
    """Its Python finds those packages, and what they require, and nothing else."""
    venv.create("bare", symlinks=True)
    [packages] = Path("bare").glob("lib/python*/site-packages")
    waiting = list(map(Requirement, requirements))
    while waiting:
        installed = distribution((wanted := waiting.pop()).name)
        assert installed.version in wanted.specifier
        needs = map(Requirement, installed.requires or ())
        for top in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
            if not (packages / top).exists():
                (packages / top).symlink_to(installed.locate_file(top))
                waiting += [r for r in needs if not r.marker or r.marker.evaluate({"extra": ""})]
    return str(Path("bare/bin/python").absolute())


def test_the_folder_answers_where_only_its_requirements_are_installed(command):
    run = tfbert.load_run(make_run(tasks=EVERY_KIND))
    printed = command("export", "--run=run", "--format=onnx", "--output_dir=out")
    requirements = Path("out/requirements.txt").read_text().split()
    assert [Requirement(each).name for each in requirements] == [
        "numpy",
        "onnxruntime",
        "tokenizers",
    ]
    python = environment_with_only(requirements)

    def output(*arguments, given="", status=0):
        done = subprocess.run([python, "-E", *arguments], input=given.encode(), capture_output=True)
        assert done.returncode == status, done.stderr.decode()
        return (done.stderr if status else done.stdout).decode()

    for absent in ("tfbert", "pandas", "scipy", "tensorflow"):
        assert "No module named" in output("-c", f"import {absent}", status=1)
    data = {task.name: data_for(task) for task in EVERY_KIND}
    program = f"import json\nprint(json.dumps({{k: model(v, k) for k, v in {data!a}.items()}}))"
    # Windows has no fcntl, which tfbert's own writing of files needs.
    prelude = "import sys; sys.modules['fcntl'] = None"
    found = json.loads(output("-c", "\n".join([prelude, printed_code(printed), program])))
    for task, given in data.items():
        assert_same(found[task], run.predict(given, task=task))

    lines = output("out/predict.py", "--task=same", given="\ufeffthé\tjam\r\nokay\t\n").splitlines()
    assert_same(
        list(map(json.loads, lines)), run.predict([("thé", "jam"), ("okay", "")], task="same")
    )
    assert_same(
        [json.loads(output("out/predict.py", "--task=tea", "jam"))],
        run.predict(["jam"], task="tea"),
    )
    assert "has several tasks" in output("out/predict.py", "jam", status=2)


def test_the_verbs_take_an_export_and_load_no_tensorflow(command, toy_run, toy_table):
    program = f"""
        import tfbert
        from tfbert.cli import main
        assert main(["export", "--run={toy_run}", "--format=onnx", "--output_dir=out"]) == 0
        given = ["--run=out", "--data={toy_table}"]
        assert main(["predict", *given, "--top_k=2", "--output_file=ours.csv"]) == 0
        assert main(["evaluate", *given, "--output_file=ours.json"]) == 0
        print(tfbert.load_run("out").predict(["great fresh tea"])["prediction"][0])
    """
    assert processes.python(program, without=["tensorflow", "keras"]).endswith("good\n")
    given = "--run", toy_run, "--data", toy_table
    command("predict", *given, "--top_k=2", "--output_file=theirs.csv")
    command("evaluate", *given, "--output_file=theirs.json")
    pd.testing.assert_frame_equal(pd.read_csv("ours.csv"), pd.read_csv("theirs.csv"), atol=1e-5)
    ours, theirs = (json.loads(Path(f"{n}.json").read_text())["label"] for n in ("ours", "theirs"))
    assert ours == pytest.approx(theirs, abs=1e-5)


def test_threads_share_one_model_and_many_texts_keep_their_order(toy_run):
    texts = [text for text, _ in toys.reviews(2500)]
    expected, model = (
        tfbert.load_run(toy_run).predict(texts),
        ServedModel(exported(toy_run), threads=3),
    )
    assert_same(model(iter(texts)), expected)
    with ThreadPoolExecutor(8) as pool:
        parts = pool.map(model, (texts[n : n + 100] for n in range(0, len(texts), 100)))
    assert_same([each for part in parts for each in part], expected)


@pytest.mark.parametrize(
    ("data", "task", "message"),
    [
        ("tea", "tea", "Give a list of texts, and not a str"),
        (pd.DataFrame({"text": ["tea"]}), "tea", "not a DataFrame"),
        ([("a", "b")], "tea", "a list of single texts"),
        (["a", ("a", "b")], "same", "a list of pairs"),
        ([{"text": {"a": 1}}], "tea", "Give each text as a string"),
        (["a"], None, "several tasks. Its tasks are: tea, same"),
        (["a"], "other", "no task 'other'"),
    ],
)
def test_other_input_gets_a_message(data, task, message):
    with pytest.raises(tfbert.TfbertError, match=message):
        ServedModel(exported(make_run(tasks=(TEA, SAME))))(data, task)


def test_a_missing_text_is_empty_and_half_an_emoji_is_mended():
    model = ServedModel(exported(make_run()))
    assert model([None, float("nan"), "tea \ud83d"]) == model(["", "", "tea \ufffd"])


def test_what_an_export_cannot_do_is_refused(refused, toy_table):
    folder, use = exported(make_run()), ("--run=out", "--data", toy_table)
    assert "needs --format onnx" in refused(
        "export", "--run=run", "--format=savedmodel", "--quantize=int8"
    )
    assert "is an export itself" in refused("export", "--run=out", "--format=huggingface")
    assert "only for serving" in refused("finetune", "--model=out", "--data", toy_table)
    assert "never replaces an input" in refused(
        "predict", *use, "--output_file=out/labels.json", "--overwrite"
    )
    for use_it in (
        lambda: tfbert.load_run(folder).keras_model,
        lambda: tfbert.load_encoder(folder),
    ):
        with pytest.raises(tfbert.TfbertError, match="is an ONNX export"):
            use_it()
    (folder / "model.onnx").write_bytes((folder / "model.onnx").read_bytes()[:-9])
    assert "model.onnx is missing, damaged" in refused("evaluate", *use)


@pytest.mark.parametrize("options", [{}, {"pooling": "mean", "head_kind": "bert"}])
def test_in_int8_a_text_gets_the_same_answer_alone_as_among_others(options):
    config = replace(toys.CONFIG, hidden_size=64, intermediate_size=128, num_hidden_layers=3)
    run = make_run(tasks=(TOPICS,), config=config, scale=0.1, **options)
    model, texts = ServedModel(exported(run, quantize="int8")), [t for t, _ in toys.reviews(200)]

    def chances(answers):
        return [list(each["probabilities"].values()) for each in answers]

    together = chances(model([*texts, *AWKWARD]))[:200]
    np.testing.assert_allclose(together, chances(model([t])[0] for t in texts), atol=2e-6)
    exact = tfbert.load_run(run).predict(texts).iloc[:, 1:].to_numpy()
    assert abs(together - exact).mean() < 0.25 * exact.std(axis=0).mean()


def test_a_model_too_large_for_float32_exports_in_int8(command, refused, toy_run, monkeypatch):
    size = (toy_run / "model.safetensors").stat().st_size
    monkeypatch.setattr("tfbert.models.onnx.model._MAX_WEIGHT_BYTES", size // 2)
    flags = "export", "--run", toy_run, "--format=onnx"
    assert "needs --quantize int8" in refused(*flags)
    expected = json.loads((toy_run / "metrics.json").read_text())["dev"]["label"]["accuracy"]
    assert f"and {expected:.4f} in float32" in " ".join(command(*flags, "--quantize=int8").split())


@pytest.mark.parametrize("name", ["model.onnx", "tokenizer.json", "export.json"])
def test_predict_py_checks_its_files(name):
    path = exported(make_run()) / name
    path.write_bytes(path.read_bytes()[:-9] + b" " * 9)
    done = subprocess.run([sys.executable, "out/predict.py", "tea"], capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr.endswith(
        f"{name} is missing, damaged or from another export. Export it again.\n"
    )


def test_predict_py_answers_each_line_of_a_pipe_and_ends_quietly_on_a_closed_one():
    expected = ServedModel(exported(make_run()))(SHORT)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    processes.STARTED.append(child := subprocess.Popen([sys.executable, "out/predict.py"], **pipes))
    for text, answer in zip(SHORT, expected, strict=True):
        os.write(child.stdin.fileno(), f"{text}\n".encode())
        assert select.select([child.stdout], [], [], 60)[0]
        found = json.loads(child.stdout.readline())
        assert found["probabilities"] == pytest.approx(answer["probabilities"], abs=1e-5)
    child.stdout.close()
    os.write(child.stdin.fileno(), b"tea\n")
    assert (child.wait(60), child.stderr.read()) == (0, b"")
