"""An ONNX export's predict.py, as a module and as a command."""

import json
import os
import select
import subprocess
import sys
import venv
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distribution
from pathlib import Path

import pandas as pd
import pytest
from packaging.requirements import Requirement

import tfbert
from tests import processes, toys
from tests.exports.onnx_helpers import EVERY_KIND, assert_same, data_for, exported
from tests.toy_runs import (
    SAME,
    SHORT,
    TEA,
    make_run,
    printed_code,
)
from tfbert.runtime.serving import ServedModel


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
    assert {"tea_prediction", "price_prediction"} < set(json.loads(output("out/predict.py", "jam")))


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
        ([{"body": "a"}], None, "no task: tea reads 'text'; same reads"),
        (["a"], "other", "no task 'other'"),
    ],
)
def test_other_input_gets_a_message(data, task, message):
    with pytest.raises(tfbert.TfbertError, match=message):
        ServedModel(exported(make_run(tasks=(TEA, SAME))))(data, task)


def test_a_missing_text_is_empty_and_half_an_emoji_is_mended():
    model = ServedModel(exported(make_run()))
    assert model([None, float("nan"), "tea \ud83d"]) == model(["", "", "tea \ufffd"])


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


def test_a_worker_that_is_forked_after_loading_answers_and_ends(command):
    command("export", "--run", make_run(), "--format=onnx", "--output_dir=out")
    program = """
        import os, signal, sys, time
        os.environ.pop("ORT_DISABLE_TELEMETRY", None)
        sys.path.insert(0, "out")
        import predict, tfbert_serving.onnx_engine

        # As for a wide model, whose session has threads.
        assert tfbert_serving.onnx_engine._MAX_NARROW_WIDTH
        tfbert_serving.onnx_engine._MAX_NARROW_WIDTH = 0
        model = predict.load("out", threads=2)
        expected = model(["great tea"] * 99)
        time.sleep(0.3)
        if not os.fork():
            signal.alarm(20)
            is_same = model(["great tea"] * 99) == expected
            del model
            sys.exit(not is_same)
        print(os.wait()[1])
    """
    assert processes.python(program, ["tensorflow"]) == "0\n"
