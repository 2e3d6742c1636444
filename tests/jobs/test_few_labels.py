"""From no labels, through `review`, to a score."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import tfbert
from tests import toys
from tests.kinds.rows import gathered, texts
from tfbert.auto import choice as auto
from tfbert.data.class_names import parse_class_descriptions
from tfbert.heads.vector_cache import VectorCache
from tfbert.models.load import ModelHandle

CLASSES = "--classes", "bad=awful stale", "fair=plain okay", "good=great fresh"
ROWS = pd.DataFrame(toys.reviews(300, seed=5), columns=["text", "label"]).drop_duplicates("text")
TRUTH = ROWS.set_index("text")["label"]


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    """To it, the cues of a class mean much the same, and all other words little."""
    tensors = toys.huggingface_tensors(scale=0.02)
    words = tensors["embeddings.word_embeddings.weight"]
    words[:, -1] += 0.5
    for n, cues in enumerate(toys.CUES.values()):
        words[[toys.TOKENS.index(cue) for cue in cues], n] += 2
    return toys.save_huggingface(tmp_path_factory.mktemp("models") / "encoder", tensors)


@pytest.fixture
def finetune(command, encoder, monkeypatch):
    monkeypatch.setattr(auto, "OPTIONS", (auto.Option(str(encoder), 1, 16),))
    monkeypatch.setattr(auto, "matrix_flops", lambda _: 1e11)
    monkeypatch.setattr(ModelHandle, "vocabulary", toys.VOCABULARY)
    return lambda *flags: command("finetune", "--model=auto", "--output_dir=run", *flags)


@pytest.fixture
def review(command, encoder):
    def run(data, output, *flags):
        command("review", "--model", encoder, "--data", data, "--output_file", output, *flags)
        if output.endswith(".csv"):
            return pd.read_csv(output, dtype=str, keep_default_na=False)
        return pd.read_parquet(output)

    return run


def with_labels(count):
    return ROWS.assign(label=ROWS["label"][:count])


def test_names_alone_give_a_run_that_claims_no_score_and_serves(finetune, command):
    ROWS[["text"]].rename(columns={"text": "body"}).to_csv("texts.csv", index=False)
    printed = finetune("--data=texts.csv", "--text=body", *CLASSES)
    page = Path("run/report.html").read_text()
    assert "has no score" in printed
    assert "accuracy" not in page.partition("Settings")[0]
    assert not any(json.loads(Path("run/metrics.json").read_text()).values())

    command("export", "--run=run", "--format=onnx", "--output_dir=served")
    answers = tfbert.load_run("served").predict(list(ROWS["text"]))["prediction"]
    assert np.mean(answers.to_numpy() == ROWS["label"]) > 0.9
    assert all(f"{size} (" in page for size in answers.value_counts())


def test_a_run_without_labels_teaches_a_student_on_its_texts(finetune, command, toy_model):
    ROWS[["text"]].to_csv("texts.csv", index=False)
    finetune("--data=texts.csv", *CLASSES)
    flags = "--num_train_steps=200", "--learning_rate=3e-3", "--pooling=mean"
    command("distill", "--teacher=run", "--model", toy_model, *flags, "--output_dir=student")
    answers = tfbert.load_run("student").predict(ROWS)["prediction"]
    assert np.mean(answers.to_numpy() == ROWS["label"]) > 0.8


def test_no_labelled_text_of_any_split_is_among_the_unlabelled_ones(command, toy_model):
    with_labels(12)[:100].to_csv("few.csv", index=False)
    ROWS[80:120].to_csv("test.csv", index=False)
    ROWS.assign(text=ROWS["text"].str.upper(), label="never read")[5:].to_csv("rest.csv")
    flags = "--test_data=test.csv", "--unlabelled_data=rest.csv", "--output_dir=made"
    printed = command("make_records", "--data=few.csv", "--model", toy_model, *flags)
    pool = pd.read_parquet("made/label/unlabelled.parquet")["text"].str.lower()
    assert sorted(pool) == sorted([*ROWS["text"][12:80], *ROWS["text"][120:]])
    assert "without a label" not in printed


def test_folds_find_nothing_in_random_labels(finetune):
    labels = np.random.default_rng(0).choice(list(toys.CUES), 90)
    ROWS.assign(label=pd.Series(labels, ROWS.index[:90])).to_csv("t.csv", index=False)
    assert f"learns from {len(ROWS) - 90} unlabelled" in finetune("--data=t.csv")
    rows = pd.read_parquet("run/outputs/label/cross-validation.parquet")
    assert np.mean(np.stack(rows["output"]).argmax(axis=1) == rows["label"]) < 0.5


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--classes", "0", "LABEL_1"], "Describe each, as in --classes '0=a lost card'"),
        (["--classes", "bad", "Bad"], "two or more different names"),
        (["--classes", "bad"], "two or more different names"),
        ([*CLASSES, "--label=stars"], "'stars'"),
    ],
)
def test_classes_that_cannot_teach_are_refused(refused, toy_model, flags, cause):
    ROWS[["text"]].to_csv("texts.csv", index=False)
    assert cause in refused("make_records", "--data=texts.csv", "--model", toy_model, *flags)


@pytest.mark.parametrize(
    ("words", "classes"),
    [
        (["a,", "b,", "c"], {"a": "", "b": "", "c": ""}),
        (["a", ",", "b"], {"a": "", "b": ""}),
        (["a,b, c"], {"a": "", "b": "", "c": ""}),
        (["a=tea, jam,", "Food, drink"], {"a": "tea, jam", "Food, drink": ""}),
    ],
)
def test_commas_between_classes_are_no_part_of_their_names(words, classes):
    assert parse_class_descriptions(words) == classes


def test_rounds_keep_every_cell_and_read_each_text_once(review, monkeypatch):
    given = ROWS.assign(text="@" + ROWS["text"], id=[f"00{n}" for n in ROWS.index], note="=1+1")
    given.drop(columns="label").to_csv("0.csv", index=False)
    for n, kind in enumerate(("typical", "uncertain", "uncertain")):
        rows = review(f"{n}.csv", "next.csv", "--rows=30", "--overwrite", *CLASSES)
        assert list(rows) == ["text", "id", "note", "label", "suggested_label", "reason"]
        assert rows["reason"][:30].value_counts().to_dict() == {kind: 24, "random": 6}
        assert (rows["label"] != "").sum() == 30 * n
        assert np.mean(rows["suggested_label"] == rows["text"].str[2:].map(TRUTH)) > 0.8
        rows.loc[:29, "label"] = rows["text"].str[2:].map(TRUTH)
        rows.to_csv(f"{n + 1}.csv", index=False)
        monkeypatch.setattr(VectorCache, "_read", None)  # all vectors are kept by now
    kept = review("3.csv", "last.parquet", *CLASSES)[["text", "id", "note"]]
    assert sorted(kept.to_numpy().tolist()) == sorted(given[list(kept)].to_numpy().tolist())


def test_chosen_rows_are_learned_from_and_never_scored(finetune):
    reasons = np.resize(["typical", "was uncertain", "was random"], len(ROWS))
    rows = with_labels(90).assign(suggested_label="good", reason=reasons)
    rows.to_csv("t.csv", index=False)
    printed = finetune("--data=t.csv")
    assert "90 train" in printed
    assert "On 30 cross-validation rows" in printed


def test_with_only_chosen_rows_there_is_no_score(finetune):
    with_labels(60).assign(suggested_label="", reason="uncertain").to_csv("t.csv", index=False)
    assert "nothing is known about this model's quality" in finetune("--data=t.csv")


@pytest.mark.parametrize("is_multilabel", [False, True])
def test_wrong_labels_come_first_with_the_right_ones_beside_them(review, is_multilabel):
    def spelled(text, label):
        return sorted(toys.with_labels(text, label)["label"]) if is_multilabel else label

    wrong = {"bad": "good", "good": "fair", "fair": "bad"}
    labels = [wrong[each] if n % 20 == 0 else each for n, each in enumerate(ROWS["label"])]
    ROWS.assign(label=list(map(spelled, ROWS["text"], labels))).to_parquet("t.parquet", index=False)
    top = review("t.parquet", "out.parquet", "--rows=20")[:20]
    top = top[top["text"].isin(ROWS["text"][::20])]
    assert len(top) == len(ROWS[::20])
    assert set(top["reason"]) == {"disputed"}
    right = [
        TRUTH[text] in each for text, each in zip(top["text"], top["suggested_label"], strict=True)
    ]
    assert np.mean(right) > 0.9
    again = review("out.parquet", "again.parquet", "--rows=20").set_index("text")["reason"]
    assert set(again[top["text"]]) == {"was disputed"}


@pytest.mark.parametrize("is_multilabel", [False, True])
def test_the_rows_of_very_small_classes_are_not_disputed(review, is_multilabel):
    rows = ROWS[:120].reset_index(drop=True)
    rows.loc[:2, "label"] = ["rare", "rare", "single"]
    rows.loc[3, "label"] = "good" if rows["label"][3] == "bad" else "bad"
    rows.to_csv("t.csv", index=False)
    flags = ["--kind=multilabel"] if is_multilabel else []
    found = review("t.csv", "out.csv", "--rows=10", *flags).set_index("text")
    assert found["reason"][rows["text"][3]] == "disputed"
    small = found.loc[rows["text"][:3]]
    assert set(small["reason"]) == set(small["suggested_label"]) == {""}


def read_labels(data, **flags):
    """Each text's label, as training would take it."""
    rows = gathered(data, **flags)
    return {text: label for (text,), label in zip(texts(rows), rows.frame["label"], strict=True)}


