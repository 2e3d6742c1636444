"""A file or a row is read, or is counted, or is refused."""

import json
import zipfile
from pathlib import Path

import pandas as pd
import pytest

from tests import toys
from tests.kinds.rows import gathered, texts
from tfbert.runtime.errors import TfbertError

TABLE = "text,label\ntea,a\njam,b\n"


def written(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)
    return name


def zipped(*names):
    with zipfile.ZipFile("t.zip", "w") as archive:
        for name in names:
            archive.writestr(name, TABLE)
    return "t.zip"


def test_no_name_hides_a_text_or_a_class(capsys):
    kept = ["notice/notice-1.txt", "notice/LICENSE", "license/page.html", "code/a.py", "code/b.md"]
    left = ["notice/.hidden", "code/README.md", "scans/a.pdf", "LICENSE"]
    written({f"d/{name}": name for name in kept + left})
    rows = gathered("d")
    assert sorted(text for (text,) in texts(rows)) == sorted(kept)
    assert rows.task.classes == ("code", "license", "notice")
    printed = "".join(capsys.readouterr())
    assert all(name in printed for name in left)
    assert "there is no text in 'scans'" in printed


@pytest.mark.parametrize("name", ["license_requests.csv", "notice.csv", "citation_intent.txt"])
def test_no_name_hides_an_archive_s_table(name, capsys):
    assert len(gathered(zipped(name, "README_en.txt", "LICENSE-MIT", "CITATION.cff")).frame) == 2
    printed = capsys.readouterr().out
    assert f"reading '{name}', and not 'README_en.txt', 'LICENSE-MIT'" in printed
    with pytest.raises(TfbertError, match=f"2 files that may be tables: '{name}', 'sample.csv'"):
        gathered(zipped(name, "sample.csv"))


def test_the_folders_within_a_corpus_are_counted(command, toy_model):
    written({"d/a.txt": "tea\n\njam\n", "d/more/b.txt": "soup\n"})
    flags = "--pretraining", "--next_sentence=false", "--model", toy_model
    assert "left out 1 folder in it (more)" in command("make_records", "--data=d", *flags)


@pytest.mark.parametrize(
    ("name", "content", "flags"),
    [
        ("t.csv", "text,a,b\nw,1,\nx,,1\ny,0,0\nz,,\nv,NaN, \n", {"label": ("a", "b")}),
        ("t.csv", "text,label\nw,a\nx,b\ny,[]\nz,\nv,null\n", {"kind": "multilabel"}),
        (
            "t.jsonl",
            [{"label": ["a"]}, {"label": ["b"]}, {"label": []}, {"label": None}, {}],
            {"kind": "multilabel"},
        ),
        (
            "t.jsonl",
            [{"label": c} for c in ({"a": 1}, {"b": 1}, {"a": 0}, {"a": None, "b": None}, [None])],
            {"kind": "multilabel"},
        ),
    ],
)
def test_only_an_empty_list_or_a_zero_means_none_of_the_labels(name, content, flags, capsys):
    if isinstance(content, list):
        content = "\n".join(json.dumps({"text": str(n), **row}) for n, row in enumerate(content))
    rows = gathered(written({name: content}), **flags)
    assert (rows.frame["label"].tolist(), rows.unlabelled) == ([["a"], ["b"], []], 2)
    assert "left out 2 rows without a label" in capsys.readouterr().err


def test_null_is_no_label_for_answers_and_entities_either():
    rows = [{"question": "q", "context": f"tea {n}"} for n in range(4)]
    cells = [{"answers": "tea"}, {"answers": []}, {"answers": None}, {}]
    data = toys.write_lines(Path("t.jsonl"), map(dict.__or__, rows, cells))
    assert gathered(data, kind="span", version_2_with_negative=True).unlabelled == 2
    labels = [{"entities": each} for each in ([[0, 3, "A"]], [], None)]
    frame = pd.DataFrame({"text": ["tea a", "tea b", "tea c"], "label": labels})
    assert gathered(frame, kind="tagging").unlabelled == 1


@pytest.mark.parametrize(
    ("sentence", "line"), [("Ann\tB-P\n#win\nleft\tO", 2), ("#win\nAnn\tB-P", 1)]
)
def test_a_hashtag_without_a_tag_is_refused_as_any_word_is(sentence, line):
    with pytest.raises(TfbertError, match=f"line {line} has 1 cells"):
        gathered(written({"t.conll": f"{sentence}\n\n" * 3}))


@pytest.mark.parametrize("tags", [("B-P", "O"), ("1", "0")])
def test_a_comment_stands_before_a_sentence_and_is_counted(tags, capsys):
    body = "Ann {}\nleft {}\n\n".format(*tags)
    content = "".join(f"#id {n}\n# text = Ann left\n{body}" for n in range(4))
    assert texts(gathered(written({"t.conll": content}))) == [("Ann left",)] * 4
    assert "skipped 8 comments" in capsys.readouterr().out


def test_a_hashtag_with_a_tag_is_a_word_wherever_it_stands():
    content = "#win B-TAG\nAnn O\n\n#tea HT\nis O\n#hot HT\n\n# O\none O\n"
    found = texts(gathered(written({"t.conll": content.replace("HT", "B-HT")})))
    assert found == [("#win Ann",), ("#tea is #hot",), ("# one",)]
    found = texts(gathered(written({"t.conll": content.replace("B-TAG", "O")})))
    assert found == [("#win Ann",), ("#tea is #hot",), ("# one",)]


@pytest.mark.parametrize(
    ("name", "flags", "rows", "unlabelled"),
    [
        ("class_folders", {}, 10, 0),
        ("license_requests.zip", {}, 40, 0),
        ("blank_labels.csv", {"label": ("a", "b")}, 30, 10),
        ("null_labels.jsonl", {}, 24, 16),
        ("comment_two_cells.conll", {}, 10, 0),
    ],
)
def test_the_files_that_release_2_misread(shared, name, flags, rows, unlabelled):
    found = gathered(shared / "inputs/dropped" / name, **flags)
    assert (len(found.frame), found.unlabelled) == (rows, unlabelled)
