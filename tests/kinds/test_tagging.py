from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from seqeval.metrics import accuracy_score, f1_score
from seqeval.metrics.sequence_labeling import get_entities

import tfbert
from tests import plain_bert, toys
from tests.kinds.rows import gathered, texts
from tests.outputs import features, weights
from tests.toy_runs import NAMES, make_run
from tfbert.kinds import KINDS, tagging
from tfbert.models.run.description import read_run
from tfbert.reports.baselines import BaselineData, predict_learned_baselines
from tfbert.runtime.arrays import make_object_array
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.layout import Features
from tfbert.runtime.tags import convert_to_bio, find_best_tags, find_entities, split_tag
from tfbert.runtime.tokenizer import build_tokenizer
from tfbert.runtime.vocabulary import Vocabulary
from tfbert.runtime.windows import build_windows
from tfbert.runtime.words import join_words

WORDS = [["Ann", "Lee", "met", "Bo", "Cy", "in", "Rome"], ["#", "#tbt", "New", "York"]]
BIO = [["B-PER", "I-PER", "O", "B-PER", "B-PER", "O", "B-LOC"], ["O", "O", "B-LOC", "I-LOC"]]
IOB1 = [["I-PER", "I-PER", "O", "I-PER", "B-PER", "O", "I-LOC"], ["O", "O", "I-LOC", "I-LOC"]]
BIOES = [["B-PER", "E-PER", "O", "S-PER", "S-PER", "O", "S-LOC"], ["O", "O", "B-LOC", "E-LOC"]]
BILOU = [[tag.replace("E-", "L-").replace("S-", "U-") for tag in own] for own in BIOES]
LOWER = [[tag[0].lower() + tag[1:] for tag in own] for own in BIO]


def conll(name="t.conll", line="{word}\t{tag}", tags=BIO, top="", before="", after="\n", end="\n"):
    sentences = (
        before
        + "".join(
            line.format(n=n, word=w, tag=t) + "\n"
            for n, (w, t) in enumerate(zip(*own, strict=False), 1)
        )
        for own in zip(WORDS, tags, strict=True)
    )
    Path(name).write_text(top + after.join(sentences), newline=end)
    return Path(name)


def lists(text="text", label="label"):
    return pd.DataFrame({text: WORDS, label: BIO})


def as_csv(frame):
    frame.to_csv("t.csv")
    return Path("t.csv")


TAGGING = {"kind": "tagging"}
WAYS = {
    "tabs": lambda: (conll(), {}),
    "spaces, on Windows": lambda: (conll(line="{word}  {tag} ", end="\r\n"), {}),
    "a tab between sentences": lambda: (conll(after="\t\n\n"), {}),
    "CoNLL-2003": lambda: (
        conll("eng.train", "{word} NN B-NP {tag}", IOB1, "-DOCSTART- -X- -X- O\n\n"),
        TAGGING,
    ),
    "comments": lambda: (
        conll(line="{word} _ _ {tag}", before="# sent_id = 1\n# text = Ann Lee met Bo\n"),
        {},
    ),
    "numbered words": lambda: (conll("t.tsv", "{n}\t{word}\t{tag}"), TAGGING),
    "a header": lambda: (conll("t.tsv", top="Text\tLabel\n"), TAGGING),
    "a column in the middle": lambda: (
        conll(line="{word} {tag} O"),
        {"columns": ["word", "ner", "nested"], "text": "word", "label": "ner"},
    ),
    "BIOES": lambda: (conll(tags=BIOES), {}),
    "BILOU": lambda: (conll(tags=BILOU), {}),
    "small prefixes": lambda: (conll(tags=LOWER), {}),
    "lists": lambda: (toys.write_lines(Path("t.jsonl"), lists().to_dict("records")), {}),
    "usual names": lambda: (lists("tokens", "ner_tags"), TAGGING),
    "lists that pandas wrote to CSV": lambda: (as_csv(lists()), {}),
    "words and tags between spaces": lambda: (as_csv(lists().map(" ".join)), TAGGING),
}


@pytest.mark.parametrize("way", WAYS)
def test_every_way_to_hold_the_tags_gives_the_same_task(way):
    data, flags = WAYS[way]()
    rows = gathered(data, **flags)
    assert (rows.task.kind, rows.task.classes) == ("tagging", NAMES.classes)
    assert [label["tags"] for label in rows.frame["label"]] == BIO
    words = [
        [text[a:b] for a, b in zip(label["starts"], label["ends"], strict=True)]
        for [text], label in zip(texts(rows), rows.frame["label"], strict=True)
    ]
    assert words == WORDS


