"""Input past a stated limit is refused, with that limit."""

import gzip
import io
import json
import tarfile
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import processes, toys
from tests.kinds.rows import gathered
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.limits import find_too_deep_line

DEEP = "[" * 100_000 + "]" * 100_000
GOOD = '{"text": "tea", "label": "a"}'


def depth(value):
    inner = value.values() if isinstance(value, dict) else value
    return 1 + max(map(depth, inner), default=0) if isinstance(value, list | dict) else 0


@given(
    st.recursive(
        st.text('[]{}"\\\né'),
        lambda inner: st.lists(inner) | st.dictionaries(st.text('["{'), inner),
        max_leaves=8,
    ),
    st.integers(94, 101),
)
def test_depth_is_that_of_the_parsed_value(value, around):
    text = "[" * around + json.dumps(value, ensure_ascii=False) + "]" * around
    assert bool(find_too_deep_line(text)) == (depth(json.loads(text)) > 100)


@pytest.mark.parametrize(
    ("name", "content", "line"),
    [
        ("t.jsonl", f'{GOOD}\n{{"text": "a", "label": {DEEP}}}\n', 2),
        ("t.jsonl", f'{{"text": {DEEP}}}\n{GOOD}\n', 1),
        ("t.json", f"[\n{GOOD},\n{DEEP}]", 3),
        ("t.json", f'{{"data": [{{"paragraphs": [\n{DEEP}]}}]}}', 2),
        ("t.csv", f"text,label\ntea,[]\njam,{DEEP}\n", 3),
    ],
    ids=range(5),
)
def test_deep_nesting_is_refused_with_its_line(name, content, line):
    Path(name).write_text(content)
    with pytest.raises(TfbertError, match=f"line {line} has .* limit of 100 levels"):
        gathered(name)


def test_deep_nesting_is_refused_in_a_frame_and_a_task_file(refused):
    cell = []
    for _ in range(5000):
        cell = [{"a": cell}]
    with pytest.raises(TfbertError, match=r"row 2 has .* limit of 100 levels"):
        gathered(pd.DataFrame({"text": ["a", "b"], "label": ["a", cell]}))
    Path("t.toml").write_text(f"a = {DEEP}")
    assert "limit of 100 levels" in refused("make_records", "--dataset=t.toml")


def test_a_line_of_two_gigabytes_is_refused_in_little_memory():
    Path("t.jsonl.gz").write_bytes(gzip.compress(b"a" * 2**24) * 128)
    program = """
        import resource
        resource.setrlimit(resource.RLIMIT_AS, (4_000_000 * 1024,) * 2)
        from tfbert.runtime.errors import TfbertError
        from tfbert.data.tables import read_table
        try:
            read_table("t.jsonl.gz", ["text"])
        except TfbertError as error:
            print(error)
    """
    assert "line 1 is longer than the limit of 10,000,000" in processes.python(program)


@pytest.mark.parametrize("name", ["t.csv.gz", "t.zip", "t.tgz", "t.xlsx", "t.parquet"])
def test_what_a_file_unpacks_to_is_limited(name, monkeypatch):
    frame = pd.DataFrame({"text": [f"{'tea ' * 8000}{n}" for n in range(60)], "label": [0, 1] * 30})
    content = frame.to_csv().encode()
    if name == "t.tgz":
        with tarfile.open(name, "w:gz") as archive:
            (member := tarfile.TarInfo("t.csv")).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    elif name == "t.zip":
        with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("t.csv", content)
    elif name == "t.parquet":
        frame.to_parquet(name, compression="zstd", write_statistics=False)
    else:
        (frame.to_excel if name == "t.xlsx" else frame.to_csv)(name)
    monkeypatch.setattr("tfbert.runtime.limits.ALWAYS_UNPACKED_BYTES", 10**6)
    with pytest.raises(TfbertError, match="unpacks to more than the limit, which is 100 times"):
        gathered(name)
    monkeypatch.setattr("tfbert.runtime.limits.ALWAYS_UNPACKED_BYTES", 10**8)
    assert len(gathered(Path(name)).frame) == 60


def test_a_document_that_is_read_whole_is_limited():
    with Path("t.json").open("wb") as file:
        file.write(f"[{GOOD},\n{GOOD},\n".encode())
        file.truncate(10**9 + 1)  # sparse, so it takes no disk
    with pytest.raises(TfbertError, match="limit of 1,000,000,000 bytes"):
        gathered("t.json")


def test_many_labels_are_refused_and_never_taken_for_tags():
    rows = ({"text": f"note {n}", "label": [f"l{n}", f"l{n * 7 % 10_001}"]} for n in range(10_001))
    with pytest.raises(TfbertError, match="10,001 different labels, and the limit is 10,000"):
        gathered(toys.write_lines(Path("t.jsonl"), rows))


@pytest.mark.parametrize(
    ("kind", "count", "message"),
    [
        ("classification", 50_001, "50,001 different classes, and the limit is 50,000"),
        ("tagging", 2001, "2,001 different tags, and the limit is 2,000"),
    ],
)
def test_many_classes_and_tags_are_refused(kind, count, message):
    frame = pd.DataFrame({"text": "tea jam", "label": [f"t{n} t{n}" for n in range(count)]})
    with pytest.raises(TfbertError, match=message):
        gathered(frame, kind=kind)


def test_rows_times_labels_are_limited():
    frame = pd.DataFrame({"text": "tea", "label": [f"l{n % 10_000}" for n in range(100_001)]})
    with pytest.raises(TfbertError, match="100,001 rows times 10,000 labels is more than"):
        gathered(frame, kind="multilabel")
