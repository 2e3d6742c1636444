"""What a run leaves for TensorBoard's tabs, read by TensorBoard's own code."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import confusion_matrix, precision_score, recall_score
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugin_util import markdown_to_safe_html
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data
from tensorboard.plugins.pr_curve import metadata
from tensorboard.util.tensor_util import make_ndarray

from tests import toys
from tests.outputs import metrics
from tfbert.reports.tensorboard.dev_pictures import draw_dev_pictures
from tfbert.runtime.activations import softmax
from tfbert.runtime.task import Task


def answers(run):
    return EventAccumulator(str(Path(run, "tensorboard/answers")), {"images": 0}).Reload()


def test_the_pictures_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    labels = rng.choice(4, 300, p=[0.4, 0.3, 0.2, 0.1])
    outputs = rng.normal(size=(300, 4)) + np.eye(4)[labels]
    matrix, *curves = draw_dev_pictures(Task("t", classes=tuple("abcd")), labels, outputs)
    shades = np.array(Image.open(io.BytesIO(matrix.image.encoded_image_string)))[-400:, -400:]
    expected = confusion_matrix(labels, outputs.argmax(axis=1), normalize="true")
    np.testing.assert_allclose(shades[5::100, 5::100] / 255, expected, atol=0.005)
    assert [each.tag[-1] for each in curves] == list("abcd")
    for n, each in enumerate(curves):
        found, pair = make_ndarray(each.tensor), (labels == n, softmax(outputs)[:, n] >= 0.3)
        assert found[metadata.PRECISION_INDEX, 15] == pytest.approx(precision_score(*pair))
        assert found[metadata.RECALL_INDEX, 15] == pytest.approx(recall_score(*pair))
        assert found[metadata.TRUE_NEGATIVES_INDEX, 15] == confusion_matrix(*pair)[0, 0]


def test_a_run_has_each_dev_score_s_picture_its_settings_and_its_vectors(toy_run):
    events, folder = answers(toy_run), toy_run / "tensorboard/answers"
    assert [each.step for each in events.Images("label/confusion_matrix")] == list(
        range(0, 301, 50)
    )
    [start] = events.PluginTagToContent("hparams").values()
    assert parse_session_start_info_plugin_data(start).hparams["learning_rate"].number_value == 2e-3
    [final] = events.Scalars("final/label/loss")
    assert final.value == pytest.approx(metrics(toy_run)["dev"]["label"]["loss"])
    files = re.findall(r'_path: "(.*)"', (folder / "projector_config.pbtxt").read_text())
    rows, vectors = pd.read_csv(folder / min(files), sep="\t"), np.loadtxt(folder / max(files))
    assert (
        rows["text"].tolist()
        == pd.read_parquet(toy_run / "outputs/label/dev.parquet")["text"].tolist()
    )
    assert vectors.shape == (len(rows), toys.CONFIG.hidden_size)


def test_markup_in_a_text_or_label_stays_text(command, toy_model):
    rows = [(f"<b>{n}</b>\n\n# **x** ![a](b.png)\t|", f"<i>_{n * 7 % 11 % 2}_") for n in range(400)]
    table = toys.write_table(Path("t.csv"), ["text", "label"], rows)
    command(
        "finetune", "--model", toy_model, "--data", table, "--num_train_steps=1", "--output_dir=r"
    )
    events = answers("r")
    texts = (events.Tensors(tag)[0].tensor_proto for tag in events.PluginTagToContent("text"))
    page = "".join(markdown_to_safe_html(each.string_val[0]) for each in texts)
    assert "&lt;/b&gt; # **x** ![a](b.png) |" in page
    assert set(re.findall(r"<(\w+)", page)) - {"p"} == {"pre", "code"}
    lines = Path("r/tensorboard/answers/projector_label_rows.txt").read_text().splitlines()
    assert [line.count("\t") for line in lines] == [3] * 41
