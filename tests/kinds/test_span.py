"""Windows, positions and answers are held against Google's run_squad.py."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from absl.testing import flagsaver
from hypothesis import given
from hypothesis import strategies as st

import tfbert
from tests import toys
from tests.kinds.rows import gathered, texts
from tests.outputs import features
from tests.toy_runs import ANSWER, make_run
from tfbert.heads.calibration.thresholds import tune_thresholds
from tfbert.io.vocabulary_files import read_vocabulary
from tfbert.kinds import span
from tfbert.kinds.span_metrics import score_answer
from tfbert.models.squad_json import get_json_formats
from tfbert.runtime.arrays import make_object_array
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.tokenizer import WordPiece
from tfbert.runtime.windows import build_windows, cut_windows

ALL_FOR_TRAIN = {"dev_share": 0, "test_share": 0}


def squad(count=30, version_2=True):
    paragraphs = []
    for n, pair in enumerate(zip(toys.reviews(count), toys.reviews(count, seed=1), strict=True)):
        context, qas = f"{pair[0][0]}, {pair[1][0].upper()}.", []
        for k, (text, _) in enumerate(pair):
            cue = toys.cue_of(text)[0].upper() if k else toys.cue_of(text)[0]
            answers = [{"text": cue, "answer_start": context.index(cue)}]
            qas.append({"id": f"q{n}-{k}", "question": "is this " * (k + 1), "answers": answers})
        if version_2:
            qas.append({"id": f"q{n}-none", "question": "jam", "answers": []})
            qas = [each | {"is_impossible": not each["answers"]} for each in qas]
        paragraphs.append({"context": context, "qas": qas})
    return {"version": "1", "data": [{"title": "Food", "paragraphs": paragraphs}]}


def saved(document, name="t.json"):
    Path(name).write_text(json.dumps(document))
    return Path(name)


def their_features(run_squad, path, vocab, length, stride, query, is_training=True):
    examples, found = run_squad.read_squad_examples(str(path), is_training), []
    tokenizer = run_squad.tokenization.FullTokenizer(str(vocab))
    run_squad.convert_examples_to_features(
        examples, tokenizer, length, stride, query, is_training, found.append
    )
    return examples, found


def write_theirs(run_squad, name, found, is_training=True):
    writer = run_squad.FeatureWriter(name, is_training)
    for each in found:
        writer.process_feature(each)
    writer.close()


@pytest.fixture(params=["toy", "xquad"])
def case(request, toy_model, run_squad):
    """A file, its model, and run_squad.py's three lengths."""
    with flagsaver.flagsaver(version_2_with_negative=request.param == "toy"):
        if request.param == "toy":
            yield saved(squad()), toy_model, (16, 4, 3)
        else:
            yield (
                request.getfixturevalue("shared") / "data/xquad/xquad.en.json",
                "tiny",
                (96, 40, 12),
            )


def our_records(path, model, lengths):
    flags = dict(zip(("max_seq_length", "doc_stride", "max_query_length"), lengths, strict=True))
    return tfbert.make_records(
        tfbert.MakeRecordsSettings(data=path, model=model, **flags, **ALL_FOR_TRAIN)
    )


def test_the_records_are_run_squad_s(run_squad, case):
    folder = our_records(*case)
    examples, theirs = their_features(run_squad, case[0], folder / "vocab.txt", *case[2])
    assert len(theirs) > 2 * len(examples)
    write_theirs(run_squad, "theirs", theirs)
    np.testing.assert_equal(features(*folder.glob("label/train-*")), features("theirs"))