def test_the_user_s_own_reason_and_suggested_label_stay_through_the_rounds(review):
    given = with_labels(40).assign(suggested_label="mine", reason="a typical case, I think")
    given.to_csv("t.csv", index=False)
    first = review("t.csv", "1.csv", "--rows=10")
    first.loc[:9, "label"] = first["text"].map(TRUTH)
    first.to_csv("1.csv", index=False)
    second = review("1.csv", "2.csv", "--rows=10")
    assert list(second) == [*given, "tfbert_suggested_label", "tfbert_reason"]
    assert set(second["suggested_label"]) == {"mine"}
    assert set(second["reason"]) == {"a typical case, I think"}
    assert second["tfbert_reason"].str.startswith("was ").sum() == 10


def test_a_note_among_the_reasons_stays(review):
    reasons = ["uncertain, ask Ann", "random - 1,5 stars", "no idea", *[""] * 37]
    ROWS[:40].assign(suggested_label="", reason=reasons).to_csv("t.csv", index=False)
    found = review("t.csv", "out.csv").set_index("text")["reason"][ROWS["text"][:3]]
    assert found.tolist() == ["was uncertain, ask Ann", "was random, 1,5 stars", "no idea"]


@pytest.mark.parametrize(
    ("prefix", "reasons"),
    [
        ("LLM:", ["uncertain", "", "", ""]),
        ("LLM:", ["uncertain", "random", "", ""]),
        ("LLM:", ["disputed", "", "", ""]),
        ("", ["uncertain", "", "", ""]),
        ("", ["disputed", "", "", ""]),
        ("", ["uncertain", "random", "", ""]),
        ("", [""]),
    ],
)
def test_the_user_s_own_columns_stay_though_they_look_like_review_s(review, prefix, reasons):
    given = ROWS[:40].assign(reason=np.resize(reasons, 40))
    given.insert(2, "suggested_label", prefix + np.roll(given["label"], 1).astype(object))
    given.to_csv("t.csv", index=False)
    written = review("t.csv", "out.csv")
    assert list(written) == [*given, "tfbert_suggested_label", "tfbert_reason"]
    assert sorted(written[list(given)].to_numpy().tolist()) == sorted(given.to_numpy().tolist())