def test_conll_u_gives_parts_of_speech_or_a_named_column():
    rest = "\t_" * 5
    lines = ["# text = don't go", f"1-2\tdon't\t_\t_\t_{rest}", f"1\tdo\tdo\tAUX\tVBP{rest}"]
    lines += [f"2\tn't\tnot\tPART\tRB{rest}", "", f"1\tNew York\t_\tPROPN\tNNP{rest}"]
    Path("t.conllu").write_text("\n".join(lines))
    rows = gathered("t.conllu")
    assert (rows.task.classes, rows.task.metric) == (("AUX", "PART", "PROPN"), "accuracy")
    assert texts(rows) == [("do n't",), ("New York",)]
    assert gathered("t.conllu", label="xpos").task.classes == ("NNP", "RB", "VBP")


@pytest.mark.parametrize(
    "spans",
    [
        [[0, 7, "PER"], [15, 19, "LOC"]],
        {"entities": [[14, 19, "LOC"], [0, 7, "PER"]]},
        [{"start": 0, "end": 7, "labels": ["PER"]}, {"start": 15, "end": 19, "type": "LOC"}],
        {"start": [0, 15], "end": [7, 19], "label": ["PER", "LOC"]},
    ],
)
def test_character_spans_become_tags(spans):
    frame = pd.DataFrame({"text": ["Ann Lee, 茶馆 in Rome-based", "none"], "label": [spans, []]})
    tags = [label["tags"] for label in gathered(frame, **TAGGING).frame["label"]]
    assert tags == [["B-PER", "I-PER", "O", "O", "O", "O", "B-LOC", "O", "O"], ["O"]]


def test_spans_that_tags_cannot_hold_are_counted(capsys):
    labels = [[[0, 5, "LOC"]], [[0, 3, "LOC"], [0, 8, "ORG"]]]
    rows = gathered(pd.DataFrame({"text": ["Japanese tea", "New York"], "label": labels}))
    assert [label["tags"] for label in rows.frame["label"]] == [["B-LOC", "O"], ["B-ORG", "I-ORG"]]
    printed = capsys.readouterr().err
    assert "within a word, and now holds all of it (row 1)" in printed
    assert "only the longest was kept (row 2)" in printed


@pytest.mark.parametrize(
    ("text", "label", "message"),
    [
        (["a", "b"], ["O"], "row 2: 'label' has 1 tag for 2 words"),
        (["a", "b"], ["O", "PER"], "row 2: the label 'PER' lacks a prefix"),
        ("a b", [[2, 9, "PER"]], "row 2: .* but its text has 'b' there"),
        ("a b", [{"start": 0, "end": 1, "type": "X", "text": "c"}], "its text has 'a' there"),
        ("a b", [{"start": 0}], "needs a start, an end and a type"),
    ],
)
def test_a_label_that_does_not_fit_its_text_is_refused(text, label, message):
    with pytest.raises(TfbertError, match=message):
        gathered(pd.DataFrame({"text": [WORDS[0], text], "label": [BIO[0], label]}), **TAGGING)


def test_a_line_that_is_no_word_and_rows_of_one_word_are_refused():
    with pytest.raises(TfbertError, match="line 1 has 1 cells, and most lines have 2"):
        gathered(conll(top="Title\n"))
    with pytest.raises(TfbertError, match="Every row is a single word"):
        gathered(lists().explode(["text", "label"]), **TAGGING)


def test_a_csv_file_of_sentences_of_one_length_is_no_conll_file():
    table = toys.write_table(Path("t.csv"), ["text", "label"], [("in Rome", "O B-LOC")] * 20)
    assert texts(gathered(table, **TAGGING)) == [("in Rome",)] * 20


def sequences(tags):
    return st.lists(
        st.lists(st.tuples(*[st.sampled_from(tags)] * 2), min_size=1, max_size=8),
        min_size=1,
        max_size=5,
    )


@pytest.mark.filterwarnings("ignore:.*ill-defined")
@given(sequences(NAMES.classes))
def test_the_scores_are_seqeval_s_even_of_invalid_sequences(rows):
    true, given = ([[pair[n] for pair in row] for row in rows] for n in (0, 1))
    tallies = tagging.KIND.tally(
        NAMES, make_object_array({"tags": tags} for tags in true), make_object_array(given)
    )
    scores = tagging.KIND.compute_metrics(tallies.sum(axis=0)[None])
    assert scores["entity_f1"] == pytest.approx(f1_score(true, given))
    assert scores["accuracy"] == pytest.approx(accuracy_score(true, given))


@given(st.lists(st.sampled_from(["O", *map("-".join, product("BIES", ["LOC", "PER"]))])))
def test_every_scheme_keeps_seqeval_s_entities_as_bio(tags):
    found = find_entities(NAMES.classes, convert_to_bio(map(split_tag, tags)))
    assert [(kind, first, end - 1) for kind, first, end in found] == get_entities(tags)


def is_valid(tags):
    return all(b[0] != "I" or a[2:] == b[2:] for a, b in zip(["O", *tags], tags, strict=False))