def test_the_answers_are_run_squad_s(run_squad, case):
    path, _, (length, stride, query) = case
    vocab = our_records(*case) / "vocab.txt"
    examples, theirs = their_features(run_squad, path, vocab, *case[2], is_training=False)
    logits = np.random.default_rng(0).normal(0, 2, (len(theirs), length, 2)).astype(np.float32)
    logits[np.array([each.input_mask for each in theirs]) == 0] = -1e4
    results = [
        run_squad.RawResult(f.unique_id, *own.T.tolist())
        for f, own in zip(theirs, logits, strict=False)
    ]
    with flagsaver.flagsaver(null_score_diff_threshold=-4):
        run_squad.write_predictions(examples, theirs, results, 8, 6, True, "best", "nbest", "odds")

    rows = gathered(path, doc_stride=stride, max_query_length=query)
    task = replace(rows.task, n_best_size=8, max_answer_length=6, null_score_diff_threshold=-4)
    columns = list(zip(*texts(rows), strict=True))
    windows = build_windows(task, WordPiece(read_vocabulary(vocab, True)), columns, length)
    owners = np.array([each.example_index for each in theirs])
    outputs = [
        span.KIND.merge_windows(task, columns[1][n], own, logits[owners == n])
        for n, own in enumerate(windows)
    ]

    def both(name, file):
        ours = (get_json_formats(task)[name](task, each) for each in outputs)
        return list(zip(ours, json.loads(Path(file).read_text()).values(), strict=True))

    # Theirs tidies the spaces, and takes whole words where it cannot find its tokens again.
    pairs = [(" ".join(a.split()), b) for a, b in both("predictions.json", "best")]
    assert all(ours in expected for ours, expected in pairs)
    assert np.mean([ours == expected for ours, expected in pairs]) > 0.99
    lists = both("nbest_predictions.json", "nbest")
    same = [(a, b) for a, b in lists if [e["text"] for e in a] == [e["text"] for e in b]]
    assert len(same) > 0.95 * len(lists)
    ours, expected = (pd.DataFrame([e for pair in same for e in pair[n]]) for n in (0, 1))
    pd.testing.assert_frame_equal(ours, expected, atol=1e-4)
    if task.version_2_with_negative:
        assert 0 < sum(ours == "" for ours, _ in pairs) < len(pairs)
        np.testing.assert_allclose(*zip(*both("null_odds.json", "odds"), strict=True), atol=1e-4)