def test_a_round_without_disputes_is_known_to_the_next(review):
    ROWS[:90].to_csv("t.csv", index=False)
    first = review("t.csv", "1.csv")
    assert set(first["reason"]) == {""}
    first.loc[0, "text"] = next(
        text for text in TRUTH[90:].index if TRUTH[text] != first["label"][0]
    )
    first.to_csv("1.csv", index=False)
    second = review("1.csv", "2.csv")
    assert list(second) == list(first)
    assert second["reason"][0] == "disputed"


def test_suggestions_without_marks_are_reused_if_none_changes(review):
    given = ROWS[:90].assign(suggested_label=ROWS["label"], reason="")
    given.to_csv("t.csv", index=False)
    written = review("t.csv", "out.csv")
    assert sorted(written.to_numpy().tolist()) == sorted(given.to_numpy().tolist())


@pytest.mark.parametrize(
    ("reasons", "deleted"),
    [
        (["uncertain", "random", *["checked by Ann"] * 7], []),
        (["uncertain - checked", "random (checked)"], []),
        (["uncertain but fine", "done"], []),
        (["uncertain", "random"], ["suggested_label"]),
    ],
)
def test_a_chosen_row_stays_out_of_the_scores_whatever_a_person_notes(reasons, deleted):
    rows = ROWS[:40].assign(suggested_label="good", reason=reasons + [""] * (40 - len(reasons)))
    rows.drop(columns=deleted).to_csv("t.csv", index=False)
    frame = gathered("t.csv").frame
    assert frame["row"][frame["chosen"]].tolist() == [2]