@given(st.integers(0, 999), st.integers(0, 4))
def test_decoding_finds_the_best_of_all_valid_sequences(seed, count):
    scores, tags = np.random.default_rng(seed).normal(size=(count, 5)), np.array(NAMES.classes)
    valid = (list(p) for p in product(range(5), repeat=count) if is_valid(tags[list(p)]))
    best = max(valid, key=lambda path: scores[range(count), path].sum())
    assert find_best_tags(NAMES.classes, scores).tolist() == best


def test_each_word_s_tag_is_at_its_first_piece_in_exactly_one_window(toy_model):
    words = [*toys.FILLERS, "xyz", "a.b"] * 3
    tags = [f"t{n:02}" for n in range(len(words))]
    frame = pd.DataFrame({"text": [words, ["tea", "\u200b"]], "label": [tags, tags[:2]]})
    flags = {"model": toy_model, "max_seq_length": 12, "dev_share": 0, "test_share": 0}
    folder = tfbert.make_records(tfbert.MakeRecordsSettings(data=frame, **flags))
    found = features(*folder.glob("label/train-*"))
    tagged = found["tag_ids"] > 0
    assert found["tag_ids"][tagged].tolist() == [*range(1, len(words) + 1), 1]
    pieces = [toys.TOKENS[n] for n in found["input_ids"][tagged]]
    assert pieces == [*[*toys.FILLERS, "x", "a"] * 3, "tea"]


def test_every_word_gets_a_valid_tag_and_a_text_its_entities():
    model = tfbert.load_run(make_run(tasks=[NAMES], scale=0.1))
    given = [toys.FILLERS * 9, ["a", "b"], ["", "\u200b", "two words"], [], ["x" * 300]]
    tags = model.predict(given)["prediction"].tolist()
    assert list(map(len, tags)) == list(map(len, given))
    assert all(map(is_valid, tags))

    text = "  ".join(given[0])
    [found], expected = model.predict([text])["prediction"], get_entities(tags[0])
    assert len(expected) > 3
    assert [(e["type"], e["text"].split()) for e in found] == [
        (kind, given[0][first : last + 1]) for kind, first, last in expected
    ]
    assert all(text[e["start"] : e["end"]] == e["text"] for e in found)


def test_plain_tags_are_a_padded_bert_s_likeliest_at_each_first_piece():
    run = make_run(tasks=[replace(NAMES, classes=tuple("VWXYZ"))], head_kind="bert", scale=0.1)
    [tags] = tfbert.load_run(run).predict([["the", "xyz", "tea", "was", "great"]])["prediction"]
    given = Features(**tfbert.load_tokenizer(run)(["the xyz tea was great"]))
    logits = plain_bert.outputs(weights(run), read_run(run).model, given, "names").numpy()[0]
    assert tags == ["VWXYZ"[n] for n in logits[[1, 2, 5, 6, 7]].argmax(axis=1)]
    found = tfbert.load_run(run).keras_model(given._asdict())["names"]
    np.testing.assert_allclose(found[0, :9], logits[:9], atol=1e-4)


def test_the_baseline_gives_each_word_its_commonest_tag():
    train = [["Rome", "is", "Rome"], ["Rome", "Bo", "in", "it"]]
    labels = make_object_array(
        {"tags": t} for t in (["B-LOC", "O", "B-PER"], ["B-LOC", "B-PER", "O", "O"])
    )
    unseen = [[join_words(["Bo", "new", "Rome"])]]
    data = BaselineData([[*map(join_words, train)]], labels, unseen, dev_labels=())
    [found] = predict_learned_baselines(NAMES, None, data).values()
    assert found.tolist() == [["B-PER", "O", "B-LOC"]]


def test_wnut_has_its_published_counts(shared):
    rows = gathered(shared / "data/wnut17/wnut17train.conll")
    tags = [label["tags"] for label in rows.frame["label"]]
    assert (len(tags), sum(map(len, tags)), len(get_entities(tags))) == (3394, 62730, 1975)


def test_characters_within_one_piece_learn_once_and_stay_one_entity():
    vocabulary = Vocabulary((*toys.TOKENS, "さく", "##ら", "##です"), do_lower_case=False)
    text, tokenizer, kind = "さくらです", build_tokenizer(vocabulary), KINDS["tagging"]
    [windows] = build_windows(NAMES, tokenizer, [[text]], 8)
    label = {"tags": ["B-PER", "I-PER", "I-PER", "O", "O"]}
    [targets] = kind.build_window_targets(NAMES, tokenizer, text, windows, label)
    assert [NAMES.classes[n - 1] for n in targets[1:4]] == ["B-PER", "I-PER", "O"]
    logits = 5 * np.eye(5, dtype=np.float32)[targets - 1][None]
    [entity] = kind.merge_windows(NAMES, text, windows, logits)["entities"]
    assert entity.pop("confidence") > 0.9
    assert entity == {"text": "さくら", "type": "PER", "start": 0, "end": 3}
