import bz2
import json
import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tests import toys
from tests.outputs import features
from tfbert.runtime.sentences import split_sentences

SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
NO_DEV = "--dev_share=0"
FULL_STOP, AMPERSAND = 5000, 5001


@pytest.fixture
def make(command):
    """Every word of this vocabulary is a number, so a token tells where it came from."""
    Path("vocab.txt").write_text("\n".join([*SPECIAL, *map(str, range(5, 5000)), ".", "&"]))
    flags = ("make_records", "--pretraining", "--vocab_file=vocab.txt", "--output_dir=out")
    return lambda *more: command(*flags, "--overwrite", *more)


def write_corpus(documents, path="corpus.txt"):
    lines = ("\n".join(" ".join(map(str, sentence)) for sentence in each) for each in documents)
    Path(path).write_text("\n\n".join(lines) + "\n")
    return f"--data={path}"


def counting(documents=40, sentences=12, words=5):
    """Document n counts up from 100 n."""
    return [
        [range(100 * n + s * words, 100 * n + (s + 1) * words) for s in range(sentences)]
        for n in range(1, documents + 1)
    ]


def restored(arrays):
    ids = arrays["input_ids"].copy()
    rows, slots = np.nonzero(arrays["masked_lm_weights"])
    ids[rows, arrays["masked_lm_positions"][rows, slots]] = arrays["masked_lm_ids"][rows, slots]
    return ids


def pairs(pattern="out/*/train-*"):
    """Each record's two texts, unmasked, and its label."""
    arrays = features(*sorted(Path().glob(pattern)))
    labels = arrays.get("next_sentence_labels", np.full((len(arrays["input_ids"]), 1), None))
    for ids, mask, segments, [label] in zip(
        restored(arrays), arrays["input_mask"], arrays["segment_ids"], labels, strict=True
    ):
        a, b = (ids[(mask == 1) & (segments == n)].tolist() for n in (0, 1))
        assert (a[0], a[-1], b[-1:]) == (2, 3, [3] if label is not None else [])
        yield a[1:-1], b[:-1], label