def test_the_advised_command_trains_on_a_label_column_called_reason(command, encoder, toy_model):
    with_labels(30)[:60].rename(columns={"label": "reason"}).to_csv("t.csv", index=False)
    flags = "--data=t.csv", "--label=reason", "--output_file=out.csv"
    printed = command("review", "--model", encoder, *flags)
    advised = shlex.split(printed.partition("finetune --model=auto")[2])
    assert "(classes bad, fair, good)" in command("make_records", "--model", toy_model, *advised)


def test_review_s_marks_are_not_trained_in_place_of_labels_that_it_renamed():
    rows = [("tea", "good", "", "random"), ("jam", "bad", "", "uncertain")]
    header = ["text", "input_reason", "suggested_label", "reason"]
    with pytest.raises(tfbert.TfbertError, match="Give --label input_reason"):
        gathered(toys.write_table(Path("t.csv"), header, rows), label="reason")


def save_flat_label_studio(rows):
    annotations = [
        {"id": n, "annotation_id": 1, "annotator": who, "body": text, "mood": mood}
        for n, (text, label) in enumerate(rows)
        for who, mood in enumerate(["odd", label, label])
    ]
    pd.DataFrame(annotations).to_csv("t.csv", index=False)
    return "t.csv", "mood_for_tfbert"


def save_label_studio(rows):
    def annotate(label):
        result = {"from_name": "mood", "to_name": "body", "value": {"choices": [label]}}
        return [{"result": [result]}]

    tasks = [{"data": {"body": text}, "annotations": annotate(label)} for text, label in rows]
    return toys.write_lines(Path("t.jsonl"), tasks), "mood"


def save_prodigy(rows):
    tasks = [{"text": text, "label": label, "answer": "accept"} for text, label in rows]
    tasks.append({"text": "jam", "label": "odd", "answer": "reject"})
    return toys.write_lines(Path("t.jsonl"), tasks), "label_for_tfbert"


