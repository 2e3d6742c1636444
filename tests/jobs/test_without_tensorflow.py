"""On a CPU, a small model probes and predicts without TensorFlow, with the results of Keras."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tfbert
from tests import processes
from tests.exports.onnx_helpers import EVERY_KIND, TEXTS, data_for
from tests.toy_runs import make_run

FAMILIES = Path(__file__).parents[1] / "pretrained/families/transformers_made"
SLOW_IMPORTS = ["pandas", "scipy.sparse", "scipy.special", "rich", "huggingface_hub.errors"]

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def with_each_engine(monkeypatch, folder, compute):
    """Returns the results with ONNX Runtime, and those with Keras."""
    with_onnx = compute(tfbert.load_run(folder))
    monkeypatch.setattr("tfbert.models.engines._MAX_SMALL_MODEL_WEIGHTS", 0)
    return with_onnx, compute(tfbert.load_run(folder))


def test_the_commands_and_a_loaded_model_import_only_what_they_need(toy_run, toy_table):
    program = f"""
        import tfbert
        from tfbert.cli import main
        flags = ["--run={toy_run}", "--data={toy_table}"]
        assert main(["predict", *flags, "--output_file=out.csv"]) == 0
        print("imported:", [name for name in {SLOW_IMPORTS} if name in sys.modules])
        assert main(["evaluate", *flags, "--output_file=out.json"]) == 0
        model = tfbert.load_run("{toy_run}")
        model.predict(["good tea"], explain=True)
        model.embed(["good tea"])
        model.embed(["good tea"], pooling="none")
    """
    printed = processes.python(program, without=["tensorflow", "keras", "sklearn", "matplotlib"])
    assert "imported: []" in printed


def test_records_and_a_linear_probe_are_made_as_with_tensorflow_at_hand(toy_model, toy_table):
    flags = [f"--model={toy_model}", f"--data={toy_table}"]
    probe = ["finetune", *flags, "--num_train_steps=0"]
    program = f"""
        from tfbert.cli import main
        assert main(["make_records", *{flags}, "--pretraining", "--output_dir=pretraining"]) == 0
        assert main([*{probe}, "--output_dir=without"]) == 0
    """
    processes.python(program, without=["tensorflow", "keras"])
    assert Path("without/report.html").is_file()
    run = tfbert.finetune(model=toy_model, data=toy_table, num_train_steps=0, output_dir="with")
    pd.testing.assert_frame_equal(
        tfbert.load_run("without").predict(TEXTS), tfbert.load_run(run).predict(TEXTS), atol=1e-4
    )


def test_the_command_hides_libraries_from_keras_and_from_no_one_else():
    program = """
        from tfbert.cli.process import prepare_process
        prepare_process()
        import keras
        print([name in sys.modules for name in ("jax", "sklearn", "matplotlib")])
        import sklearn
    """
    assert processes.python(program) == "[False, False, False]\n"


@pytest.mark.parametrize("options", [{}, {"pooling": "mean", "prefix_id": 1, "head_kind": "bert"}])
def test_both_engines_predict_alike_for_every_task_type(monkeypatch, options):
    def predict(model):
        return [model.predict(data_for(task), task=task.name) for task in EVERY_KIND]

    results = with_each_engine(monkeypatch, make_run(tasks=EVERY_KIND, **options), predict)
    for with_onnx, with_keras in zip(*results, strict=True):
        pd.testing.assert_frame_equal(with_onnx, with_keras, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("family", [None, "distilbert", "roberta", "modernbert", "modernbert-mean"])
def test_both_engines_embed_alike_by_every_pooling(monkeypatch, family):
    def embed(model):
        vectors = [model.embed(TEXTS, pooling=name) for name in (None, "mean", "cls", "pooler")]
        vectors.append(model.embed(TEXTS, layers=[0, -1]))
        return [*vectors, np.concatenate(model.embed(TEXTS, pooling="none"))]

    folder = FAMILIES / family / "SequenceClassification" if family else make_run()
    if family:
        folder = copy_with_tokenizer(folder)
    for with_onnx, with_keras in zip(*with_each_engine(monkeypatch, folder, embed), strict=True):
        np.testing.assert_allclose(with_onnx, with_keras, atol=1e-4)


def copy_with_tokenizer(folder):
    copy = Path("model")
    copy.mkdir()
    for file in [*folder.iterdir(), *folder.parent.glob("tokenizer*")]:
        (copy / file.name).write_bytes(file.read_bytes())
    return copy