@given(st.integers(1, 700), st.integers(5, 300), st.integers(1, 300))
def test_a_token_s_home_is_the_window_with_the_most_context(run_squad, total, length, stride):
    task = replace(ANSWER, doc_stride=max(stride, total // 30))
    found = cut_windows(task, toys.VOCABULARY, length, np.ones(total, np.int32), None, None)
    spans = [pd.Series({"start": row[1], "length": (row >= 0).sum()}) for row in found.tokens]
    spans = list(pd.DataFrame(spans).itertuples())
    assert found.tokens.ravel()[found.homes].tolist() == list(range(total))
    assert all(
        run_squad._check_is_max_context(spans, h // length, n) for n, h in enumerate(found.homes)
    )


def test_its_tfrecords_train_as_they_are(command, run_squad, toy_model):
    Path("google").mkdir()
    with flagsaver.flagsaver(version_2_with_negative=True):
        for name, is_training in (("train", True), ("eval", False)):
            given = saved(squad()), toy_model / "vocab.txt", 16, 4, 3, is_training
            found = their_features(run_squad, *given)[1]
            write_theirs(run_squad, f"google/{name}.tf_record", found, is_training)
    flags = ("--model", toy_model, "--num_train_steps=3", "--train_batch_size=4", "--doc_stride=4")
    flags += ("--max_query_length=3", "--recipe=google")
    printed = command("finetune", "--records=google", *flags, "--output_dir=theirs")
    assert "Left out google/eval.tf_record" in printed
    records = our_records("t.json", toy_model, (16, 4, 3))
    command("finetune", "--records", records, *flags, "--output_dir=ours")
    for name in ("ours", "theirs"):
        [task] = json.loads(Path(name, "run.json").read_text())["tasks"]
        assert (task["doc_stride"], task["version_2_with_negative"]) == (4, True)
    assert len({Path(name, "model.safetensors").read_bytes() for name in ("ours", "theirs")}) == 1


def test_records_are_384_long_where_the_model_allows_and_keep_their_stride(
    command, refused, toy_model
):
    assert "up to 384 tokens" in command("make_records", "--data", saved(squad()))
    assert "up to 128 tokens" in command("make_records", "--data=t.json", "--model", toy_model)
    assert "another --doc_stride" in refused("finetune", "--model", toy_model, "--doc_stride=5")


def test_the_questions_on_a_passage_stay_in_one_split():
    rows = gathered(saved(squad(50)))
    splits = rows.frame.groupby(np.array([passage for _, passage in texts(rows)]))["split"]
    assert set(rows.frame["split"]) == {"train", "dev", "test"}
    assert splits.nunique().max() == 1
    assert not rows.warnings


def test_an_answer_that_is_not_at_its_offset_is_given_with_its_id(capsys):
    document, clean = squad(3), gathered(saved(squad(3))).frame["label"].tolist()
    first, second, _ = document["data"][0]["paragraphs"][0]["qas"]
    first["answers"][0]["answer_start"] += 2
    second["answers"][0]["text"] = "coffee"
    rows = gathered(saved(document))
    assert rows.frame["label"].tolist() == clean[:1] + clean[2:]
    printed = capsys.readouterr().err
    assert "nearest place that has it (id q0-0)" in printed
    assert "the question was left out (id q0-1)" in printed
    assert rows.unlabelled == 1


def test_an_answer_that_no_window_holds_is_given_with_its_id(command, toy_model):
    document = squad(3, version_2=False)
    paragraph = document["data"][0]["paragraphs"][1]
    paragraph["qas"][0]["answers"] = [{"text": paragraph["context"], "answer_start": 0}]
    printed = command(
        "make_records", "--data", saved(document), "--model", toy_model, "--max_seq_length=12"
    )
    assert "In 1 row (id q1-0), no window holds the whole answer" in printed


PASSAGE = "Steam 1, tea 1 [1]"


@pytest.mark.parametrize(
    ("columns", "text", "start"),
    [
        ({"answer": "tea"}, "tea", 9),
        ({"Answer": "TEA "}, "tea", 9),
        ({"answer": "[1]"}, "[1]", 15),
        ({"answer": 1, "answer_start": 13.0}, "1", 13),
        ({"answers": {"text": ["tea"], "answer_start": [1]}}, "tea", 1),
        ({"answers": "{'text': ['tea'], 'answer_start': [1]}"}, "tea", 1),
        ({"answers": ["tea"]}, "tea", 9),
    ],
)
def test_a_table_may_hold_the_answers(columns, text, start):
    other = dict.fromkeys(columns) | {next(iter(columns)): "Steam"}
    frame = pd.DataFrame([columns, other]).assign(question=["a", "b"], passage=PASSAGE)
    label = gathered(frame, kind="span").frame["label"][0]
    assert label == {"text": [text], "answer_start": [start]}


def test_an_empty_answer_is_none_only_if_the_flag_says_so():
    frame = pd.DataFrame({"question": list("abc"), "context": PASSAGE, "answers": ["tea", "1", ""]})
    assert gathered(frame, kind="span").unlabelled == 1
    assert (
        gathered(frame, kind="span", version_2_with_negative=True).frame["label"][2]["text"] == []
    )
    with pytest.raises(TfbertError, match="cannot be false"):
        gathered(saved(squad()), version_2_with_negative=False)


@pytest.mark.parametrize(
    ("answers", "prediction", "expected"),
    [
        (["The Saxon Garden"], "saxon garden.", (1, 1)),
        (["Warsaw", "Saxon Garden"], "a garden in Saxon Warsaw", (2 / 3, 0)),
        (["tea tea jam"], "tea tea tea tea", (4 / 7, 0)),
        (["another"], "other", (0, 0)),
        ([], "", (1, 1)),
        ([], "tea", (0, 0)),
        (["tea"], "", (0, 0)),
    ],
)
def test_the_scores_are_squad_s(answers, prediction, expected):
    assert score_answer(answers, prediction) == pytest.approx(expected)


def test_dev_chooses_the_threshold_for_no_answer_unless_one_is_given():
    labels = make_object_array(
        {"text": ["tea"] * has_answer} for has_answer in (1, 1, 0, 1, 0, 0, 0)
    )
    gaps = [1, 2, 2, 4, 6, 7, 9]
    outputs = make_object_array(
        {"best": [{"text": "tea", "score": 0}], "null_logits": [g, 0]} for g in gaps
    )
    assert tune_thresholds(ANSWER, labels, outputs).null_score_diff_threshold == 5
    given = replace(ANSWER, null_score_diff_threshold=0)
    assert tune_thresholds(given, labels, outputs) == given


def test_predict_writes_run_squad_s_file_and_takes_its_flags(command, refused):
    flags = ("predict", "--run", make_run(tasks=[ANSWER]), "--data", saved(squad(4)))
    flags += ("--n_best_size=20",)
    command(*flags, "--null_score_diff_threshold=99", "--output_file=out.jsonl", "--top_k=2")
    out = pd.read_json("out.jsonl", lines=True)
    assert [r.context[r.start : r.end] for r in out.itertuples()] == out["prediction"].tolist()
    assert all(out["prediction"])
    assert (out["top_1_probability"] >= out["top_2_probability"]).all()
    command(*flags, "--null_score_diff_threshold=99", "--output_file=predictions.json")
    assert json.loads(Path("predictions.json").read_text()) == dict(
        zip(out["id"], out["prediction"], strict=False)
    )
    out.drop(columns="id").to_csv("t.csv")
    assert "under its `id`" in refused(*flags, "--data=t.csv", "--output_file=b/predictions.json")


def test_answers_without_spaces_are_scored_by_character():
    assert score_answer(["石河北岸"], "青石河北岸。") == (pytest.approx(8 / 9), 0)
    assert score_answer(["「さくら」"], "さくら") == (1, 1)
    assert score_answer(["3 个 iPhone"], "3个iphone 5")[0] == pytest.approx(6 / 7)