def save_class_ids(rows):
    names = list(toys.CUES)
    features = {"label": {"names": names, "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    columns = {"text": [text for text, _ in rows], "label": [names.index(y) for _, y in rows]}
    parquet.write_table(pa.table(columns, metadata=metadata), "t.parquet")
    return "t.parquet", "label_for_tfbert"


def save_repeated_columns(rows):
    cells = [(text, "", label) for text, label in rows]
    return toys.write_table(Path("t.csv"), ["text", "label", "label"], cells), "label_for_tfbert"


@pytest.mark.parametrize(
    "save",
    [
        save_flat_label_studio,
        save_label_studio,
        save_prodigy,
        save_class_ids,
        save_repeated_columns,
    ],
)
def test_an_export_keeps_its_cells_and_a_correction_reaches_training(
    review, command, encoder, save
):
    truth = TRUTH[:15].to_dict()
    data, column = save(list(truth.items()))
    printed = command("review", "--model", encoder, "--data", data, "--output_file=1.csv")
    assert "Wrote 1.csv" in printed
    read = {".csv": pd.read_csv, ".parquet": pd.read_parquet}.get(Path(data).suffix)
    given = read(data) if read else pd.read_json(data, lines=True).map(str)
    first = pd.read_csv("1.csv")
    kept = first[list(given)].to_numpy().tolist()
    assert sorted(map(str, kept)) == sorted(map(str, given.to_numpy().tolist()))

    text = next(iter(truth))
    is_corrected = first[column].notna() & (first.get("body", first.get("text")) == text)
    first.loc[is_corrected, column] = truth[text] = "new"
    first.to_csv("1.csv", index=False)
    assert read_labels("1.csv") == truth
    first.drop(columns=["suggested_label", "reason"]).to_csv("bare.csv", index=False)
    assert read_labels("bare.csv") == truth
    review("1.csv", "2.parquet")
    assert read_labels("2.parquet") == truth


@pytest.mark.parametrize("deleted", [[], ["suggested_label"], ["suggested_label", "reason"]])
@pytest.mark.parametrize("reason", ["disputed - checked", "done"])
def test_a_copy_of_the_labels_is_read_by_its_name_alone(review, reason, deleted):
    columns = {"text": ["tea", "jam"], "label": ["a", "b"], "answer": ["accept", "ignore"]}
    columns |= {"label_for_tfbert": ["fixed", "b"], "suggested_label": ["a", "b"]}
    rows = pd.DataFrame(columns).assign(reason=reason)
    rows.drop(columns=deleted).to_csv("t.csv", index=False)
    assert read_labels("t.csv") == {"tea": "fixed", "jam": "b"}
    assert list(review("t.csv", "out.csv")) == list(rows)
    assert read_labels("out.csv") == {"tea": "fixed", "jam": "b"}


def test_the_copy_of_the_labels_is_named_though_nothing_is_disputed(command, encoder):
    data, column = save_class_ids(list(TRUTH[:15].items()))
    printed = command("review", "--model", encoder, "--data", data, "--output_file=1.csv")
    assert f"disputed. To change a label, correct {column!r}" in " ".join(printed.split())


@pytest.mark.parametrize("output", ["out.parquet", "out.jsonl"])
def test_a_reviewed_survey_keeps_its_default_label(command, encoder, output):
    header = ["RespondentID", "Why?", "Topic?", "", ""]
    cells = [["", "Open-Ended Response", "food", "price", "music"]]
    cells += [[1, "tea", "food", "", ""], [2, "jam", "", "price", ""], [3, "soup", "", "", "music"]]
    data = toys.write_table(Path("t.csv"), header, cells)
    command("review", "--model", encoder, "--data", data, "--output_file", output)
    assert (
        read_labels(output) == read_labels(data) == {"tea": "food", "jam": "price", "soup": "music"}
    )


def test_an_export_whose_labels_review_has_overwritten_is_not_settled_again():
    rows = [("tea", "not FOOD", "reject"), ("jam", "FOOD", "accept"), ("'=soup", "FOOD", "ignore")]
    rows = [(*row, "FOOD", "uncertain") for row in rows]
    header = ["text", "label", "answer", "suggested_label", "reason"]
    found = read_labels(toys.write_table(Path("t.csv"), header, rows))
    assert found == {"tea": "not FOOD", "jam": "FOOD", "=soup": "FOOD"}


def test_review_refuses_numbers_and_an_existing_file(refused, encoder, toy_table):
    flags = "review", "--model", encoder, "--data", toy_table
    assert "regression" in refused(*flags, "--kind=regression", "--output_file=a.csv")
    Path("a.csv").write_text("mine")
    assert "--overwrite" in refused(*flags, "--output_file=a.csv")
