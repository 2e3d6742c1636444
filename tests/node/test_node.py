"""The docs' own JavaScript gives the predictions of `predict`, in both of Node.js's runtimes."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tfbert

HERE = Path(__file__).parent
SUITE = ("trec", "hwu64", "tweet_emotion", "phrasebank", "subjectivity", "ohsumed", "imdb_long")
RUNTIMES = ("onnxruntime-node", "onnxruntime-web")

CLASSIFY_ROWS = """
const results = [];
for (const row of JSON.parse(readFileSync("rows.json"))) results.push(await classify(...row));
console.log(JSON.stringify(results));
"""
# All examples in one padded batch.
RUN_EXAMPLES = """
const examples = readJson("examples.json");
const width = Math.max(...examples.map((example) => example.inputs.input_ids.length));
const inputs = {};
for (const name of session.inputNames) {
  const pad = (values) => [...values, ...Array(width - values.length).fill(0)];
  const values = examples.flatMap((example) => pad(example.inputs[name]));
  inputs[name] = new ort.Tensor("int64", values.map(BigInt), [examples.length, width]);
}
const { probabilities } = await session.run(inputs);
const ids = examples.map(({ texts }) => tokenizer.encode(texts[0], { text_pair: texts[1] }).ids);
console.log(JSON.stringify({ ids, probabilities: Array.from(probabilities.data) }));
"""


def run_node(runtime, ending):
    """Runs the docs' code and then `ending`, on out/model. Returns the last line's JSON."""
    page = (HERE / "../../docs/how-to/onnx.md").read_text()
    [code] = re.findall(r"```js\n(.*?)```", page, re.DOTALL)
    Path("main.mjs").write_text(code.replace("onnxruntime-node", runtime) + ending)
    if not Path("node_modules").exists():
        Path("node_modules").symlink_to(HERE / "node_modules")
    printed = subprocess.check_output(["node", "main.mjs"], text=True)
    return json.loads(printed.splitlines()[-1])


def compare(model, rows, runtime):
    """Returns the share of the rows whose label is `predict`'s, and the gaps in confidence."""
    Path("rows.json").write_text(json.dumps(rows))
    found = pd.DataFrame(run_node(runtime, CLASSIFY_ROWS))
    expected = tfbert.load_run(model).predict([tuple(row) for row in rows], min_confidence=0)
    is_same = found["label"] == expected["prediction"].astype(str)
    gaps = abs(found["confidence"] - expected["confidence"])
    print(f"{runtime}: {is_same.sum()} of {len(rows)} labels; {sum(gaps > 1e-4)} gaps over 1e-4")
    return is_same.mean(), gaps


def train(data, folder, **flags):
    records = tfbert.make_records(model="tiny", data=data, output_dir=folder / "records", **flags)
    return tfbert.finetune(
        model="tiny", records=records, num_train_steps=100, output_dir=folder / "run"
    )


@pytest.mark.parametrize("name", SUITE)
def test_float32_gives_the_run_s_labels_on_the_suite(name, data_folder, tmp_path):
    run = train(data_folder / f"suite/{name}/train.csv.xz", tmp_path)
    tfbert.export(run=run, format="onnx", output_dir="out/model")
    texts = pd.read_csv(data_folder / f"suite/{name}/test.csv.xz", keep_default_na=False)["text"]
    for runtime in RUNTIMES:
        agreement, gaps = compare(run, [[text] for text in texts], runtime)
        assert agreement >= 0.999
        assert gaps.median() < 1e-5


def test_pairs_in_int8_with_an_early_exit_and_the_folder_s_examples(data_folder, tmp_path):
    table = pd.read_csv(data_folder / "cs224n/quora-dev.csv", sep="\t").dropna()
    columns = ["sentence1", "sentence2"]
    run = train(table[:6000], tmp_path, text=tuple(columns), label="is_duplicate")
    flags = {"quantize": "int8", "early_exit": True}
    export = tfbert.export(run=run, format="onnx", output_dir="out/model", **flags)
    examples = json.loads((export / "examples.json").read_text())
    expected = np.ravel([example["outputs"]["probabilities"] for example in examples])

    for runtime in RUNTIMES:
        agreement, _ = compare(export, table[columns][6000:7000].to_numpy().tolist(), runtime)
        assert agreement >= 0.995  # int8 makes the runtimes' differences in rounding larger
        found = run_node(runtime, RUN_EXAMPLES)
        assert found["ids"] == [example["inputs"]["input_ids"] for example in examples]
        np.testing.assert_allclose(found["probabilities"], expected, atol=0.02)
