"""Checks fine-tuned models against Transformers: the hub's as we read them, and ours as it does.

    python benchmarks/check_trained.py --data FOLDER --pytorch PYTHON [--models NAME_OR_RUN ...]

FOLDER holds xquad/xquad.en.json, whose questions and sentences are the inputs. PYTHON is that of
another environment, with torch and transformers. This file runs in both.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

MODELS = (
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "dslim/bert-base-NER",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    "distilbert/distilbert-base-cased-distilled-squad",
)
COUNT, TOLERANCE, MAX_ANSWER_LENGTH = 50, 1e-3, 30


def their_answers(name: str, inputs: list) -> list:
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    [architecture] = transformers.AutoConfig.from_pretrained(name).architectures
    model = getattr(transformers, architecture).from_pretrained(name).eval()
    # A run's tagger takes the best valid sequence, which no pipeline does, so its logits are held.
    if architecture.endswith("TokenClassification") and not Path(name, "export.json").exists():
        options = {"model": model, "tokenizer": tokenizer, "aggregation_strategy": "first"}
        found = transformers.pipeline("token-classification", **options)([t for [t] in inputs])
        return [[[e["entity_group"], e["start"], e["end"]] for e in own] for own in found]
    answers = []
    for texts in inputs:
        batch = tokenizer(*texts, return_offsets_mapping=True, return_tensors="pt")
        offsets = batch.pop("offset_mapping")[0]
        with torch.no_grad():
            outputs = model(**batch)
        if architecture.endswith("TokenClassification"):
            answers += outputs.logits[0].tolist()
            continue
        if "logits" in outputs:
            is_multilabel = model.config.problem_type == "multi_label_classification"
            logits = outputs.logits[0]
            chances = logits.sigmoid() if is_multilabel else logits.softmax(0)
            answers.append((chances if len(logits) > 1 else logits).tolist())
            continue
        # Transformers no longer has a pipeline for questions, so this tries every span.
        places = [n for n, side in enumerate(batch.sequence_ids()) if side == 1]
        starts, ends = outputs.start_logits[0].tolist(), outputs.end_logits[0].tolist()
        spans = [(a, b) for a in places for b in places if 0 <= b - a < MAX_ANSWER_LENGTH]
        first, last = max(spans, key=lambda span: starts[span[0]] + ends[span[1]])
        answers.append(texts[1][offsets[first, 0] : offsets[last, 1]].strip())
    return answers


def agrees(name: str, pairs: list[tuple[str, str]], python: str, scratch: Path) -> bool:
    import tfbert
    from tfbert.models.load import open_model

    task = open_model(name, is_trained=True).load().run.task(None)
    inputs = pairs if task.text[1:] else [(passage.split(". ")[0],) for _, passage in pairs]
    ours = tfbert.load_run(name).predict([each if each[1:] else each[0] for each in inputs])
    folder = name
    if Path(name, "run.json").is_file():
        flags = {"format": "huggingface", "output_dir": scratch / "export", "overwrite": True}
        folder = tfbert.export(tfbert.ExportSettings(run=name, **flags))
    (file := scratch / "texts.json").write_text(json.dumps(inputs))
    subprocess.run([python, "-I", __file__, "--answer", folder, file], check=True)
    theirs = json.loads(file.read_text())
    numbers = None if task.kind in ("tagging", "span") else ours.select_dtypes("float").to_numpy()
    if task.kind == "tagging" and not task.is_imported:
        features = tfbert.load_tokenizer(name)(inputs)
        numbers = tfbert.load_run(name).keras_model(features)[task.name][features["input_mask"] > 0]
    if numbers is not None:
        gap = np.abs(numbers - np.array(theirs)).max()
        print(f"{name}: on {len(inputs)} inputs, the numbers differ by at most {gap:.1e}")
        return gap < TOLERANCE
    found = ours["prediction"].tolist()
    if task.kind == "tagging":
        found = [[[e["type"], e["start"], e["end"]] for e in own] for own in found]
    same = sum(a == b for a, b in zip(found, theirs, strict=True))
    print(f"{name}: {same} of {len(inputs)} inputs get the same answer")
    return same == len(inputs)


def main() -> int:
    if sys.argv[1:2] == ["--answer"]:  # the other process
        file = Path(sys.argv[3])
        file.write_text(json.dumps(their_answers(sys.argv[2], json.loads(file.read_text()))))
        return 0

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", required=True, type=Path)
    parser.add_argument("--pytorch", required=True)
    parser.add_argument("--models", nargs="+", default=MODELS)
    flags = parser.parse_args()
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    articles = json.loads((flags.data / "xquad/xquad.en.json").read_bytes())["data"]
    paragraphs = [each for article in articles for each in article["paragraphs"]]
    pairs = [(p["qas"][0]["question"], p["context"]) for p in paragraphs if len(p["context"]) < 700]
    with tempfile.TemporaryDirectory() as scratch:
        results = [agrees(m, pairs[:COUNT], flags.pytorch, Path(scratch)) for m in flags.models]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