def test_a_label_says_whether_b_follows_a(make):
    printed = make(write_corpus(counting()), "--max_seq_length=33", "--short_seq_prob=0", NO_DEV)
    records = list(pairs())
    for a, b, is_random in records:
        assert is_random == (a[0] // 100 != b[0] // 100)
        assert is_random or a + b == list(range(a[0], b[-1] + 1))
    assert f"{np.mean([label for *_, label in records]):.1%} of the train records" in printed
    # Each pass shows each sentence once, as a random B leaves its own sentences for later.
    own = [token for a, b, is_random in records for token in (a if is_random else a + b)]
    assert set(np.unique(own, return_counts=True)[1]) == {10}


def test_a_true_continuation_in_another_document_is_never_labelled_random(make):
    first, second = [10, 11], [20, 21]
    make(write_corpus([[first, second]] * 5 + [[second], [[30], second]]), NO_DEV)
    labels = {(a[0], b[0], label) for a, b, label in pairs()}
    assert {(10, 20, 0), (10, 30, 1)} <= labels
    assert not {(10, 20, 1), (30, 20, 1), (10, 10, 1)} & labels


@pytest.mark.parametrize(
    ("mode", "kept"),
    [
        (["--truncation=head+tail"], [100, 101, 102, 117, 118, 119]),
        (["--truncation=head+tail", "--head_length=1"], [100, 115, 116, 117, 118, 119]),
        (["--truncation=head"], list(range(100, 106))),
        (["--truncation=tail"], list(range(114, 120))),
    ],
)
def test_mlm_alone_takes_one_document_and_cuts_it_by_the_mode(make, mode, kept):
    make(write_corpus(counting(1, 1, 20)), "--next_sentence=false", "--max_seq_length=8", *mode)
    assert list(pairs()) == [(kept, [], None)] * 10


def test_the_random_rule_tosses_a_coin_for_each_token(make):
    flags = ("--next_sentence=false", "--max_seq_length=22", "--short_seq_prob=0")
    make(write_corpus(counting(1, 2, 18)), *flags, "--dupe_factor=500")
    texts = np.array([a for a, *_ in pairs()])
    assert (np.diff(texts) == 1).all()
    assert (texts[:, 0].mean(), texts[:, 0].std()) == pytest.approx((108, 2), abs=0.25)


def paragraphs(documents=40, full_stops=True):
    """Each counts up from 100 n, in sentences of 2 to 12 words."""
    rng = random.Random(0)
    texts = []
    for n in range(1, documents + 1):
        words = [str(word) for word in range(100 * n, 100 * n + 90)]
        end = rng.randint(1, 11)
        while full_stops and end < len(words) - 1:
            words[end] += "."
            end += rng.randint(2, 12)
        texts.append(" ".join(words) + ("." if full_stops else ""))
    return texts


def write_texts(texts, name):
    if name.endswith(".csv"):
        toys.write_table(Path(name), ["text"], [[text] for text in texts])
    else:
        Path(name).write_text("\n\n".join(texts))
    return f"--data={name}"


def own_words(records):
    """The numbers in the records, but for those in a random B."""
    tokens = [token for a, b, is_random in records for token in (a if is_random else a + b)]
    return sorted(token for token in tokens if token < FULL_STOP)


def words_of(texts):
    return sorted(int(word.rstrip(".")) for text in texts for word in text.split())


@pytest.mark.parametrize("name", ["t.txt", "t.csv"])
@pytest.mark.parametrize("full_stops", [True, False])
@pytest.mark.parametrize("next_sentence", [True, False])
def test_each_token_of_a_long_text_reaches_the_records_once(make, name, full_stops, next_sentence):
    texts = paragraphs(full_stops=full_stops)
    flags = (f"--next_sentence={next_sentence}", "--max_seq_length=33", "--dupe_factor=1")
    make(write_texts(texts, name), *flags, NO_DEV, "--test_share=0")
    records = list(pairs())
    assert own_words(records) == words_of(texts)
    if full_stops:
        assert {text[-1] for a, b, _ in records for text in (a, b) if text} == {FULL_STOP}


@pytest.mark.parametrize("length", [33, 128])
def test_half_the_pairs_of_paragraphs_are_true_continuations(make, length):
    make(write_texts(paragraphs(), "t.txt"), f"--max_seq_length={length}", NO_DEV)
    records = list(pairs())
    assert np.mean([is_random for *_, is_random in records]) == pytest.approx(0.5, abs=0.04)
    for a, b, is_random in records:
        assert is_random == (a[0] // 100 != b[0] // 100)
        assert is_random or b[0] == a[-2] + 1


@pytest.mark.parametrize(("start", "end"), [("", "\n"), ("\n", "\n"), ("", "\n\n \n")])
def test_without_blank_lines_each_paragraph_is_a_document(make, start, end):
    texts = paragraphs()
    Path("t.txt").write_text(start + "\n".join(texts) + end)
    printed = make("--data=t.txt", "--dupe_factor=1", NO_DEV)
    assert f"({len(texts)} documents)" in printed
    assert own_words(pairs()) == words_of(texts)


def test_a_long_line_among_sentences_is_split_at_its_sentence_ends(make, monkeypatch):
    monkeypatch.setattr("tfbert.data.pretraining.corpus._CHUNK_SENTENCES", 7)
    [long_line] = paragraphs(1)
    short_documents = [f"{n} {n + 1}.\n{n + 2} {n + 3}." for n in range(1000, 1400, 4)]
    texts = [*short_documents[:50], f"10 11.\n{long_line}\n12 13.", *short_documents[50:]]
    printed = make(write_texts(texts, "t.txt"), "--max_seq_length=33", "--dupe_factor=1", NO_DEV)
    assert "Split the paragraphs" not in printed
    records = [each for each in pairs() if each[0][0] < 1000]
    assert own_words(records) == words_of([texts[50]])
    assert {a[-1] for a, *_ in records} == {FULL_STOP}


def test_a_line_of_two_short_sentences_stays_whole(make):
    texts = [
        "\n".join(f"{n} {n + 1}. {n + 2} {n + 3}." for n in range(start, start + 40, 4))
        for start in range(100, 1100, 100)
    ]
    make(write_texts(texts, "t.txt"), NO_DEV)
    assert {text[0] % 4 for a, b, _ in pairs() for text in (a, b)} == {0}


def test_paragraphs_are_split_at_the_line_breaks_of_html(make):
    texts = paragraphs()
    html = [text.replace(". ", '.<br title="7. 8"/>') for text in texts]
    make(write_texts(html, "t.txt"), "--clean=html", "--dupe_factor=1", NO_DEV)
    assert own_words(pairs()) == words_of(texts)


def wiki_article(title, lines, is_json):
    if is_json:
        fields = {"id": "7", "revid": "8", "url": "?curid=7", "title": title}
        return json.dumps(fields | {"text": "\n".join([title, *lines])}) + "\n"
    text = "\n".join(lines)
    return f'<doc id="7" url="?curid=7" title="{title}">\n{title}\n\n{text}\n\n</doc>\n'


@pytest.mark.parametrize("suffix", ["", ".bz2"])
@pytest.mark.parametrize("is_json", [False, True])
def test_wikiextractor_s_articles_are_documents(make, is_json, suffix):
    expected = []
    for number, name in enumerate(["AA/wiki_00", "AA/wiki_01", "AB/wiki_00"], start=1):
        content = wiki_article("9", [], is_json)  # a redirect
        for n in (100 * number, 100 * number + 50):
            content += wiki_article(str(n), [f"{n + 1} &amp; {n + 2}.", "", f"{n + 3}."], is_json)
            expected.append([n, n + 1, AMPERSAND, n + 2, FULL_STOP, n + 3, FULL_STOP])
        path = Path("wiki/en", name + suffix)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bz2.compress(content.encode()) if suffix else content.encode())
    Path("wiki/en/AA/notes.txt").write_text("5")

    flags = ("--next_sentence=false", "--dupe_factor=1", "--short_seq_prob=0", NO_DEV)
    printed = " ".join(make("--data=wiki", *flags).split())
    assert sorted(a for a, *_ in pairs()) == expected
    assert "Left out 3 articles with only a title" in printed
    assert "left out 1 file in it (en/AA/notes.txt)" in printed


def test_wikiextractor_s_first_file_may_be_empty(make):
    Path("wiki/AA").mkdir(parents=True)
    Path("wiki/AA/wiki_00").touch()
    articles = [wiki_article(str(n), [f"{n + 1}."], is_json=False) for n in (100, 200)]
    Path("wiki/AA/wiki_01").write_text("".join(articles))
    make("--data=wiki", "--next_sentence=false", "--dupe_factor=1", "--short_seq_prob=0", NO_DEV)
    assert sorted(a for a, *_ in pairs()) == [[100, 101, FULL_STOP], [200, 201, FULL_STOP]]


def test_a_broken_json_article_is_refused(refused, toy_model):
    article = wiki_article("Tea", ["It is hot."], is_json=True)
    Path("wiki_00").write_text(article + article[:-9])
    said = refused("make_records", "--pretraining", "--model", toy_model, "--data=wiki_00")
    assert "line 2 is no whole article" in said


def test_shards_are_shuffled_across_and_the_seed_fixes_every_byte(make, monkeypatch):
    monkeypatch.setattr("tfbert.data.records.shards._MAX_SHARD_RECORDS", 150)
    monkeypatch.setattr("tfbert.data.pretraining.writer._PILE_RECORDS", 100)
    manifests = []
    for seed, chunk in ((1, 200_000), (2, 200_000), (1, 50)):
        monkeypatch.setattr("tfbert.data.pretraining.corpus._CHUNK_CHARACTERS", chunk)
        make(
            write_corpus(counting()),
            "--max_seq_length=9",
            "--dupe_factor=1",
            f"--random_seed={seed}",
        )
        manifests.append(json.loads(Path("out/manifest.json").read_text())["tasks"])
    assert manifests[0] == manifests[2] != manifests[1]
    assert len(list(Path("out/text").glob("train-*"))) > 2
    assert sorted(path.name for path in Path("out").iterdir()) == [
        ".tfbert-receipt.json",
        "manifest.json",
        "text",
        "vocab.txt",
    ]
    documents = [a[0] // 100 for a, *_ in pairs()]
    assert abs(stats.spearmanr(documents, range(len(documents))).statistic) < 0.15
    assert np.mean(np.diff(documents) == 0) < 0.07


@pytest.mark.parametrize("split_by", ["text", "row"])
def test_the_split_is_that_of_fine_tuning_and_held_out_text_stays_out(make, command, split_by):
    rows = [(f"{n}\n{n + 1}", "ab"[n % 7 > 1]) for n in range(10, 210, 2)]
    unlabelled = [(text, "") for text, _ in rows] + [("300", "")]
    toys.write_table(Path("t.csv"), ["text", "label"], unlabelled + rows + rows[:30])
    flags = ("--data=t.csv", f"--split_by={split_by}")
    command("make_records", *flags, "--vocab_file=vocab.txt", "--output_dir=fine")
    assert "with a duplicate in dev or test" in make(*flags)

    def tokens(split):
        texts = pd.read_parquet(f"fine/label/{split}.parquet")["text"]
        return {int(word) for text in texts for word in text.split()}

    seen = {s: {t for a, b, _ in pairs(f"out/*/{s}-*") for t in a + b} for s in ("train", "dev")}
    assert seen["dev"] == tokens("dev")
    assert seen["train"] == tokens("train") - tokens("dev") - tokens("test") | {300}


def test_a_table_needs_no_labels_and_short_documents_get_a_warning(make):
    toys.write_table(Path("t.csv"), ["body"], [[n] for n in range(10, 60)])
    printed = make("--data=t.csv", "--text=body")
    assert "100.0% of the train records have a random next" in printed
    assert "far from a half" in printed
    assert "a document of one sentence" in printed
    assert "far from a half" not in make(write_corpus(counting(40, 90, 1)), "--max_seq_length=13")


def test_each_of_several_files_ends_its_document(make):
    Path("in").mkdir()
    for n in (1, 2):
        write_corpus(counting(2)[n - 1 : n], f"in/wiki_{n}")
    for data in ("in", "in/wiki_*", "in/wiki_1,in/wiki_2"):
        assert "text (2 documents)" in make(f"--data={data}")


@pytest.mark.parametrize(
    ("documents", "flags", "message"),
    [
        (counting(1), ["--pretraining"], "only one document"),
        (counting(1) * 3, ["--pretraining"], "only one document"),
        ([], ["--pretraining"], "no text to train on"),
        (counting(3), ["--pretraining", "--data=absent*"], "absent* does not exist"),
        (counting(3), ["--dupe_factor=2"], "--dupe_factor needs --pretraining"),
        (counting(3), ["--truncation=random"], "needs --pretraining"),
    ],
)
def test_bad_input_gets_one_message(refused, toy_model, documents, flags, message):
    assert message in refused("make_records", "--model", toy_model, write_corpus(documents), *flags)
    assert not list(Path().glob("records/*"))


def test_real_reviews_give_the_original_writer_s_statistics(shared, original, command):
    from bert import create_pretraining_data

    texts = pd.read_csv(shared / "data/finefoods/Reviews.csv")["Text"].drop_duplicates()[:1500]
    Path("c.txt").write_text(
        "\n\n".join("\n".join(split_sentences(t)) for t in texts), encoding="utf-8"
    )
    command("make_records", "--pretraining", "--data=c.txt", "--dupe_factor=4", NO_DEV)
    ours = features(*Path("records/c-pretraining/text").glob("train-*"))
    tokenizer = original.tokenization.FullTokenizer("records/c-pretraining/vocab.txt")
    theirs = create_pretraining_data.create_training_instances(
        ["c.txt"], tokenizer, 128, 4, 0.1, 0.15, 20, random.Random(0)
    )

    assert len(ours["input_ids"]) == pytest.approx(len(theirs), rel=0.03)
    labels = [each.is_random_next for each in theirs]
    assert ours["next_sentence_labels"].mean() == pytest.approx(np.mean(labels), abs=0.015)
    for name, count in {
        "input_mask": lambda each: len(each.tokens),
        "segment_ids": lambda each: sum(each.segment_ids),
        "masked_lm_weights": lambda each: len(each.masked_lm_positions),
    }.items():
        assert stats.ks_2samp(ours[name].sum(axis=1), list(map(count, theirs))).statistic < 0.025

    real = ours["masked_lm_weights"] > 0
    shown = np.take_along_axis(ours["input_ids"], ours["masked_lm_positions"], axis=1)[real]
    shares = np.mean([shown == tokenizer.vocab["[MASK]"], shown == ours["masked_lm_ids"][real]], 1)
    outcomes = [
        (each.tokens[place] == "[MASK]", each.tokens[place] == label)
        for each in theirs
        for place, label in zip(each.masked_lm_positions, each.masked_lm_labels, strict=True)
    ]
    assert shares == pytest.approx(np.mean(outcomes, axis=0), abs=0.006)
